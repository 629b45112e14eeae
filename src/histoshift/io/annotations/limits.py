"""How many or how tangled the outlines in one file may be."""

#: The most in one annotation file or mask.
MAX_VERTICES = 10_000_000
MAX_NESTING = 50
MAX_CROSSINGS = 20_000


class PastLimit(Exception):
    """Its text is the limit. Whoever knows the file's path turns it into a ``LimitError``."""
