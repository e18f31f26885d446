"""The list of checks that warn, and those too small for a module. findings.py says how to add one."""

from collections.abc import Callable, Iterable, Iterator

from etl_lib.checks import alphabet, copies, deliveries, markup, reading, sound, splits
from etl_lib.checks.findings import Marks, Remark, Result, settle
from etl_lib.checks.mismatch import mismatches
from etl_lib.checks.review import Review
from etl_lib.checks.rules import unknown_in_rules, warning_rules
from etl_lib.columns.user import PENDING, PREFIX, users_functions
from etl_lib.columns.user.order import lacking
from etl_lib.schema.findings import Skipped
from etl_lib.schema.hashes import hash_names
from etl_lib.unicode_forms import all_forms
from etl_lib.wording import plural, shorten, some


def find_warnings(review: Review) -> None:
    """Give a judged and tallied draft its warnings."""
    settle(review, run_checks(review))


def run_checks(review: Review) -> Iterator[Result]:
    """Use each result before taking the next, since checks reuse the names of their tables."""
    yield from reading.notices(review)
    yield from splits.empty_splits(review)
    yield from _unmatched_exclusions(review)
    yield from _uncomputed(review)
    for check in CHECKS if review.draft.accepted else ():
        yield from check(review)


def _unmatched_exclusions(review: Review) -> Iterator[Remark]:
    exclude, unmatched = review.draft.settings.exclude, []
    for noun, key, names in (
        ("id", "unnest([id_hash, cut_from])", exclude.ids),
        ("speaker", "speaker", exclude.speakers),
    ):
        if names:
            matched = {
                hashed for (hashed,) in review.sql(f"select distinct {key} from listed where reason = 'excluded'")
            }
            absent = (name for name in names if matched.isdisjoint(hash_names(all_forms([name])).tolist()))
            unmatched += [f"{shorten(name)}: in exclude.{noun}s" for name in absent]
    if unmatched:
        message = (
            f"No listed utterance matches {plural(len(unmatched), 'name')} in exclude.ids or exclude.speakers. Spell "
            "each as `speech-etl show --manifest` does, or take it out if its data is gone."
        )
        yield Remark("unmatched_exclusions", message, [(None, line) for line in unmatched])


def _uncomputed(review: Review) -> Iterator[Skipped]:
    for name in review.draft.functions:
        if count := sum(part.tallies.get(PREFIX + name, {}).get(PENDING, 0) for part in review.draft.parts):
            why = (
                f"the run lacked the settings functions.{name}, so the function's columns are null for "
                f"{plural(count, 'utterance')}. Build with the settings file that has them."
            )
            yield Skipped(check=name, why=why)
    draft = review.draft
    if idle := [name for name, function in draft.functions.items() if function.outputs is None]:
        functions = users_functions(draft).values()
        inputs = ((own.name, name) for own in functions for name in lacking(own, draft, draft.columns, draft.functions))
        for key, column in (*inputs, *unknown_in_rules(draft, draft.columns)):
            why = (
                f"{key} reads {column}, which is not a column yet. That is right only if {some(idle)}, which has had "
                "no rows so far, gives it. Otherwise correct its spelling."
            )
            yield Skipped(check=key.split(".")[1], why=why)


def _lapsed_annotations(review: Review) -> Iterator[Marks]:
    if review.draft.annotations:
        message = (
            "The annotations of {} have lapsed, since the audio has changed, or the transcript that was corrected. "
            "Annotate them again, or take the old ones back with `speech-etl annotate --undo`."
        )
        detail = "its {0[lapsed]} has changed since it was annotated"
        yield Marks("lapsed_annotations", "listed where lapsed <> ''", message.format, detail.format, by_part=True)


def _small_vocabulary(review: Review) -> Iterator[Remark]:
    text, size = review.draft.settings.text, len(review.draft.vocabulary)
    if text.tokenizer == "bpe" and not text.bpe_model and size < text.bpe_size:
        message = (
            f"The subword vocabulary has {size:,} pieces, short of text.bpe_size={text.bpe_size}: there was too little "
            "training text when it was learnt. Lower text.bpe_size or, once there is more text, raise "
            "text.bpe_revision to learn a new one."
        )
        yield Remark("small_vocabulary", message)


# In the order of the report: the gravest first. They run only if some utterance is accepted.
CHECKS: tuple[Callable[[Review], Iterable[Result]], ...] = (
    sound.no_speech,
    deliveries.judge_deliveries,
    mismatches,
    warning_rules,
    _lapsed_annotations,
    copies.duplicate_audio,
    copies.repeated_ids,
    splits.mixed_splits,
    splits.shared_speakers,
    splits.shared_sentences,
    sound.speaking_rates,
    sound.mixed_channels,
    sound.clipping,
    sound.upsampling,
    markup.markup,
    alphabet.unusual_characters,
    _small_vocabulary,
    splits.fixed_split_rules,
)
