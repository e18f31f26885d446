"""Warnings about the splits: empty ones, what they share, and settings that cannot move them."""

from collections.abc import Iterator

from etl_lib.catalog.version import SplitRule
from etl_lib.checks.findings import WORST, Marks, Remark
from etl_lib.checks.review import Review, Row
from etl_lib.columns.keys import PlacedBy
from etl_lib.schema.rows import AUDIO_LAYOUT, UNLABELLED
from etl_lib.wording import percent, plural, shorten, some

# A corpus whose sentences are each read this often repeats them by design, as one of digits does. For short commands,
# which come from a small grammar, it takes fewer readings.
READINGS_BY_DESIGN, COMMAND_READINGS, COMMAND_CHARACTERS = 5, 2, 30
# Any large corpus says "yes" or "chapter one" in two splits.
MIN_SHARED_SENTENCES = 0.01


def empty_splits(review: Review) -> Iterator[Remark]:
    draft = review.draft
    drawn = [draft.split_rules[name] for name, partition in draft.partitions.items() if not partition.own_splits]
    if "train" not in draft.splits:
        if not draft.settings.checks.require_train:
            remedy = "That is right for a dataset that is only for evaluation; otherwise add training data."
        elif UNLABELLED in draft.splits:
            remedy = "Give the unlabelled audio transcripts, with a function or with `speech-etl annotate`."
        elif draft.cause and draft.cause.command == "retire":
            remedy = "All the training data was past dag.retention_days; build newer dates."
        elif draft.splits and all(partition.dated for partition in draft.partitions.values()):
            remedy = "So far the dates hold only held-out data; build more dates."
        else:
            return  # the gate fails it
        message = f"The train split is empty, so nothing can be trained on this version. {remedy}"
        yield Remark("empty_train", message, _rejects_of(review, ["train"]))

    expected = {
        *(name for part in draft.parts for name in part.splits),
        *(name for rule in drawn for name in rule.shares),
    }
    if empty := sorted(expected - {"train", UNLABELLED, *draft.splits}):
        message = (
            f"No accepted utterance is in {some(empty)}, so a model cannot be measured there. Add more speakers or "
            "utterances, or correct the rejects. For a small corpus, build a new dataset with larger split.shares."
        )
        yield Remark("empty_held_out", message, _rejects_of(review, empty))
    elif set(draft.splits) - {UNLABELLED} == {"train"} and not drawn:
        message = (
            "The corpus's own splits hold nothing out, so a model cannot be measured. Add its dev or test part, or "
            "set source.splits=ignore to split it by split.shares."
        )
        if all(partition.layout == AUDIO_LAYOUT for partition in draft.partitions.values()):
            message = "Nothing is held out, so a model cannot be measured. Add a partition with people's transcripts."
        yield Remark("empty_held_out", message)


def _rejects_of(review: Review, splits: list[str]) -> list[tuple[None, str]]:
    if not any(name in part.splits for part in review.draft.parts for name in splits):
        return []
    query = f"select part, row, reason from listed where list_contains(?, split) order by partition, row limit {WORST}"
    return [(None, f"{shorten(row['id'])}: rejected as {row['reason']}") for row in review.examples(query, splits)]


def mixed_splits(review: Review) -> Iterator[Marks]:
    if all(partition.own_splits for partition in review.draft.partitions.values()) or not _has_own_splits(review):
        return
    is_mixed = "partition in (select partition from voices where own_split)"
    drawn, facts = f"rows where not own_split and {is_mixed}", f"select part from firsts where {is_mixed}"
    message = (
        "The corpus names a split for only some of its rows, so {} went by split.shares, mostly to train. If they "
        "are held out, name their split in a column, or in their manifest's or folder's name. To split all rows "
        "alike, build a new dataset with source.splits=ignore."
    )

    def describe(row: Row) -> str:
        return f"in {shorten(row['split'])}, from {shorten(row['origin'])}"

    yield Marks("mixed_splits", drawn, message.format, describe, columns=["origin"], by_part=True, facts=facts)


def shared_speakers(review: Review) -> Iterator[Marks]:
    groups = f"""select speaker as value, 0 as corpus, split, own_split, utterances from voices
        where speaker <> 0 and placed_by is distinct from {PlacedBy.NOTHING:d}"""
    if len(review.draft.splits) > 1 and _has_own_splits(review) and _find_shared(review, groups):
        message = (
            "so error rates will be lower than on new voices. To hold speakers out, build a new dataset with "
            "source.splits=ignore and split.by=speaker, or exclude those speakers."
        )
        yield _shared(review, "shared_speakers", "speaker", "speaker", message)


