"""Text files as numbered lines, in bounded memory."""

import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, islice

from etl_lib.errors import DataError
from etl_lib.sources.tabular import headers, spreadsheets
from etl_lib.sources.tabular.csv_rows import HEAD_LINES
from etl_lib.sources.tree import Tree
from etl_lib.storage.packed import GZIP_MAGIC, unpack
from etl_lib.text.decoding import Undecodable, decode_blocks, marked_encoding

MAX_LINE = 4_000_000  # characters; a Lhotse cut with word alignments takes some tens of thousands
_BLOCK = 2**20
_HEAD_BYTES = 2**16
SURE_CANDIDATES = 64  # so many files are looked into before none is taken to fit
SAVE_AS_UTF8 = "Save the file as UTF-8, or set source.encoding to its encoding, such as cp1252 or utf-16."

Line = tuple[int, str]


class NotText(DataError):
    """The file is not in `source.encoding`."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} {SAVE_AS_UTF8}")
        self.problem = problem


def lines(tree: Tree, path: str) -> Iterator[Line]:
    """Return each line's number and text, without its ending. Blank lines are among them."""
    return split_lines(blocks(tree, path))


def split_lines(numbered_blocks: Iterable[Line]) -> Iterator[Line]:
    return chain.from_iterable(enumerate(text.split("\n"), number) for number, text in numbered_blocks)


def blocks(tree: Tree, path: str) -> Iterator[Line]:
    """About a megabyte of whole lines at a time, without the last line ending, and the number of the first."""
    number, rest = 1, ""
    with closing(chunks(tree, path)) as decoded:
        for block in decoded:
            whole, ending, rest = (rest + block).rpartition("\n")
            if len(rest) > MAX_LINE or (len(whole) > MAX_LINE and "\n" not in whole[: MAX_LINE + 1]):
                raise DataError(
                    f"{tree.store.uri(path)} line {number}: a line may hold at most {MAX_LINE:,} characters. "
                    "Write one utterance on each line."
                )
            if ending:
                yield number, whole
                number += whole.count("\n") + 1
    if rest:
        yield number, rest


def chunks(tree: Tree, path: str) -> Generator[str, None, None]:
    """Yield the file's text, about a megabyte at a time, with "\\n" for every line ending."""
    if is_spreadsheet(path):
        text = _spreadsheet(tree, path)
        yield from (text[start : start + _BLOCK] for start in range(0, len(text), _BLOCK))
        return
    with _open(tree, path) as contents:
        yield from _decoded(contents, tree, path)


def is_spreadsheet(path: str) -> bool:
    return re.search(spreadsheets.SPREADSHEET_NAME, path) is not None


def _spreadsheet(tree: Tree, path: str) -> str:
    if path not in tree.spreadsheets:
        content = first_bytes(tree, path, spreadsheets.MAX_BYTES + 1)
        is_header = partial(headers.is_header, settings=tree.settings)
        tree.spreadsheets[path] = spreadsheets.as_text(tree.store.uri(path), content, is_header)
    return tree.spreadsheets[path]


def whole_content(tree: Tree, path: str, most: int) -> bytes:
    """Return the file's text as UTF-8, or enough to show that it is over `most` bytes. A spreadsheet stays one."""
    if is_spreadsheet(path):
        return first_bytes(tree, path, most + 1)
    content = bytearray()
    with closing(chunks(tree, path)) as decoded:
        while len(content) <= most and (chunk := next(decoded, None)) is not None:
            content += chunk.encode()
    return bytes(content)


def small_text(tree: Tree, path: str, max_bytes: int) -> str | None:
    """Return a small file's text, in one request, with "\\n" for every line ending.

    Return None if it is over `max_bytes`.
    """
    content = first_bytes(tree, path, max_bytes + 1)
    return None if len(content) > max_bytes else "".join(_decoded([content], tree, path))


def head(tree: Tree, path: str) -> list[str]:
    """Return the first lines that are not blank, for telling layouts apart.

    The last may be cut. Nothing is refused, but a spreadsheet that cannot be read.
    """
    if is_spreadsheet(path):
        return list(islice(filter(None, _spreadsheet(tree, path).lstrip("\n")[:_HEAD_BYTES].split("\n")), HEAD_LINES))
    if path not in tree.heads:
        content = first_bytes(tree, path, _HEAD_BYTES)
        if _is_gzip(path, content):
            try:
                content = zlib.decompressobj(31).decompress(content, _HEAD_BYTES)
            except zlib.error:
                content = b""
        # A list in another encoding must still be recognised, so that reading it stops the build with the cause.
        text = content.decode(marked_encoding(content, tree.settings.encoding), "replace").lstrip("\ufeff")
        tree.heads[path] = list(islice(filter(str.strip, text.replace("\r", "\n").split("\n")), HEAD_LINES))
    return tree.heads[path]


def files_that_fit(tree: Tree, paths: Iterable[str], fits: Callable[[str], bool]) -> list[str]:
    """Return the paths that fit.

    If none of those nearest the root does, the rest are not read: there may be one for each utterance.
    """
    nearest = sorted(paths, key=lambda path: (path.count("/"), path))
    found: list[str] = []
    for group in (nearest[:SURE_CANDIDATES], nearest[SURE_CANDIDATES:]):
        found += [path for path, fit in zip(group, tree.map(fits, group), strict=True) if fit]
        if not found:
            break
    return sorted(found)


def first_bytes(tree: Tree, path: str, max_bytes: int) -> bytes:
    with tree.store.faults("read", path):
        return tree.store.read(path, 0, max_bytes)


@contextmanager
def _open(tree: Tree, path: str) -> Iterator[Iterator[bytes]]:
    store = tree.store
    with store.faults("read", path), store.open(path) as file:
        start = file.read(len(GZIP_MAGIC))
        file.seek(0)
        if _is_gzip(path, start):
            yield unpack(file, store.uri(path), store.packed_size(path))
        else:
            yield iter(partial(file.read, _BLOCK), b"")


def _is_gzip(path: str, start: bytes) -> bool:
    """Tell whether the file is gzipped.

    The name alone does not tell: storage unpacks a `.gz` file that is marked with `Content-Encoding: gzip`.
    """
    return path.lower().endswith(".gz") and start.startswith(GZIP_MAGIC)


def _decoded(contents: Iterable[bytes], tree: Tree, path: str) -> Iterator[str]:
    try:
        yield from decode_blocks(contents, tree.settings.encoding)
    except Undecodable as fault:
        raise NotText(fault.describe(tree.store.uri(path), tree.settings.encoding.upper())) from None
