"""From the values in a recogniser's JSON to cues. A value of the wrong kind raises what Python raises for it."""

import json
import math
from typing import Any

from etl_lib.sources.timed.cues import Cue

Json = dict[str, Any]

_CONFIDENCES = ("score", "probability", "confidence", "conf", "p")


def objects_in(document: Json, name: str, field: str) -> list[Json]:
    """Return the document's list of that name, if it is one of objects with that field."""
    value = document.get(name)
    return value if value and isinstance(value, list) and isinstance(value[0], dict) and field in value[0] else []


def make_cue(start: Any, end: Any, text: Any, speaker: Any = None, fields: Json | None = None) -> Cue:
    """Make a cue of a document's values. A speaker that is a number or a letter is spelled as Amazon's are."""
    name = "" if speaker is None else str(speaker)
    cells = {key: value if isinstance(value, str) else json.dumps(value) for key, value in (fields or {}).items()}
    label = f"spk_{name}" if name.isdecimal() or len(name) == 1 else name
    return Cue(as_number(start), -1 if end is None else as_number(end), "" + text, label, fields=cells)


def as_number(value: Any) -> float:
    if not abs(number := float(value)) < 1e12:
        raise ValueError(value)
    return number


def confidence_of(word: Json) -> Json:
    value = next((float(word[name]) for name in _CONFIDENCES if word.get(name) is not None), math.nan)
    return {"confidence": as_number(value)} if math.isfinite(value) else {}
