"""The warnings. Each check gives at most one finding of each name, whatever the size of the dataset."""

from collections.abc import Iterator

from etl_lib.catalog.keys import hash_names
from etl_lib.catalog.version import Finding
from etl_lib.checks import alphabet, drift, sound, splits
from etl_lib.checks.review import WORST, Review, Row, warning
from etl_lib.wording import plural, shorten, some


def find_warnings(review: Review) -> Iterator[Finding]:
    """What is doubtful in a judged and tallied draft."""
    yield from splits.empty_splits(review)
    yield from _unmatched_exclusions(review)
    if not review.draft.accepted:
        return
    for check in (
        drift.drift,
        _repeated_ids,
        splits.mixed_splits,
        splits.shared_speakers,
        splits.shared_sentences,
        sound.speaking_rates,
        sound.clipping,
        sound.upsampling,
        alphabet.unusual_characters,
        _small_vocabulary,
        splits.fixed_split_rules,
    ):
        yield from check(review)


def _repeated_ids(review: Review) -> Iterator[Finding]:
    if len(review.draft.partitions) < 2:
        return
    # If the base had none, only an id of this run's parts can be one.
    had = any(finding.check == "repeated_ids" for finding in review.base.findings)
    # Among the rejects too: a clip that was delivered again may have been rejected for just that, as `leaked`.
    review.sql(
        f"""create or replace view copies as from listed where reason not in ('excluded', 'duplicate_id');
        create or replace table repeated as
        select id_hash from copies where {"true" if had else "id_hash in (select id_hash from opened)"}
        group by id_hash having count(*) > 1"""
    )
    latest = (
        "select distinct on (id_hash) part, row, partition, id_hash, new from rows semi join repeated using (id_hash)"
    )
    if not review.sql("from repeated limit 1") or not (
        marked := review.mark(f"({latest} order by new desc, partition desc)")
    ):
        return
    query = """select id_hash, list(partition order by partition), count(distinct samples) from copies
        where id_hash in (select unnest(?::ubigint[])) group by id_hash"""
    copies = {key: rest for key, *rest in review.sql(query, [row["id_hash"] for row in marked.worst])}

    def describe(row: Row) -> str:
        partitions, sounds = copies[row["id_hash"]]
        return f"in {some(partitions)}, with {'the same' if sounds == 1 else 'different'} audio"

    message = (
        f"{plural(marked.count, 'id')} can be found in more than one partition{review.news(marked.new)}. "
        "Each copy counts as an utterance. "
        "If data was delivered twice, remove it from one source and build that partition again; if the recordings "
        "differ, give them different ids."
    )
    yield warning("repeated_ids", message, review.name(marked.worst, describe))


def _unmatched_exclusions(review: Review) -> Iterator[Finding]:
    exclude, unmatched = review.draft.settings.exclude, []
    for noun, key, names in (("id", "id_hash", exclude.ids), ("speaker", "speaker", exclude.speakers)):
        if names:
            matched = {each for (each,) in review.sql(f"select distinct {key} from listed where reason = 'excluded'")}
            hashes = dict(zip(names, hash_names(names).tolist(), strict=True))
            unmatched += [f"{shorten(name)}: in exclude.{noun}s" for name in hashes if hashes[name] not in matched]
    if unmatched:
        message = (
            f"No listed utterance matches {plural(len(unmatched), 'name')} in exclude.ids or exclude.speakers. Spell "
            "each as `speech-etl show --manifest` does, or take it out if its data is gone."
        )
        yield warning("unmatched_exclusions", message, unmatched[:WORST])


def _small_vocabulary(review: Review) -> Iterator[Finding]:
    text, size = review.draft.settings.text, len(review.draft.vocabulary)
    if text.tokenizer == "bpe" and not text.bpe_model and size < text.bpe_size:
        message = (
            f"The subword vocabulary has {size:,} pieces, short of text.bpe_size={text.bpe_size}: there was too little "
            "training text when it was learnt. Lower text.bpe_size or, once there is more text, raise "
            "text.bpe_revision to learn a new one."
        )
        yield warning("small_vocabulary", message)
