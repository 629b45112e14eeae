"""Scores against true labels: sheets, audits and comparisons."""
