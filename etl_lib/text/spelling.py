"""One spelling for all the ways of typing the same letters."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

import regex

from etl_lib.text.languages import cldr_facts
from etl_lib.unicode_forms import normalized

_DOTLESS_I = {"tr", "az", "crh", "gag"}
# Vowel marks that writers of these languages mostly leave out, so that one word would have many spellings.
_OPTIONAL_MARKS = {
    **dict.fromkeys(("ar", "fa", "ur", "ps"), r"\u064b-\u0652\u0670"),
    "he": r"\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7",
}
# Ligatures, Arabic letter shapes, and full and half widths. NFKC on everything would also take Thai vowels apart.
_PRESENTATION_FORMS = re.compile(r"[\ufb00-\ufdff\ufe70-\ufefc\uff00-\uffef]+")
_LIST_COMMA = re.compile(r"，(?<=\d，)(?=\d(?!\d\d(?!\d)))")  # as a narrow comma, it would make one number of two
# Invisible characters that are spelling: Persian's non-joiner, the joiners that choose a conjunct's form in Sinhala and
# the scripts of India, and Mongolian's vowel separator and variant selectors.
_UNSEEN_SPELLING = (
    r"(?<=\p{Arabic})\u200c(?=\p{Arabic})|(?<=[\p{ccc=Virama}--\p{Myanmar}])[\u200c\u200d]"
    r"|(?<=\p{L})\u200d(?=\p{ccc=Virama})"
    r"|(?<=[\p{Mongolian}&&\p{L}])[\u180b-\u180f]"
)
# The others change only the look of a word. A zero-width space parts words.
_INVISIBLE = rf"(?=[[\p{{Cf}}\p{{Variation_Selector}}\u0640%s]--\u200b])(?!{_UNSEEN_SPELLING})."

_APOSTROPHE = re.compile(r"[’‘‛`´′]")
_APOSTROPHE_LETTERS = "ʻʼʽʹꞌ"  # Unicode counts these as letters, so they are never quotation marks
_INNER_APOSTROPHE = re.compile(rf"[{_APOSTROPHE_LETTERS}](?<=\w.)(?=\w)")
# It ends at a mark that can be part of no letter or, if there is none before the next quotation, at the first mark.
_QUOTATION = r"(?<![\w'])'(?=\w)(?|((?:(?! ').){1,300}?)(?<!%s)|(.{1,300}?))(?<=\S)'(?![\w'])"

_ABUGIDA = re.compile("[\u0900-\u0eff\u1000-\u109f\u1780-\u17ff]")  # the scripts of India and Southeast Asia
# Marks that look the same in either order, and that NFC does not sort. Group 2 belongs before group 1.
_MISORDERED = regex.compile(
    r"(?|(\p{InSC=Tone_Mark}|\p{InSC=Bindu})((?=\p{M})\p{InSC=Vowel_Dependent}{1,2})"
    r"|((?=\p{M})\p{InSC=Vowel_Dependent})(\p{InSC=Nukta}|\u17d2\p{Khmer})"
    r"|(\u17d2\u179a)(\u17d2[\u1780-\u1799\u179b-\u17a2])"  # Khmer's subscript ro comes last
    r"|([\u102f\u1030])([\u102d\u102e\u1032])|([\u1037])([\u1036])"  # Burmese: the upper before the lower
    r"|([ำຳ]|[ํໍ](?=.[าາ]))(\p{InSC=Tone_Mark}))"
)
_DOUBLED_MARK = regex.compile(r"(?=[\u0900-\u17ff])(\p{Mn})\1+")  # the second is drawn over the first
# Letters that are typed as two. Unicode decomposes those of the first line, and advises against the other pairs.
_AS_TWO = {unicodedata.normalize("NFKD", letter): letter for letter in "ำຳໜໝ"} | {
    **{"เเ": "แ", "ເເ": "ແ", "េា": "ោ", "េី": "ើ"},
    **{"अा": "आ", "अो": "ओ", "अौ": "औ", "अॉ": "ऑ", "आे": "ओ", "आै": "औ", "आॅ": "ऑ", "एे": "ऐ", "ाे": "ो", "ाै": "ौ"},
    **{"ाॅ": "ॉ", "অা": "আ", "ত্\u200d": "ৎ", "ਅਾ": "ਆ", "અા": "આ", "અે": "એ", "અો": "ઓ", "ાે": "ો", "ଅା": "ଆ", "අා": "ආ"},
}
_CHILLUS = {f"{letter}്\u200d": chillu for letter, chillu in zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True)}


@cache
def folder(language: str) -> Callable[[str], str]:
    """Return the function that gives a text in lower case, and in one spelling."""
    invisible = regex.compile(_INVISIBLE % _OPTIONAL_MARKS.get(language, ""), regex.VERSION1)
    lower_i = "ı" if language in _DOTLESS_I else "i"
    letters = cldr_facts()["apostrophes"].get(language, "").split()
    groups = cldr_facts()["look_alikes"].get(language, "").split()
    own_letters = {ord(other): group[0] for group in groups for other in group[1:]}
    pairs = _AS_TWO | _CHILLUS if language == "ml" else _AS_TWO
    as_two, with_apostrophes = re.compile("|".join(pairs)), _apostrophe_speller(letters)

    def fold(text: str) -> str:
        if text.isascii() and lower_i == "i" and not letters:
            return text.lower()
        text = _PRESENTATION_FORMS.sub(lambda match: normalized("NFKC", match[0]), _LIST_COMMA.sub(", ", text))
        text = invisible.sub("", normalized("NFC", text))
        text = normalized("NFC", text).replace("İ", "i").replace("I", lower_i).lower()
        if own_letters:
            text = text.translate(own_letters)
        for _ in range(2 if _ABUGIDA.search(text) else 0):  # a joined letter may stand before its tone mark
            text = _DOUBLED_MARK.sub(r"\1", _MISORDERED.sub(r"\2\1", text))
            text = as_two.sub(lambda match: pairs[match[0]], text)
        return normalized("NFC", with_apostrophes(_APOSTROPHE.sub("'", text)))

    return fold


def _apostrophe_speller(letters: list[str]) -> Callable[[str], str]:
    """Return the function that spells apostrophes, given an alphabet's letters that end in one: oʻ, or ʼ alone.

    An apostrophe that is part of a letter becomes a character that counts as one, so it stays at a word's edge.
    """
    if not letters:
        return lambda text: _INNER_APOSTROPHE.sub("'", text)
    rules = []
    for letter in sorted(letters, key=len, reverse=True):
        place = f"(?<={letter[:-1]})'" if letter[:-1] else r"(?<=[\p{L}\p{M}])'|'(?=\p{L})"
        rules.append((regex.compile(place), letter[-1]))
    quotation = regex.compile(_QUOTATION % ("|".join(letter[:-1] for letter in letters if letter[:-1]) or "(?!)"))
    alike = dict.fromkeys(map(ord, _APOSTROPHE_LETTERS), "'")

    def spell(text: str) -> str:
        text = quotation.sub(r"\1", text).translate(alike)
        for place, mark in rules:
            text = place.sub(mark, text)
        return re.sub(r"(?<=\w)ʼ(?=\w)", "'", text)

    return spell
