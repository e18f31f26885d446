"""What transcribers write that is not speech, and text that was damaged on its way.

The normaliser knows no corpus's conventions: it removes some of this with the words in it, splits some, and leaves
the rest as words. So each kind is found here, and has the rule for `text.patterns` that reads it as it was meant.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import regex

from etl_lib.settings import TextSettings
from etl_lib.text.normalize import folding, language_of, normalizer, preparer
from etl_lib.text.numbers import NUMBER_SIGN


class Notation(NamedTuple):
    name: str
    pattern: str
    replacement: str | None  # None if no rule can tell what was said
    only_english: bool = False


_EVENTS = (
    "laugh|applau|musi[ck]|inaudible|unintelligible|unclear|indistinct|cough|noise|sigh|pause|crosstalk|silence|breath"
    "|chuckle|rires|risas|gelächter|lacht|beifall|aplausos|unverständlich|смех|笑|拍手"
)
# The second and third bytes of UTF-8, read as Latin-1 or as Windows-1252.
_NEXT = r"[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"

# Where two match at one place the first counts, and rules are offered in this order. A kind's number is stored in
# each part's keys, so add new ones at the end.
NOTATIONS = (
    Notation("cut-off words", r"(?<=\w)\[[\w']+\]-|-\[[\w']+\](?=\w)", ""),  # Switchboard: th[e]-
    Notation("words said with a laugh", r"\[laughter-([^\[\]\s]+)\]", r"\1"),
    Notation("mispronounced words", r"\[([^\[\]/\s]+)/[^\[\]/\s]+\]", r"\1"),  # [lible/liable]
    Notation("repeated words", r"<([^<>]+)> ?\[/+\]", r"\1"),  # CHAT: <go home> [/]
    Notation("tags in square brackets", r"\[[^\[\]]*\]|【[^【】]*】|［[^［］]*］", " "),
    Notation("tags in angle brackets", r"<[^\s<>][^<>]*>", " "),  # GigaSpeech's <COMMA>, Whisper's <|0.00|>
    Notation("tags in braces", r"\{[^{}]*\}", " "),
    Notation("unsure words", r"\(\(([^()]*)\)\)", r" \1 "),  # Fisher
    Notation("words written twice", r"\([^()]*\)/\(([^()]*)\)", r"\1"),  # KsponSpeech: (spelling)/(sound)
    Notation(  # CSJ: (F えー), (A ニジュウ;20)
        "tagged words", r"\((?:[A-Z?]\d?|笑|泣|咳) (?=[^()]*[\p{Han}\p{Hira}\p{Kana}])([^();]*)(?:;[^()]*)?\)", r"\1"
    ),
    Notation(
        "named sounds",
        rf"(?i:[(（](?:%\w+|(?:{_EVENTS})\w*(?: [\w:]+)?)[)）])|(?<!\S)(?:\*\w+\*|/\p{{L}}+/|\+\+\w+\+\+|&=\S+)",
        " ",
    ),
    Notation("pronunciation numbers", r"(?<=\p{L})(?:\(\d\)|_\d\b)", ""),  # TED-LIUM's the(2), Switchboard's them_1
    Notation("letters that were not said", r"\(\p{Ll}+\)(?=\p{Ll})|(?<=\p{Ll})\(\p{Ll}+\)", ""),  # CHAT: (be)cause
    Notation("requests to be ignored", r"(?i:\bignore_time_segment_in_scoring\b)", ""),
    Notation("split contractions", r"(?<=\w) (?=(?i:['’](?:s|t|d|m|ll|re|ve)|n['’]t)\b(?!['’]))", "", True),
    Notation("times", r"\x15[^\x15]*\x15|\b\d\d:\d\d:\d\d[.,]\d+|\(\d*\.\d+\)|\(\d+:\d\d(?::\d\d)?\)", " "),
    Notation("underscores", r"(?<=\p{L}\.?)_+", " "),  # AMI's L_C_D_, Fisher's i._b._m.
    Notation(
        "speakers' labels", r"^(?:\*[A-Z\d]{3}|[A-Z]\d?|[A-Z]+(?=: .*\p{Ll})|(?i:speaker|spk)[ _]?\w{1,2}):\s", ""
    ),
    Notation(
        "marks for noise or for what was not understood",
        r"(?<!\S)(?:[blnou]/|xxx|yyy|SPN|NSN|UNK|[%#!@]\p{L}+)(?!\S)",
        " ",
    ),
    Notation(  # CHAT's &-uh, no:o, doggie@c and +..., and KsponSpeech's 어/ and 그+
        "marks on words",
        r"(?<!\S)(?:&[-+~](?=\p{L})|\+[./?!\x22,<^+]+)|(?<=\p{Ll})(?::+(?=\p{Ll})|@[a-z]{1,3}(?![\w.]))"
        r"|(?<=\p{Hang})[/+*](?!\S)",
        "",
    ),
    Notation(
        "letters lost to a wrong encoding", r"\ufffd+|(?<=\p{L}|^|\s)\?+(?=\p{Ll})|(?<=\p{Lu})\?+(?=\p{Lu})", None
    ),
    Notation(
        "pieces of UTF-8 that were encoded twice",
        rf"[ÂÃÄÅÎÏÐÑØÙ×]{_NEXT}|(?:â[\x80€]|á[º»]|ï[»¿]){_NEXT}?|(?:[à-í]{_NEXT}{{2}}){{2,}}",
        None,
    ),
    Notation("escapes", r"(?:\\[tnr])+|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|&[A-Za-z]{2,8};", None),
    Notation("symbols that stand for words", rf"(?=[&%$€£¥°+=@])(?!{NUMBER_SIGN}).", None),
    Notation("numbers that could not be spelled", "(?!)", None),  # only the normalised text shows these
)
UNSPELLED = len(NOTATIONS) - 1

# For RE2, which is many times quicker: a transcript without a match of this has no notation.
MAY_HAVE_NOTATION = (
    r"[\[<{(【［（_\x15\\&%$€£¥°+=@*#\x{fffd}]|\S/(\s|$)|(^|\s)[!/]|\?\pL|\w ([nN]?['’])|:\pL|:\d\d:|xxx|yyy"
    rf"|SPN|NSN|UNK|^(\w|[A-Z]+\d?|(?i:speaker|spk) ?\w\w?):|[Â-Ùà-ï]{_NEXT}"
)
_LONGEST_EXAMPLE, _AROUND = 40, 12  # characters: of an example, and of its word on either side of the notation
_NO_LETTER = regex.compile(r"[^\w'’]")
_NUMBER = regex.compile(rf"(?:(?!〇)\p{{N}}|{NUMBER_SIGN})+[a-z]*")  # 〇 is how Chinese spells a zero


def notation_finder(settings: TextSettings, corpus_language: str | None) -> Callable[[str], list[tuple[int, str]]]:
    """Return the function that gives the number of each notation in a transcript, and the word that has it.

    What the user's rules deal with is left out.
    """
    prepare, (fold, replace) = preparer(settings), folding(settings, corpus_language)
    pattern = _any_notation(language_of(settings, corpus_language) in ("", "en"))
    normalize = normalizer(settings, corpus_language) if spells_numbers(settings) else None

    def is_replaced(word: str) -> bool:
        return bool(replace and (new := replace(fold(word))) != fold(word) and not pattern.search(new))

    def find(typed: str) -> list[tuple[int, str]]:
        text, found = prepare(typed), []
        for match in pattern.finditer(text):
            before = _NO_LETTER.split(text[max(0, match.start() - _AROUND) : match.start()])[-1]
            after = _NO_LETTER.split(text[match.end() : match.end() + _AROUND])[0]
            if not is_replaced(word := before + match[0] + after):
                found.append((int(str(match.lastgroup)[1:]), word[:_LONGEST_EXAMPLE]))
        if normalize:
            found += [(UNSPELLED, word[:_LONGEST_EXAMPLE]) for word in _NUMBER.findall(normalize(typed))]
        return found

    return find


def spells_numbers(settings: TextSettings) -> bool:
    return settings.numbers == "spell" and settings.normalize != "none"


@cache
def _any_notation(english: bool) -> regex.Pattern[str]:
    kinds = ((number, notation) for number, notation in enumerate(NOTATIONS) if english or not notation.only_english)
    return regex.compile("|".join(f"(?P<n{number}>{notation.pattern})" for number, notation in kinds))
