"""The warning about notation in the transcripts: what it is, what becomes of it, and the rules that would read it."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from etl_lib.checks.findings import Marks
from etl_lib.checks.review import Review, Row
from etl_lib.settings import TextSettings
from etl_lib.text.normalize import normalizer
from etl_lib.text.notation import NOTATIONS, UNSPELLED, notation_finder
from etl_lib.wording import some

_EXAMPLES = 3  # of each kind
_TO_SPELL = (
    "A number stays in digits if its language is unknown or has no rules, or if it can be read in several ways, as a "
    "year, a time or a price can. Set text.language, or write it in words, in the transcript or with text.patterns."
)


def markup(review: Review) -> Iterator[Marks]:
    settings, words = review.draft.settings, defaultdict[int, Counter[str]](Counter)
    query = """select partition, kind, word, sum(times)
        from (select partition, unnest(notations, recursive := true) from firsts) group by all order by all"""
    if not (found := review.sql(query)):
        return
    for partition, kind, word, times in found:
        if not settings.checks.accepts("markup", partition):
            words[kind][word] += times

    def message(how_many: str) -> str:
        kinds = sorted(words, key=lambda kind: (-words[kind].total(), kind))
        seen = "; ".join(_seen(NOTATIONS[kind].name, words[kind], settings.text) for kind in kinds)
        return (
            f"The transcripts have notation or damage in {how_many}. Commonest first: {seen}. {_remedy(sorted(words))}"
        )

    def describe(row: Row) -> str:
        marked = notation_finder(settings.text, row["language"])(row["raw_text"])
        return some(
            dict.fromkeys(_describe_normalised(word, settings.text, row["language"]) for _, word in marked), length=100
        )

    yield Marks(
        "markup",
        "rows where markup > 0",
        message,
        describe,
        "markup",
        ["raw_text", "language"],
        wrong="true",
        by_part=True,
    )


def _seen(name: str, words: Counter[str], settings: TextSettings) -> str:
    commonest = [(word, times) for word, times in words.most_common() if word][:_EXAMPLES]
    examples = ", ".join(f"{times:,} × {_describe_normalised(word, settings, None)}" for word, times in commonest)
    return f"{name}, {words.total():,} ({examples})"


def _describe_normalised(word: str, settings: TextSettings, language: str | None) -> str:
    text = normalizer(settings.model_copy(update={"patterns": (), "numbers": "keep"}), language)(word)
    shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in word)
    return f"“{shown}” " + ("stays" if text in (word, word.lower()) else f"becomes “{text}”" if text else "is removed")


def _remedy(kinds: list[int]) -> str:
    def quoted(text: str) -> str:
        return "'" + text.replace("'", "''") + "'"  # as YAML has it

    found = [NOTATIONS[kind] for kind in kinds if kind != UNSPELLED]
    rules = [
        f"{quoted(notation.pattern)}: {quoted(notation.replacement)}"
        for notation in found
        if notation.replacement is not None
    ]
    by_hand = [notation.name for notation in found if notation.replacement is None]
    sentences = (
        rules and f"Add these rules to text.patterns, if they say what your corpus means: {{{', '.join(rules)}}}.",
        by_hand and f"For {' and '.join(by_hand)}, correct the text, or give the right spelling in text.replace.",
        UNSPELLED in kinds and _TO_SPELL,
    )
    return " ".join(sentence for sentence in sentences if sentence)
