"""Whole classifiers: fitting, fine-tuning, and pooling tiles into images and cases."""
