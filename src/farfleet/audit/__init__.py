"""`farfleet audit`: how a fleet differs from its declaration."""
