"""Sheets, and what their cells mean."""
