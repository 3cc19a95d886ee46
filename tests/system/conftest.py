def pytest_collection_modifyitems(items):
    """The emulated guest takes about as long as all the rest, so it starts first and they run beside it."""
    items.sort(key=lambda item: "test_guest.py::" not in item.nodeid)
