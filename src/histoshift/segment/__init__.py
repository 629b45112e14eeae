"""Learn outlines from patches, and find them in slides of any size."""