def shared_sentences(review: Review) -> Iterator[Marks]:
    if len(review.draft.splits) < 2 or not _has_own_splits(review):
        return
    groups = f"""
        select sentence as value, corpus, split, own_split, count(*) as utterances from rows
        where sentence in (select sentence from rows where split <> $1[1] and not one_word)
            and placed_by is distinct from {PlacedBy.NOTHING:d} group by all"""
    least = max(MIN_SHARED_SENTENCES * _held_out(review), 1)
    if _find_shared(review, groups) < least:
        return
    review.sql(
        f"""delete from shared where corpus in (
            select corpus from rows group by corpus
            having count(*) >= count(distinct sentence)
                * if(avg(characters) <= {COMMAND_CHARACTERS}, {COMMAND_READINGS}, {READINGS_BY_DESIGN}))"""
    )
    if _count_shared(review) >= least:
        message = "so a model can score by remembering text. Remove or exclude one side's readings."
        yield _shared(review, "shared_sentences", "sentence", "text", message)


def _has_own_splits(review: Review) -> bool:
    partitions = review.draft.partitions.values()
    return all(partition.own_splits for partition in partitions) or bool(
        review.sql("from voices where own_split limit 1")
    )


def _find_shared(review: Review, groups: str) -> int:
    """Keep, as the table `shared`, the groups of rows whose value an earlier split has too. `$1` lists the splits."""
    # Where the rule placed both sides, sharing is what split.by asked for.
    review.sql(
        f"""create or replace table shared as
        with groups as materialized ({groups}), firsts as (
            select value, arg_min(split, list_position($1, split)) as first_split from groups
            group by value having bool_or(own_split) and min(split) <> max(split)
        )
        from groups join firsts using (value) where split <> first_split""",
        list(review.draft.splits),
    )
    return _count_shared(review)


def _count_shared(review: Review) -> int:
    return review.sql("select sum(utterances) from shared")[0][0] or 0


def _held_out(review: Review) -> int:
    return sum(split.records for name, split in review.draft.splits.items() if name not in ("train", UNLABELLED))


def _shared(review: Review, check: str, key: str, column: str, consequence: str) -> Marks:
    """Return the later split's utterances. The worst are one for each of the values that touch the most."""
    rows = f"""rows join (
        select value, split as its_split, first_split, sum(utterances) as touched from shared group by all
    ) on {key} = value and split = its_split where split <> 'train'"""
    if key == "sentence":
        rows += " and corpus in (select corpus from shared)"

    def message(how_many: str) -> str:
        ((values, count),) = review.sql("select count(distinct value), sum(utterances) from shared")
        share = f"{percent(count / _held_out(review))} of what is held out"
        return f"The corpus's own splits share {plural(values, key)}, in {how_many}, or {share}, {consequence}"

    def describe(row: Row) -> str:
        return f"in {shorten(row['split'])}, with a {key} of {shorten(row['first_split'])}: “{shorten(row[column])}”"

    return Marks(check, rows, message, describe, "touched", [column], variety="value")


def fixed_split_rules(review: Review) -> Iterator[Remark]:
    draft, wanted = review.draft, review.draft.settings.split
    rules = {name: draft.split_rules[name] for name, partition in draft.partitions.items() if not partition.own_splits}
    lines = [
        (name, _rule(name, rule))
        for name, rule in rules.items()
        if wanted.by not in ("auto", rule.by) or _shares(rule.shares) != _shares(wanted.shares)
    ]

    def message(lines: list[str]) -> str:
        return (
            f"split.by={wanted.by} and split.shares={_shares(wanted.shares)} have no effect on "
            f"{plural(len(lines), 'partition')}: a partition's first version fixes its rule, so that "
            "no utterance changes its split. Put the settings back, or build a new dataset with them."
        )

    if lines:
        yield Remark("fixed_split_rule", message, lines)


def _shares(shares: dict[str, float]) -> str:
    return "/".join(f"{100 * shares.get(name, 0):g}" for name in ("train", "dev", "test"))


def _rule(partition: str, rule: SplitRule) -> str:
    return f"{shorten(partition)}: stays split by {rule.by}, {_shares(rule.shares)}"
