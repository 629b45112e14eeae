"""Learn outlines from patches, adapt them to a disease, and find them in slides of any size."""
