"""The file and the channel that a command in `wav.scp` would give. No command is ever run."""

import posixpath
import re
import shlex
from typing import NamedTuple


class _Program(NamedTuple):
    """These are a program's options that change only a file's format.

    Any rate is right: the audio is resampled for the dataset anyway.
    """

    flags: str  # an expression for its options that take no value
    valued: str  # and for those that take one, with that value after a space or joined to it


_PROGRAMS = {
    "cat": _Program("", ""),
    "flac": _Program(r"-[cdsfF]+|--(decode|stdout|silent|totally-silent|force)", r"(-o|--output-name=) ?-"),
    "sph2pipe": _Program(r"-[pua]", r"-f ?(wav|rif|sph|aif|au)|-c ?[12]"),
    "sox": _Program(
        r"-[qDRLB]|-V\d?|--no-dither",
        r"(-t|--type) ?(?!raw|[su]\d|[ua]l)\.?\w+|(-[rb]|--rate|--bits) ?\d+k?|(-c|--channels) ?[12]|-e ?[\w-]+"
        r"|--endian \w+",
    ),
    "ffmpeg": _Program(
        r"-(y|nostdin|hide_banner|vn|nostats|bitexact)",
        r"-(ar|ab|b:a|threads|v|loglevel|sample_fmt) \w+|-ac [12]|-f (wav|flac)|-(acodec|c:a) (pcm_\w+|flac)"
        r"|-map_channel 0\.0\.\d+|-(af|filter:a) pan=(mono|1c)\|c0=c\d+",
    ),
}
_OUTPUTS = {"-", "pipe:", "pipe:1", "/dev/stdout"}
_CHANNELS = (
    (r"sph2pipe -c ?(\d)", 1),
    (r"sox remix (\d+)", 1),
    (r"ffmpeg .*(?:0\.0\.|=c)(\d+)", 0),
)  # and the first's number


def understand(command: str) -> tuple[str, str] | None:
    """Return the path that a command reads, and its channel's cell.

    Return None for an effect, a second command or anything else unknown.
    """
    command = command.removesuffix("|")
    if re.search(r"[|;&<>`()]", re.sub(r"""'[^']*'|"[^"`]*\"""", "", command)):
        return None
    try:
        first, *words = shlex.split(command) if re.search(r"""['"\\]""", command) else command.split()
    except ValueError:
        return None
    if not (program := _PROGRAMS.get(name := posixpath.basename(first))):
        return None
    files, options = list[str](), list[str]()
    while words:
        word, pair = words.pop(0), ""
        if words and (word.startswith("-") or word == "remix"):
            pair = f"{word} {words[0]}"
        if name == "ffmpeg" and word == "-i" and words:
            files.append(words.pop(0))
        elif pair and (re.fullmatch(program.valued, pair) or (name == "sox" and re.fullmatch(r"remix (\d+|-)", pair))):
            options.append(pair)
            del words[0]
        elif word.startswith("-") and word not in _OUTPUTS:
            if not re.fullmatch(f"{program.flags}|{program.valued}", word):
                return None
            options.append(word)
        elif word not in _OUTPUTS:
            files.append(word)
        if name == "sox" and not files and options and re.match(r"-[rbce]|--[rbce]", options[-1]):
            return None  # before its input, these override the file's header
    if len(files) != 1:
        return None
    found = ((re.fullmatch(pattern, f"{name} {value}"), first) for value in options for pattern, first in _CHANNELS)
    return files[0], next((str(int(match[1]) - first) for match, first in found if match), "")
