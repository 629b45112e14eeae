"""Slow, literal transcriptions of published equations. They share no code with the package."""
