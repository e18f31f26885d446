"""A dry run: how the source is read, what a build would change, and how much audio it would decode."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import counts, equals
from etl_lib.building.changes.judging import Described, Judge
from etl_lib.building.changes.lengths import estimate_seconds
from etl_lib.building.changes.listing import Listing
from etl_lib.building.changes.refresh import refreshes
from etl_lib.building.changes.splits import Splitter
from etl_lib.building.changes.survey import Survey, source_surveyor, survey
from etl_lib.building.planning.carry import needs_decoding
from etl_lib.building.runtime.request import Request
from etl_lib.building.runtime.run import Outcome
from etl_lib.catalog.version import Part, SplitRule
from etl_lib.checks.exclusions import failures as exclusion_failures
from etl_lib.checks.gate import too_many_rejected
from etl_lib.checks.rejects import judge_audio
from etl_lib.checks.rules import Rules
from etl_lib.columns.features import FEATURES
from etl_lib.columns.index import INDEX, rejected
from etl_lib.columns.registry import AUDIO_FUNCTIONS
from etl_lib.columns.user import users_functions
from etl_lib.columns.user.order import lacking, ready
from etl_lib.report.diff import changed_settings
from etl_lib.report.summary import summarize
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import AUDIO_LAYOUT, UNLABELLED
from etl_lib.settings.functions import SIGNALS
from etl_lib.storage import Store, open_store
from etl_lib.text.normalize import normalizer

_TRANSCRIPTS = 5  # that are shown, and as many speakers
_MEASURED = ["audio", "size", "start", "end"]


def preview(request: Request) -> dict[str, Any]:
    """Return the current version's summary, with the forecast under `dry_run`."""
    store = open_store(request.dataset)
    return survey(store, source_surveyor(request), partial(_forecast, store))


def _forecast(store: Store, found: Survey) -> dict[str, Any]:
    settings, refusals, pending = found.draft.settings, [], [INDEX.empty_table().select(_MEASURED)]
    changes = dict.fromkeys(("added", "changed_audio", "changed_text", "removed"), 0)
    rules, stopping = dict(found.draft.split_rules), Counter[str]()
    kept = (*found.base.columns_without(found.request.partition), *(found.listing.columns if found.listing else ()))
    exclusions, to_compute = Rules(found.draft, kept, found.lapsing), Counter(dict.fromkeys(found.given, 0))
    for refresh in () if found.idle else refreshes(store, found, rules):
        listed, rejects, described = 0, Counter[str](), refresh.listing or refresh.known
        for piece in refresh:
            if isinstance(piece, Part):
                listed += piece.listed
                rejects.update(piece.rejects)
            else:
                listed += len(piece)
                judged = exclusions.foresee(judge_audio(piece, settings), described.columns if described else ())
                rejects.update(counts(rejected(judged)["reason"]))
                pending.append(piece.select(_MEASURED).filter(needs_decoding(piece, found.draft)))
                to_compute.update(
                    _to_compute(store, found, kept, piece, described) if described and found.given else {}
                )
        del rejects[Reason.LEAKED]  # only the build can tell which of them count
        stopping += rejects
        refusals += [*refresh.refusals(), *too_many_rejected(settings, refresh.name, listed, rejects)]
        if refresh.name == found.request.partition:
            changes |= refresh.changes
    refusals += exclusion_failures(stopping, found.draft)
    to_decode = pa.concat_tables(pending)
    forecast = {
        "would_publish": not (found.idle or refusals),
        **changes,
        "to_decode": len(to_decode),
        "to_cut": found.listing.uncut if found.listing else 0,
        "to_compute": dict(to_compute),
        "hours_to_decode": estimate_seconds(to_decode, found.archives) / 3600,
        "settings": changed_settings(found.base.settings, settings) if found.base.number else {},
        "to_repair": sorted(found.damaged),
        "refusals": [finding.message for finding in refusals],
        "source": _reading(store, found, found.listing, rules) if found.listing else None,
    }
    nothing_done = Outcome(version=0, published=False).model_dump(exclude={"version"})
    return summarize(store, found.base) | nothing_done | {"dry_run": forecast}


