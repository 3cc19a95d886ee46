def prepare(stage):
    """The page saves its own manifest, and needs no node."""
