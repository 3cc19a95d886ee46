"""An instance's size has the same colour in every chart and picture."""

# People with the common kinds of colour blindness can tell these apart.
_BY_SIZE = {"1g": "#56b4e9", "2g": "#3fbf9a", "3g": "#f0e442", "4g": "#e69f00"}
_LARGER = "#d98fb8"
DARK_GREY, LIGHT_GREY = "#333333", "#c8c8c8"


def size_of(profile: str) -> str:
    """Return `3g` for `3g.40gb`."""
    return profile.partition(".")[0]


def colour_of(profile: str) -> str:
    return _BY_SIZE.get(size_of(profile), _LARGER)
