"""Ways in which a stored file can be damaged."""


def _content(path):
    return path.read_bytes() if path.exists() else b'{"version": 1, "cut": "here"}'


DAMAGE = [
    lambda path: path.write_bytes(_content(path)[: len(_content(path)) // 2]),
    lambda path: path.write_bytes(b""),
    lambda path: path.write_bytes(b"[1]\n"),
    lambda path: path.write_bytes(b'{"version": 1}\n'),
    lambda path: path.write_bytes(b"\xff\0\0\n"),
    lambda path: path.unlink(missing_ok=True),
]


def without_each_value(value):
    """Yield copies of a JSON value in which one part, at any depth, is missing, null or of another type."""
    if not isinstance(value, (dict, list)):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        if isinstance(value, dict):
            yield {name: each for name, each in value.items() if name != key}
        wrong = "text" if isinstance(value[key], (dict, list)) else []
        for part in (None, wrong, *without_each_value(value[key])):
            changed = value.copy()
            changed[key] = part
            yield changed
