def prepare(stage):
    """The page makes its own node."""
