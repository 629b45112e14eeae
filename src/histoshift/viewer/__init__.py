"""The local server of ``histoshift view``, and its page."""