def _to_compute(
    store: Store, found: Survey, kept: Sequence[str], rows: pa.Table, partition: Described
) -> dict[str, int]:
    """Count the rows of a part that each function would be called for, or may be if an input is yet to be known."""
    draft, done, counted = found.draft, list[str](), {}
    functions = users_functions(draft, kept, found.given)
    undecoded = needs_decoding(rows, draft) & FEATURES.is_missing(rows)
    unknown = dict.fromkeys((*SIGNALS, *(name for function in AUDIO_FUNCTIONS for name in function.public)), undecoded)
    anywhere = np.zeros(len(rows), bool)  # the rows of the functions whose columns are not known
    while len(done) < len(functions):
        judge = Judge(store, draft, kept, found.lapsing, done)
        rows = judge.rules.exclude(judge.with_text(rows, partition), partition.columns)
        function = functions[name := ready(functions, draft, kept, done)[0]]
        _, holds, is_meant = function.compare(rows, partition.columns)
        absent = lacking(function, draft, kept, done)
        reads = {*function.columns_read, *function.inputs}
        in_doubt = np.logical_or.reduce([anywhere & bool(absent), *(unknown[read] for read in reads & unknown.keys())])
        may_be_meant = in_doubt & bool(absent or function.where_columns & unknown.keys())
        pending = equals(rows["reason"], "") & (is_meant | may_be_meant) & (~holds | in_doubt)
        counted[name], outputs = int(pending.sum()), function.stored.outputs
        unknown |= dict.fromkeys(outputs or (), pending)
        anywhere |= pending & (outputs is None)
        done.append(name)
    return {name: counted[name] for name in found.given}


def _reading(store: Store, found: Survey, listing: Listing, rules: dict[str, SplitRule]) -> dict[str, Any]:
    """Return how the source was read, for a user who is looking for its settings."""
    splitter = Splitter(store, found.base, rules, listing.name, listing.dated)
    splitter.learn(listing.parts, listing.root, listing.settings.cuts)
    rule, account = rules[listing.name], listing.account
    sizes, voices = Counter[str](), defaultdict[str, set[str]](set)
    rejects, examples = Counter[str](), dict[str, str]()
    for rows in listing.parts:
        for reason, count in counts(rows["source_reason"]).items():
            if reason not in ("", Reason.LEFT_OUT):
                rejects[reason] += count
                row = rows.filter(equals(rows["source_reason"], reason))[:1].to_pylist()[0]
                examples.setdefault(reason, "{origin}: {source_detail}".format(**row))
        rows = rows.filter(equals(rows["source_reason"], ""))
        splits = splitter.splits(rows)
        if listing.layout == AUDIO_LAYOUT:
            splits = pc.if_else(equals(rows["raw_text"], ""), UNLABELLED, splits)
        for split, count in counts(splits).items():
            sizes[split] += count
            voices[split].update(filter(None, counts(rows["speaker"].filter(equals(splits, split)))))
    first = listing.parts[0] if listing.listed else INDEX.empty_table()
    first = first.select(["id", "raw_text", "language"]).filter(~equals(first["source_reason"], Reason.FORGOTTEN))
    shown = first.take(np.unique(np.linspace(0, len(first) - 1, min(len(first), _TRANSCRIPTS), dtype=int))).to_pylist()
    text = found.draft.settings.text
    return {
        "layout": listing.layout,
        "listed": listing.listed,
        "lists": dict(sorted(account.lists.items())),
        "kept_columns": list(listing.columns),
        "split_by": "corpus" if listing.own_splits else rule.by,
        "split_why": "the corpus has its own" if listing.own_splits else rule.why,
        "splits": {name: {"utterances": sizes[name], "speakers": len(voices[name])} for name in sorted(sizes)},
        "speakers": sorted(set().union(*voices.values()))[:_TRANSCRIPTS],
        "rejects": {reason: {"utterances": count, "example": examples[reason]} for reason, count in rejects.items()},
        "transcripts": [
            {
                "id": row["id"],
                "raw_text": row["raw_text"],
                "text": normalizer(text, row["language"] or None)(row["raw_text"]),
            }
            for row in shown
        ],
        "passed_over": [notice.message for notice in listing.notices],
        "notes": [message for _, message in sorted(account.usual.items())],
    }
