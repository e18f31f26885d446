"""Sorting long runs of marks beforehand changes no result."""

import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etl_lib.arrow import texts
from etl_lib.sources.paths import decomposed
from etl_lib.unicode_forms import normalized, with_sorted_marks

# Marks of several classes, some that decompose or have class 0, and neighbours that compose with them.
RUNS = st.text("\u0301\u0316\u0323\u0308\u0344\u0345\u0f73\u0f71\u3099\uff9e\ufb1e\u0b3e\u0b47\u200d≠", min_size=30)
TEXTS = st.lists(st.tuples(st.sampled_from(["", "a", "ệ", "ｶ", "각", "α", "= "]), RUNS).map("".join), max_size=4)


@given(st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]), TEXTS.map("".join))
def test_the_forms_are_unicodes(form, text):
    text = "x" * 256 + text
    assert normalized(form, text) == unicodedata.normalize(form, text)
    assert decomposed(texts([text, None])).to_pylist() == [unicodedata.normalize("NFD", text), None]


@pytest.mark.parametrize("form", ["NFD", "NFKD"])
def test_no_character_that_decomposes_to_marks_is_left_to_be_swapped(form):
    characters = map(chr, range(sys.maxunicode + 1))
    marks = "".join(mark for mark in characters if unicodedata.combining(unicodedata.normalize(form, mark)[0]))
    assert unicodedata.is_normalized(form, with_sorted_marks(form, marks + marks[::-1]))
