"""One file a public command. Each imports what it needs only when it is called, so that ``--help`` is instant."""
