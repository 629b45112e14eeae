"""Pixels from photos, TIFFs and slides."""
