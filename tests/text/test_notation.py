import itertools
import time

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from etl_lib import UsageError
from etl_lib.settings import TextSettings, from_mapping, read_overrides, resolve
from etl_lib.text import patterns
from etl_lib.text.normalize import normalizer
from etl_lib.text.notation import MAY_HAVE_NOTATION, NOTATIONS, notation_finder

find = notation_finder(TextSettings(), None)

READINGS = {
    "we [laughter-sold] the [laughter-boat]": "we sold the boat",
    "th[e]- the rent is -[ch]eap [noise]": "th the rent is eap",
    "give them_1 a [lible/liable] one": "give them a lible one",
    "(( go home )) {breath} now (( ))": "go home now",
    "i._b._m. and L_C_D_ screens": "i b m and l c d screens",
    "the(2) sea {NOISE} is(2) warm <sil>": "the sea is warm",
    "it 's a boat we don 't own": "it's a boat we don't own",
    "we do n't": "we don't",
    "ignore_time_segment_in_scoring": "",
    "YES <COMMA> WE DO <PERIOD>": "yes we do",
    "*CHI:\t<I want> [/] I want &-uh (be)cause no:o doggie@c &=laughs xxx +... \x15123_456\x15": (
        "i want i want uh cause noo doggie"
    ),
    "(F えー)これは(A ニジュウ;20)です": "えーこれはニジュウです",
    "b/ 어/ (70%)/(칠십 퍼센트) 그+ 그래 l/": "어 칠십 퍼센트 그 그래",
    "Speaker 1: so (Laughter) %HESITATION *cough* ++NOISE++ well 00:01:02.500": "so well",
    "JOHN: so (inaudible 00:12) we (0.5) went /laughs/ UNK (Gelächter) home": "so we went home",
    "【噪音】你好（笑）": "你好",
}
DAMAGED = [
    "Vi?š las?ja",
    "?ena",
    "gr\ufffdmatu",
    "donâ\x80\x99t",
    "donâ€™t",
    "cafÃ©",
    "Ð´Ð°",
    "à¤¨à¤®",
    r"a\t\t0",
    "50% & $5",
]
HEALTHY = [
    "Well (as he said), it's pre- and post-war: and/or “so”... Really? Yes! 'Tis 10:30, Mr. O'Neil's 's'.",
    "„Ist das groß“, fragte er. « Voilà\xa0», l'été…» ¿Qué? São João, Ärger",
    "你好吗?我很好(真的)。 뭐?왜",
    "Note: (A big dog) barks — twice; 1/2",
]


def rules_for(text):
    kinds = sorted({kind for kind, _ in find(text)})
    return [(NOTATIONS[kind].pattern, NOTATIONS[kind].replacement) for kind in kinds]


def may_have_notation(text):
    return pc.match_substring_regex(pa.scalar(text), MAY_HAVE_NOTATION).as_py()


@pytest.mark.parametrize(("typed", "said"), READINGS.items())
def test_the_rules_that_are_offered_read_it_as_meant(typed, said):
    settings = TextSettings(patterns=rules_for(typed))
    assert settings.patterns
    assert normalizer(settings, None)(typed) == said
    assert notation_finder(settings, None)(typed) == []


@pytest.mark.parametrize("typed", DAMAGED)
def test_damage_has_no_rule(typed):
    assert {replacement for _, replacement in rules_for(typed)} == {None}
    assert may_have_notation(typed)


@pytest.mark.parametrize("typed", HEALTHY)
def test_punctuation_is_no_notation(typed):
    assert find(typed) == []


def test_the_language_and_literal_rules_count():
    assert notation_finder(TextSettings(), "nl")("van 't huis") == []
    settings = TextSettings(replace={"&": " and ", "[noise]": "", "ё": "е"})
    assert [word for _, word in notation_finder(settings, None)("R&D [NOISE] {ё}")] == ["{ё}"]


@given(
    st.lists(
        st.sampled_from(sorted({word for text in (*READINGS, *DAMAGED, *HEALTHY) for word in text.split()})), max_size=2
    )
)
def test_the_quick_test_misses_nothing(words):
    assert may_have_notation(text := " ".join(words)) or not find(text)


def test_finding_takes_linear_time():
    for piece in ("[", "<a", "(", "(F ", "(a", "?", "a_", "{", "\x15", "*a", "à¤"):
        assert len(find(piece * 10_000)) <= 10_000  # a quadratic pattern would take minutes


def test_patterns_apply_in_order_to_the_text_as_typed():
    typed = read_overrides(assignments=[r"text.patterns={'A(\d)': 'B\1', 'B1': 'one'}"])
    listed = from_mapping({"text": {"patterns": [{r"A(\d)": r"B\1"}, ["B1", "one"]]}}, "")
    assert resolve(typed).text == (settings := resolve(listed).text)
    assert normalizer(settings, None)("A1 a1 A2") == "one a1 b2"
    assert normalizer(TextSettings(normalize="none", patterns={"<.*?>": None}), None)("Yes, <x> Sir!") == "Yes, Sir!"
    assert resolve(read_overrides(assignments=["text.patterns="])).text.patterns == ()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"(a": ""}, "not valid: missing"),
        ({"(a)": r"\2"}, "not valid"),
        ({"(a)": "$1"}, r"not \$1"),
        ({"\bum\b": ""}, "single quotes"),
        ({"((a{999}){999}){999}": ""}, "multiply"),
        ({"": "a"}, "1 to 1,000"),
        (["a", "b"], "with its replacement"),
    ],
)
def test_a_bad_rule_is_refused_when_it_is_set(rules, message):
    with pytest.raises(UsageError, match=message):
        resolve(from_mapping({"text.patterns": rules}, "settings"))


def test_patterns_have_limits(monkeypatch):
    monkeypatch.setattr(patterns, "MAX_SECONDS", 0.05)
    with pytest.raises(UsageError, match=r"'\(a\|aa\)\+\$' takes too long"):
        patterns.rewriter([("b", "b"), ("(a|aa)+$", "")])("a" * 99 + "b")
    with pytest.raises(UsageError, match="10 times as long"):
        patterns.rewriter([("x*", "yyy")] * 9)("a b")
    monkeypatch.setattr(time, "thread_time", itertools.count(0, 0.01).__next__)  # each is quick enough, but not all
    with pytest.raises(UsageError, match="takes too long"):
        list(map(patterns.rewriter([("a", "b")]), "a" * 20))
