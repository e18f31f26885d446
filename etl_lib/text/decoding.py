"""Decoding a user's text file. The encoding is stated by the user or by a byte order mark, and is never guessed."""

import codecs
import io
from collections.abc import Iterable, Iterator
from itertools import chain

# UTF-32's little-endian mark starts with UTF-16's, so it has to be tried first.
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


class Undecodable(ValueError):
    """The bytes are not text in the encoding. UTF-16 may pass as UTF-8 but for its NULs, so those are refused too."""

    def __init__(self, line: int, has_nul: bool = False) -> None:
        super().__init__(line, has_nul)
        self.line, self.has_nul = line, has_nul

    def describe(self, uri: str, encoding: str) -> str:
        return f"{uri} line {self.line}: not {encoding} text{' (it holds a NUL)' if self.has_nul else ''}."


def marked_encoding(content: bytes, default: str = "utf-8") -> str:
    """Return the encoding that a byte order mark states. PowerShell's > and Excel's "Unicode Text" write UTF-16."""
    return next((encoding for mark, encoding in _MARKS.items() if content.startswith(mark)), default)


def decode_blocks(blocks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """Yield each block's text, with "\\n" for every line ending and no byte order mark. Raises Undecodable."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    line = 1
    for block in chain(blocks, [b""]):
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            raise Undecodable(line + before.decode(encoding, "ignore").partition("\0")[0].count("\n")) from None
        if "\0" in text:
            raise Undecodable(line + text.count("\n", 0, text.index("\0")), has_nul=True)
        line += text.count("\n")
        yield text.replace("\ufeff", "")  # files joined with `cat` have a byte order mark in the middle too
