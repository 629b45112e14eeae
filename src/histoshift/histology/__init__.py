"""What is particular to stained tissue."""
