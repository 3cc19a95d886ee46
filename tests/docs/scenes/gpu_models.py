def prepare(stage):
    """The page's example needs no node."""
