"""Numbers and users' text, as findings and the page spell them."""

import unicodedata
from collections.abc import Collection
from itertools import islice


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.1f} s"


def percent(share: float) -> str:
    """Spell a share, never as 0% for something, nor as 100% for less than everything."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share * 100:.1f}".removesuffix(".0") + "%"


def shorten(text: str, limit: int = 80) -> str:
    """Shorten the text in its middle.

    Both ends stay: an id differs from its neighbours at its end, and a long message ends in its remedy.
    """
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"


def some(names: Collection[str], limit: int = 5, length: int = 40) -> str:
    """Return the first few names, and how many more there are."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(shorten(name, length) for name in islice(names, limit)) + rest


def compact(count: int) -> str:
    """Spell a count in a few characters, such as 9,999, 12k and 340M."""
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= 10 * size:
            return f"{count // size:,}{unit}"
    return f"{count:,}"


def code_point(character: str) -> str:
    return f"U+{ord(character):04X}"


def glyph(character: str) -> str:
    """Return something to see for any character: a mark gets a circle to sit on, and an invisible one a stand-in."""
    if unicodedata.category(character).startswith("M"):
        return f"◌{character}"
    return "␣" if character == " " else character if character.isprintable() else "▯"


def megabytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MB"
