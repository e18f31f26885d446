"""A corpus's own splits, from what it calls its subsets. A name is judged alone, never by the names beside it."""

import re
from functools import lru_cache

import regex

from etl_lib.sources.listed import MAX_NAME
from etl_lib.storage.archives import ARCHIVE_EXTENSION
from etl_lib.unicode_forms import normalized

_SPELLINGS = {
    **dict.fromkeys(("train", "training", "trainset", "trn"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "devset", "val", "valid", "validation", "valset"), "dev"),
    **dict.fromkeys(("test", "testing", "testset", "tst"), "test"),
    **dict.fromkeys(("eval", "evaluation", "evalset"), "eval"),
    **dict.fromkeys(("heldout", "holdout"), "heldout"),
}
# A quick first test, which also lets full-width letters through.
MAY_NAME_A_SUBSET = f"(?i:{'|'.join(sorted(_SPELLINGS, key=len, reverse=True))}|held|hold|[Ａ-ｚ]{{3}})"
OF_ALL_SPLITS = re.compile(r"(?i)(?<![a-z])(split|partition|fold|subset)s?(?![a-z])[^/]*$")  # a file's name
_MARK = re.compile(rf"({'|'.join(_SPELLINGS)})(\d+h?)?")  # as in dev and dev93
_HELD_OUT = "|".join(["cv", *(word for word, split in _SPELLINGS.items() if split != "train")])
_HELD_BACK = re.compile(r"(cv|cvset|crossval|xval|dt|validate|tune|tuning|unseen)\d*")  # only after `train`
_WITHOUT = re.compile(rf"\b(no|non|not|wo|w o|without|minus|excl|excluding) ?(({_HELD_OUT})\d*( and | |$))+")
_QUALIFIER = re.compile(
    r"clean|other|(un)?seen|common|small|medium|large|full|wavs?|audio|clips|[abc]|(cv|tr)\d+|v?\d+[hk]?"
)
_FILLER = {"manifest", "metadata", "set", "split", "data", "cuts", "supervisions", "files", "list", "of"}
_OF_A_LIST = {"filelist", "lists", "file", "id", "ids", "utt", "utts", "uttlist", "speakers", "spk", "fileids", "names"}
_SHORT_SPELLINGS = {"tr": "train", "dt": "dev", "et": "eval"}
_SHORT_MARK = re.compile(r"(tr|dt|et)(?=05\b|\d\d-[a-z])|si-(tr|dt|et)\b")
MAY_BE_SHORT = r"(?i)(^|/)((tr|dt|et)\d\d|si.(tr|dt|et)).*/"  # a quick first test
_MAX_LENGTH = 64


def split_name(name: str) -> str:
    """Return the split of a subset that the corpus calls `name`, as letters, digits and hyphens."""
    first, *rest = _words(name) or [""]
    if mark := _MARK.fullmatch(first):
        if _SPELLINGS[mark[1]] == "train":
            return _held_out_of_train(rest) or "train"
        first = _SPELLINGS[mark[1]] + (mark[2] or "")
    return "-".join([first, *rest]).encode()[:_MAX_LENGTH].decode(errors="ignore").rstrip("-")


def _held_out_of_train(words: list[str]) -> str:
    """Return the held-out split in a name that recipes take from the list it was cut from: train_dev, train_100h_valid,
    train_cv10.
    """
    for word in reversed(words):
        if (mark := _MARK.fullmatch(word)) and _SPELLINGS[mark[1]] != "train":
            return _SPELLINGS[mark[1]] + (mark[2] or "")
    return "dev" if words and _HELD_BACK.fullmatch(words[-1]) else ""


def starts_with_train(name: str) -> bool:
    """Tell whether the name, less a corpus's name before it, is like train_dev and an4_train_sp."""
    marks = (_SPELLINGS[mark[1]] for word in _words(name) if (mark := _MARK.fullmatch(word)))
    return next(marks, "") == "train"


def is_a_remainder(name: str) -> bool:
    """Tell whether the name says that something was held out of it, as train_nodev and train_tr90 do."""
    return bool(_WITHOUT.search(spaced := _spaced(name)) or re.search(r"\btrain .*\btr ?\d*\b", spaced))


def is_run_together(name: str) -> bool:
    """Tell whether it is like traindev, which most often joins two splits, and so names none."""
    return any(re.fullmatch(rf"train({_HELD_OUT})\d*", word) for word in _words(name))


