"""The tiers of Praat's TextGrids, through praatio, and of ELAN's files, through pympi."""

import posixpath
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import groupby
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from etl_lib.sources.timed.cues import Cue, Unreadable
from etl_lib.sources.timed.tiers import Tier
from etl_lib.sources.xml_files import BadXml, xml_root
from etl_lib.spill import temporary_faults

_STATED_SIZE = re.compile(r'"IntervalTier"\s+(?:name ?= ?)?".*"\s+\S.*\n\s*\S.*\n\D*(\d{1,9})')
_EXPONENT = re.compile(r"(?<=x(?:min|max) = )-?[\d.]+e-?\d{1,2}\b")
_SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
_DEEPEST = 20  # tiers below one another


def textgrid_tiers(text: str) -> list[Tier]:
    """Read the interval tiers of a long or a short TextGrid. Raises Unreadable."""
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    # praatio counts the header's lines, needs the last one ended, and reads no exponent.
    lines = _EXPONENT.sub(lambda time: f"{Decimal(time[0]):f}", text).split("\n")
    text = "\n".join(filter(str.strip, lines)).replace('"TextGrid"', '"TextGrid"\n', 1) + "\n"
    try:
        found = [tier for tier in parseTextgridStr(text, True)["tiers"] if tier["class"] == "IntervalTier"]
        tiers = [
            Tier(tier["name"], [Cue(max(0, float(start)), float(end), label) for start, end, label in tier["entries"]])
            for tier in found
        ]
    except (PraatioException, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unreadable("it is not a whole TextGrid, as Praat saves one as text") from None
    for tier, whole, stated in zip(tiers, found, _STATED_SIZE.findall(text), strict=False):
        if len(tier.cues) < int(stated) and (not tier.cues or tier.cues[-1].end < whole["xmax"]):
            raise Unreadable(f"it is cut short: a tier states {stated} intervals, and holds {len(tier.cues)}")
    return tiers


def elan_tiers(content: bytes) -> tuple[list[Tier], dict[str, float]]:
    """Return the tiers, and the name of each linked recording with its offset in seconds. Raises Unreadable."""
    from pympi.Elan import Eaf

    try:
        root = xml_root(content)
    except BadXml as fault:
        raise Unreadable(str(fault)) from None
    root.attrib.setdefault(_SCHEMA, "")  # pympi needs it, and scripts leave it out
    with temporary_faults(), NamedTemporaryFile(prefix="speech-etl-") as file:  # pympi reads only from a path
        try:
            ElementTree.ElementTree(root).write(file, "utf-8")
            file.flush()
            document = Eaf(file.name, suppress_version_warning=True)
            tiers = [_elan_tier(document, name) for name in document.tiers]
            recordings = {
                posixpath.basename(unquote(media[key]).replace("\\", "/")): int(media.get("TIME_ORIGIN", 0)) / 1000
                for media in document.media_descriptors
                for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
                if media.get(key)
            }
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise Unreadable("it is not a whole ELAN file") from None
    if root.tag != "ANNOTATION_DOCUMENT":
        raise Unreadable("it is not an ELAN file")
    return tiers, recordings


def _elan_tier(document: Any, name: str) -> Tier:
    aligned, referring, attributes, _ = document.tiers[name]
    cues = list(_with_times(document, [(first, last, text) for first, last, text, _ in aligned.values()]))
    spans = [(*_slots_of(document, parent), text) for parent, text, *_ in referring.values()]
    cues += _with_times(document, spans)
    kind = attributes.get("LINGUISTIC_TYPE_REF", "")
    return Tier(
        name,
        sorted(cues, key=lambda cue: cue.start),
        attributes.get("PARTICIPANT", "").strip(),
        kind,
        attributes.get("PARENT_REF"),
    )


def _slots_of(document: Any, annotation: str) -> tuple[str, str]:
    """Return the time slots of an annotation, or of the one that it refers to."""
    for _ in range(_DEEPEST):
        aligned, referring, *_rest = document.tiers[document.annotations[annotation]]
        if annotation in aligned:
            return aligned[annotation][:2]
        annotation = referring[annotation][0]
    raise ValueError(annotation)


def _with_times(document: Any, spans: list[tuple[str, str, str]]) -> Iterator[Cue]:
    """Yield a cue for each stretch between known times. The words that divide one may have none of their own."""
    start, texts = None, []
    for (first, last), same in groupby(spans, lambda span: span[:2]):
        start = document.timeslots[first] if start is None else start
        texts += [text for *_, text in same]
        if (end := document.timeslots[last]) is not None and start is not None:
            yield Cue(start / 1000, end / 1000, " ".join(texts))
            start, texts = None, []
