"""Which cuts hold after an edit of the text."""

import pytest

from etl_lib.building.cutting.editing import Span, still_cut

TEXT = "title | a b c d e | f g h i j | | k l m n o | p q r s t"
TIMES = [(0, 0.01, False), (0, 5, True), (5, 10, True), (10, 14, False), (14, 19, True), (22, 27, True)]


def kept(edited):
    """The words of each span that holds, by its start."""
    groups, spans, first = [group.split() for group in TEXT.split("|")], [], 0
    for words, (start, end, is_piece) in zip(groups, TIMES, strict=True):
        spans.append(Span(start, end, first, first := first + len(words), is_piece))
    before, now = TEXT.replace("|", "").split(), edited.replace("|", "").split()
    found = still_cut(Span(0, 27, 0, len(now)), spans, before, now)
    return {span.end: " ".join(now[span.first : span.last]) for span in found}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("g", "G", {10: "f G h i j"}),
        ("g", "G G", {10: "f G G h i j"}),
        (" h", "", {10: "f g i j"}),
        ("e | f", "E | F", {5: "a b c d E", 10: "F g h i j"}),
        ("s t", "s T", {27: "p q r s T"}),
        ("f g h i", "F G H I", {10: None, 14: None}),  # a rewrite is sought again, with what was left out beside it
        ("e | f", "e new f", {5: None, 10: None}),  # it is spoken in one of the two
        ("| |", "what was unwritten", {14: None}),
        ("o | p", "o forgotten words p", {}),  # there is room for them
        ("title", "another title", {0.01: None}),
        ("k l m n o", "", {19: None}),
    ],
)
def test_an_edit_reaches_only_the_spans_around_it(old, new, changed):
    expected = {end: words for end, words in (kept(TEXT) | changed).items() if words is not None}
    assert len(kept(TEXT)) == len(TIMES)
    assert kept(TEXT.replace(old, new, 1)) == expected
