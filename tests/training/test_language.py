"""The language model and the beam search."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest

from etl_lib.settings import TextSettings
from etl_lib.text.characters import learn_characters
from etl_lib.text.tokenizers import load_tokenizer
from etl_lib.training.model.language import BeamSearch, learn_language
from etl_lib.training.model.models import BLANK, Search
from etl_lib.training.model.recognizer import best_path

TEXTS = ["one two three", "two three four", "four one", "three three two"] * 50
STATE = learn_characters(TextSettings(), None, TEXTS)
TOKENIZER, SIZE = load_tokenizer(STATE), len(STATE.vocabulary)


def spoken(text, sureness):
    """Logits that spell the text, with a blank after each character."""
    path = [token for letter in TOKENIZER.encode(text) for token in (letter, BLANK)]
    return sureness * np.eye(SIZE)[path]


@pytest.fixture(scope="module")
def search():
    return BeamSearch(learn_language(TEXTS, STATE), SIZE, Search())


@pytest.mark.parametrize("history", ["", "o", "two thre", "zzz", "ee thr"])
def test_every_context_gives_every_token_a_share_of_one(search, history):
    chances = search.next_token(tuple(TOKENIZER.encode(history).tolist()))
    assert (chances.sum(), chances.min() > 0) == (pytest.approx(1, abs=1e-5), True)


def test_it_mends_a_doubtful_letter(search):
    logits = spoken("two thrae", 10)
    logits[14, TOKENIZER.encode("e")] = 9
    assert (TOKENIZER.decode(best_path(logits)), TOKENIZER.decode(search(logits))) == ("two thrae", "two three")


@pytest.mark.parametrize("text", ["two zebra four", "quick", "thirty"])
def test_clear_speech_spells_a_word_that_training_never_had(search, text):
    assert TOKENIZER.decode(search(spoken(text, 12))) == text


@pytest.mark.parametrize("seed", range(10))
def test_a_wide_search_finds_what_trying_every_alignment_finds(seed):
    state = learn_characters(TextSettings(alphabet="ab"), None, [])
    how = Search(width=1024, margin=1000)
    search = BeamSearch(learn_language(["ab", "abb", "ba", "ab"], state), 3, how)
    chances = np.random.default_rng(seed).dirichlet([0.5] * 3, 6)
    texts = defaultdict(float)
    for path in itertools.product(range(3), repeat=6):
        texts[tuple(best_path(np.eye(3)[list(path)]).tolist())] += chances[range(6), path].prod()

    def score(text):
        edged = (BLANK, *text, BLANK)
        language = sum(math.log(search.next_token(edged[:n])[edged[n]]) for n in range(1, len(edged)))
        return math.log(texts[text]) + how.weight * language + how.bonus * len(text)

    assert tuple(search(np.log(chances))) == max(texts, key=score)


def test_with_no_text_to_learn_from_the_sounds_decide():
    search = BeamSearch(learn_language(["é"], STATE), SIZE, Search())
    assert TOKENIZER.decode(search(spoken("any text", 12))) == "any text"
