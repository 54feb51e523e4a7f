"""Other people's text, made safe to show, or read as a number."""

import reprlib

EXCERPT_LENGTH = 200

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = EXCERPT_LENGTH


def printable(text: object) -> str:
    """Return the text with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def excerpt(value: object) -> str:
    """Return the start of a value, for an error message."""
    text = value if isinstance(value, str) else _brief.repr(value)
    return printable(text[:EXCERPT_LENGTH]) + ("..." if len(text) > EXCERPT_LENGTH else "")


def number(text: str) -> float:
    """Read a number, or a fraction such as 4/255."""
    above, slash, below = text.partition("/")
    try:
        return float(above) / float(below if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError("Write a number, or a fraction such as 4/255") from None
