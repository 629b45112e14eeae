"""Neural networks: encoders, their weights, the training loop, and fast inference."""