def may_be_common_voice(name: str) -> bool:
    """Tell whether the name is held out only if its `cv` means cross-validation."""
    return _words(name)[-1:] == ["cv"]


def usual_subset(name: str) -> str:
    """Return the name, if it starts with a usual word for a split."""
    return name if _MARK.fullmatch("".join(_words(name)[:1])) else ""


def plain_subset(name: str) -> str:
    """Return the subset, if the name says nothing else.

    test_clean and dev93 count, but not test_project or Val Smith.
    """
    words = _telling(name)
    is_plain = words and _MARK.fullmatch(words[0]) and all(map(_qualifies, words[1:]))
    return _subset(words) if is_plain else ""


@lru_cache(maxsize=2**16)  # every piece of a list may name the same folders
def subset_in_folders(path: str) -> str:
    """Return the subset that the nearest folder of a path names.

    A corpus's name may be joined to it, as in an4_test.
    """
    for folder in reversed(path.split("/")[:-1]):
        if subset := plain_subset(folder if " " in folder else _from_mark(folder)):
            return subset
    return ""


def subset_of_list(name: str) -> str:
    """Return the subset that a list file's name states, as in an4_val.json.

    In a name with no spaces, any words may follow.
    """
    name = re.sub(r"(\.[A-Za-z]+)+$", "", name)
    return plain_subset(name) if " " in name else _subset(_telling(_from_mark(name)))


def subset_of_plain_list(name: str) -> str:
    """Do as `subset_of_list` does, if the rest of the name says only that it is a list: not test_predictions.csv."""
    words = _words(_from_mark(re.sub(r"(\.[A-Za-z]+)+$", "", name) if " " not in name.partition(".")[0] else ""))
    words = [word for word in words if word not in _OF_A_LIST]
    is_cut_out = words[:1] == ["train"] and (words[-1] == "tr" or _HELD_BACK.fullmatch(words[-1]))
    if is_cut_out and plain_subset(" ".join(words[:-1])):
        return "-".join(words)
    return plain_subset(" ".join(words) or name.partition(".")[0])


def short_subset(path: str) -> str:
    """Return the subset that a path names as CHiME and REVERB do, in tr05_real or si_dt_05.

    Alone, tr is Turkish or a track.
    """
    for name in reversed(path.split("/")):
        if mark := _SHORT_MARK.match("-".join(_words(name.partition(".")[0]))):
            return _SHORT_SPELLINGS[mark[1] or mark[2]] + mark.string[mark.end() :]
    return ""


def _from_mark(name: str) -> str:
    """Cut the name before its last word for a split, and prefer a word with no number: cv-valid-train gives train, and
    test_dev93 stays whole.
    """
    words = _words(name)
    marks = [(not mark[2], place) for place, word in enumerate(words) if (mark := _MARK.fullmatch(word))]
    return "-".join(words[max(marks)[1] :]) if marks else ""


def _qualifies(word: str) -> bool:
    return bool(_QUALIFIER.fullmatch(word) or _MARK.fullmatch(word))


def _subset(words: list[str]) -> str:
    return "-".join(word for word in words if not word.startswith("0"))  # a shard's number is no part of it


def _telling(name: str) -> list[str]:
    return [word for word in _words(name) if word not in _FILLER]


def _words(name: str) -> list[str]:
    """Split a name into words, less those for what it lacks: train_no_dev is train."""
    spaced = _spaced(name)
    if lacking := _WITHOUT.search(spaced):
        before = re.sub(r"\btr $", "train ", spaced[: lacking.start()])  # ESPnet's tr_no_dev
        spaced = f"{before} {'' if re.search(MAY_NAME_A_SUBSET, before) else 'train'} {spaced[lacking.end() :]}"
    return spaced.split()


def _spaced(name: str) -> str:
    name = normalized("NFKC", name[:MAX_NAME])  # full-width letters are the usual ones
    name = re.sub(rf"([-_.]\d+(-of-\d+)?(?=\.tar))?{ARCHIVE_EXTENSION}$", "", name)  # dev-12.tar is a shard of dev
    name = re.sub(r"(?<=[a-z]{3})(?=[A-C]\b)", " ", name)  # testA
    return re.sub(r"\b(held|hold) out\b", r"\1out", " ".join(regex.findall(r"[\p{L}\p{M}\p{N}]+", name.lower())))
