"""Outlines from annotation files and masks, and back to QuPath."""
