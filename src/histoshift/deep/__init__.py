"""Networks: encoders and their training."""
