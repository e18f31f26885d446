"""A corpus's own splits, from what it calls its parts. A name is judged alone, never by the names beside it."""

import re
from functools import lru_cache

import regex

from etl_lib.storage.archives import ARCHIVE_EXTENSION

_SPELLINGS = {
    **dict.fromkeys(("train", "training", "trainset", "trn"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "devset", "val", "valid", "validation", "valset"), "dev"),
    **dict.fromkeys(("test", "testing", "testset", "tst"), "test"),
    **dict.fromkeys(("eval", "evaluation", "evalset"), "eval"),
    **dict.fromkeys(("heldout", "holdout"), "heldout"),
}
MAY_NAME_A_PART = f"(?i:{'|'.join(sorted(_SPELLINGS, key=len, reverse=True))}|held|hold)"  # a quick first test
OF_ALL_SPLITS = re.compile(r"(?i)(?<![a-z])(split|partition|fold|subset)s?(?![a-z])[^/]*$")  # a file's name
_MARK = re.compile(rf"({'|'.join(_SPELLINGS)})(\d+h?)?")  # as in dev and dev93
_QUALIFIER = re.compile(r"clean|other|(un)?seen|common|small|medium|large|full|wavs?|audio|clips|[abc]|v?\d+[hk]?")
_FILLER = {"manifest", "metadata", "set", "split", "data", "cuts", "supervisions", "files", "list", "of"}
_OF_A_LIST = {"filelist", "lists", "file", "id", "ids", "utt", "utts", "uttlist", "speakers", "spk", "fileids", "names"}
_SHORT_SPELLINGS = {"tr": "train", "dt": "dev", "et": "eval"}
_SHORT_MARK = re.compile(r"(tr|dt|et)(?=05\b|\d\d-[a-z])|si-(tr|dt|et)\b")
MAY_BE_SHORT = r"(?i)(^|/)((tr|dt|et)\d\d|si.(tr|dt|et)).*/"  # a quick first test
_MAX_LENGTH = 64


def split_name(name: str) -> str:
    """The split of a part that the corpus calls `name`, as letters, digits and hyphens."""
    first, *rest = _words(name) or [""]
    if mark := _MARK.fullmatch(first):
        if _SPELLINGS[mark[1]] == "train":  # Kaldi recipes call their held-out part train_dev
            return "dev" if rest[:1] == ["dev"] else "train"
        first = _SPELLINGS[mark[1]] + (mark[2] or "")
    return "-".join([first, *rest]).encode()[:_MAX_LENGTH].decode(errors="ignore").rstrip("-")


def usual_part(name: str) -> str:
    """The name, if it starts with a usual word for a split."""
    return name if _MARK.fullmatch("".join(_words(name)[:1])) else ""


def plain_part(name: str) -> str:
    """The part, if the name says nothing else: test_clean and dev93 do not, but test_project and Val Smith do."""
    words = _telling(name)
    is_plain = words and _MARK.fullmatch(words[0]) and all(map(_qualifies, words[1:]))
    return _part(words) if is_plain else ""


@lru_cache(maxsize=2**16)  # every piece of a list may name the same folders
def part_in_folders(path: str) -> str:
    """The part that the nearest folder of a path names. A corpus's name may be joined to it, as in an4_test."""
    for folder in reversed(path.split("/")[:-1]):
        if part := plain_part(folder if " " in folder else _from_mark(folder)):
            return part
    return ""


def part_of_list(name: str) -> str:
    """The part that a list file's name states, as in an4_val.json. In a name with no spaces, any words may follow."""
    name = re.sub(r"(\.[A-Za-z]+)+$", "", name)
    return plain_part(name) if " " in name else _part(_telling(_from_mark(name)))


def part_of_plain_list(name: str) -> str:
    """As `part_of_list`, if the rest of the name says only that it is a list: not test_predictions.csv."""
    words = _words(_from_mark(re.sub(r"(\.[A-Za-z]+)+$", "", name) if " " not in name.partition(".")[0] else ""))
    return plain_part(" ".join(word for word in words if word not in _OF_A_LIST) or name.partition(".")[0])


def short_part(path: str) -> str:
    """The part that a path names as CHiME and REVERB do, in tr05_real or si_dt_05. Alone, tr is Turkish or a track."""
    for name in reversed(path.split("/")):
        if mark := _SHORT_MARK.match("-".join(_words(name.partition(".")[0]))):
            return _SHORT_SPELLINGS[mark[1] or mark[2]] + mark.string[mark.end() :]
    return ""


def _from_mark(name: str) -> str:
    """The name from its last word for a split, a bare one before a numbered: cv-valid-train, test_dev93."""
    words = _words(name)
    marks = [(not mark[2], place) for place, word in enumerate(words) if (mark := _MARK.fullmatch(word))]
    return "-".join(words[max(marks)[1] :]) if marks else ""


def _qualifies(word: str) -> bool:
    return bool(_QUALIFIER.fullmatch(word) or _MARK.fullmatch(word))


def _part(words: list[str]) -> str:
    return "-".join(word for word in words if not word.startswith("0"))  # a shard's number is no part of it


def _telling(name: str) -> list[str]:
    return [word for word in _words(name) if word not in _FILLER]


def _words(name: str) -> list[str]:
    name = re.sub(rf"([-_.]\d+(-of-\d+)?(?=\.tar))?{ARCHIVE_EXTENSION}$", "", name)  # dev-12.tar is a shard of dev
    name = re.sub(r"(?<=[a-z]{3})(?=[A-C]\b)", " ", name)  # testA
    name = re.sub(r"\b(held|hold) out\b", r"\1out", " ".join(regex.findall(r"[\p{L}\p{M}\p{N}]+", name.lower())))
    return re.sub(r"\b((tr|train) )?no ?dev\b", "train", name).split()  # ESPnet's tr_no_dev
