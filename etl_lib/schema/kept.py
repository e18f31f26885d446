"""Kept columns: those of a source that the product has no use for itself, such as an accent or a device.

In rows they are text columns whose names start with KEPT, so that no user's name can meet one of the product's.
"""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

KEPT = "kept:"
# Of a perturbed copy and of its original alike, as Kaldi's utt2uniq ties them. Their splits are drawn by these.
ORIGINAL_UTTERANCE, ORIGINAL_RECORDING = f"{KEPT}original_utterance", f"{KEPT}original_recording"


def stored_name(name: str) -> str:
    """Return a kept column's name in the index. It ignores case, as filters do."""
    return KEPT + name.casefold()


def kept_in(rows: pa.Table) -> list[str]:
    return [name for name in rows.column_names if name.startswith(KEPT)]


def filled_in(rows: pa.Table) -> list[str]:
    """Return the kept columns that have a value in these rows. A part stores and digests no other."""
    return sorted(name for name in kept_in(rows) if pc.max(pc.binary_length(rows[name])).as_py())


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Return the first spelling of each column, by its stored name and in that order."""
    return dict(sorted({stored_name(name): name for name in reversed(list(names))}.items()))


def free_names(names: Sequence[str], taken: Iterable[str]) -> list[str]:
    """Put `source_` before each name that is taken, in any case, and a number after it if that is taken too."""
    used, result = {name.casefold() for name in taken}, list(names)
    clashing = []
    for place, name in enumerate(names):
        if name.casefold() in used:
            clashing.append(place)
        used.add(name.casefold())
    for place in clashing:
        tries = (f"source_{names[place]}" + f"_{number}" * (number > 1) for number in range(1, len(used) + 2))
        result[place] = next(name for name in tries if name.casefold() not in used)
        used.add(result[place].casefold())
    return result
