"""Giving an opened part's rows their text, their split and their verdicts. It needs no audio and no other part."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, either, equals, flags, values_of, with_columns
from etl_lib.building.planning.carry import without_stale
from etl_lib.building.planning.placement import without_stale_locations
from etl_lib.catalog.version import Contents
from etl_lib.checks.rejects import judge_audio, judge_results, judge_text, judge_tokens
from etl_lib.checks.rules import Rules
from etl_lib.columns.annotations import read_annotations, with_annotations
from etl_lib.columns.function import AudioFunction, RowFunction
from etl_lib.columns.registry import FUNCTIONS
from etl_lib.columns.text import TOKENISING
from etl_lib.schema.added import TRANSCRIPT, result_column, typed_text
from etl_lib.schema.rows import AUDIO_LAYOUT, UNLABELLED
from etl_lib.settings.exclude import ExcludeSettings
from etl_lib.storage import Store
from etl_lib.text.tokenizers import learn


class Described(Protocol):
    """A partition, as it is stored or as it has just been listed."""

    @property
    def layout(self) -> str: ...

    @property
    def columns(self) -> tuple[str, ...]: ...


class Judge:
    """This judges rows anew each time, by all that is known once the user's functions in `done` have run."""

    def __init__(
        self, store: Store, version: Contents, kept: Sequence[str], lapsing: ExcludeSettings, done: Sequence[str]
    ) -> None:
        self._version = version.but(functions={name: version.functions[name] for name in done})
        self._is_last = len(done) == len(version.functions)
        self._annotations = lru_cache(maxsize=1)(lambda name: read_annotations(store, version.annotations.get(name)))
        self.rules = Rules(self._version, kept, lapsing)
        self.characters = set[str]()  # those of the judged rows that the vocabulary lacks

    def judge(self, rows: pa.Table, partition: Described) -> pa.Table:
        rows = self.with_text(rows, partition)
        return self._finished(rows, partition.columns) if self._is_last else self.rules.exclude(rows, partition.columns)

    def with_text(self, rows: pa.Table, partition: Described) -> pa.Table:
        """Give the rows their transcripts and normalised text, and the verdicts that need no more than those."""
        rows = with_annotations(rows, self._annotations(rows["partition"][0].as_py()))
        rows = self._with_machine_text(rows) if partition.layout == AUDIO_LAYOUT else rows
        rows = judge_audio(rows, self._version.settings)
        for function in FUNCTIONS:
            if isinstance(function, RowFunction) and function is not TOKENISING and function.runs_in(self._version):
                rows = function.fill(without_stale(rows, function), self._version)
        return judge_text(rows, self._version.settings)

    def _with_machine_text(self, rows: pa.Table) -> pa.Table:
        """Give the rows that have no text a function's transcript, unless they are held out, and set their split."""
        is_bare = equals(rows["raw_text"], "") & equals(rows["source_reason"], "")
        split = either(rows["own_split"], "train")
        for name, function in self._version.functions.items():
            if TRANSCRIPT in (function.outputs or ()) and result_column(TRANSCRIPT) in rows.column_names:
                transcript = pc.utf8_trim_whitespace(rows[result_column(TRANSCRIPT)])
                takes = equals(typed_text(rows), "") & equals(split, "train") & flags(pc.not_equal(transcript, ""))
                given = {"given_text": transcript, "given_by": pa.scalar(name, TEXT)}
                rows = with_columns(rows, **{key: pc.if_else(takes, given[key], rows[key]) for key in given})
        split = pc.if_else(pc.equal(typed_text(rows), ""), pa.scalar(UNLABELLED, TEXT), split)
        return with_columns(rows, split=pc.if_else(np.asarray(is_bare), split, rows["split"]))

    def _finished(self, rows: pa.Table, own: Sequence[str]) -> pa.Table:
        version, settings = self._version, self._version.settings
        for function in FUNCTIONS:
            if function is TOKENISING or not isinstance(function, AudioFunction | RowFunction):
                rows = without_stale(rows, function)
        rows = judge_results(self.rules.judge(rows, own, final=False), settings)
        # Tokens come last, so that the vocabulary learns nothing of a reject. New characters can have any ids for now,
        # since only tokens are counted. Subwords are learnt from all parts, in the plan step.
        known = version.tokenizers.get(version.tokenizer)
        if known or settings.text.tokenizer == "characters":
            tokenizer = learn(settings.text, known, values_of(rows["text"].filter(TOKENISING.pending(rows))), ())
            self.characters |= set(tokenizer.vocabulary) - set(learn(settings.text, known, (), ()).vocabulary)
            rows = self.with_tokens(rows, own, version.with_tokenizer(tokenizer))
        return without_stale_locations(rows)

    def with_tokens(self, rows: pa.Table, own: Sequence[str], version: Contents) -> pa.Table:
        return self.rules.judge(judge_tokens(TOKENISING.fill(rows, version), version.settings), own, final=True)
