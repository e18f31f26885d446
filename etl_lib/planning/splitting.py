"""Which split an utterance belongs to. It depends on the utterance and its partition's rule, and on nothing else."""

import posixpath
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.catalog.columns import codes, equals
from etl_lib.catalog.keys import hash_names
from etl_lib.catalog.version import SplitRule
from etl_lib.corpora.corpus import TEXT
from etl_lib.errors import UsageError
from etl_lib.settings import SplitSettings


def choose_rule(speakers: Collection[str], settings: SplitSettings, dated: bool) -> SplitRule:
    if settings.by == "speaker" and not speakers:
        raise UsageError("split.by is speaker, but the source names no speakers. Add them, or set split.by=utterance.")
    if settings.by != "auto":
        return SplitRule(by=settings.by, shares=settings.shares, why="as split.by says")
    if not speakers:
        return SplitRule(by="utterance", shares=settings.shares, why="the speakers are unknown")
    if dated:
        return SplitRule(by="speaker", shares=settings.shares, why="a speaker may return on another date")
    if len(set(_draw(hash_names(speakers), settings.shares))) < len(settings.shares):
        why = f"too few speakers ({len(speakers)}) to fill every split"
        return SplitRule(by="utterance", shares=settings.shares, why=why)
    return SplitRule(by="speaker", shares=settings.shares, why=f"its {len(speakers):,} speakers fill every split")


def assign_splits(rows: pa.Table, rule: SplitRule, root: str = "") -> pa.ChunkedArray:
    """The corpus's own split where it has one, else the rule's. A row with no speaker is split by its id.

    `root` is the source's folder, which a split by recording needs.
    """
    hashes = np.asarray(rows["id_hash"])
    if rule.by == "speaker":
        speaker, names = codes(rows["speaker"])
        hashes = np.where(equals(rows["speaker"], ""), hashes, hash_names(names)[speaker])
    elif rule.by == "recording":
        file, uris = codes(rows["audio"])
        hashes = hash_names(_recording(uri, root) for uri in uris)[file]
    drawn = pa.array(list(rule.shares), TEXT).take(_draw(hashes, rule.shares))
    return pc.if_else(pc.equal(rows["own_split"], ""), drawn, rows["own_split"])


def _recording(uri: str, root: str) -> str:
    """A name that lasts when the corpus is moved, or its audio converted to another format."""
    below = uri.removeprefix(f"{root}/") if root and uri.startswith(f"{root}/") else "/".join(uri.split("/")[-2:])
    return posixpath.splitext(below)[0]


def _draw(hashes: np.ndarray, shares: dict[str, float]) -> np.ndarray:
    return np.searchsorted(np.cumsum(list(shares.values()))[:-1], (hashes & 0xFFFFFFFF) / 2**32, side="right")
