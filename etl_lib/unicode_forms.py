"""Unicode's normal forms, for any text that a user gives.

Python and Arrow both put a run of combining marks in order by swapping neighbours, which takes minutes for a run of
100,000. They pass quickly over a run that is in order already, so long runs are sorted here first.
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from typing import Literal

Form = Literal["NFC", "NFD", "NFKC", "NFKD"]

SHORT_TEXT = 256  # characters; swapping is quick enough for any text that is no longer
# No mark is a word character, but for two half-width ones that decompose to marks.
_MAY_BE_MARKS = re.compile(r"(?:[^\w\x00-\xff]|[\uff9e\uff9f]){32,}")


def normalized(form: Form, text: str) -> str:
    """Return what `unicodedata.normalize` gives, in a time that follows the text's length."""
    return unicodedata.normalize(form, text if len(text) <= SHORT_TEXT else with_sorted_marks(form, text))


def all_forms(names: Iterable[str]) -> set[str]:
    """Return each name as it is, composed and decomposed. File systems and editors differ in which they write."""
    forms = set(names)
    return forms | {normalized(form, name) for name in forms if not name.isascii() for form in ("NFC", "NFD")}


def with_sorted_marks(form: Form, text: str) -> str:
    """Return a text with the same normal form, whose long runs of marks are decomposed and in order."""
    decompose = partial(unicodedata.normalize, "NFKD" if "K" in form else "NFD")

    def in_order(run: re.Match[str]) -> str:
        groups = groupby("".join(map(decompose, run[0])), lambda character: unicodedata.combining(character) > 0)
        return "".join("".join(sorted(group, key=unicodedata.combining)) for _, group in groups)

    return text if text.isascii() else _MAY_BE_MARKS.sub(in_order, text)
