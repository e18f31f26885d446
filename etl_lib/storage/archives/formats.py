"""The members of a zip or a tar. A name is only ever looked up: no file is written under it."""

import io
import logging
import posixpath
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, NamedTuple, Self

import xxhash

from etl_lib.errors import DataError
from etl_lib.storage.packed import FREE_BYTES, MAX_EXPANSION, too_far

log = logging.getLogger(__name__)

BLOCK = 2**20
IN_TAR = -1  # a member's `method`, beside zip's numbers

_MAX_HEADER = 16 * 2**20  # a tar states the length of a long name, and tarfile would read that much into memory
_ZIP_HEADER = struct.Struct("<4s22xHH")
_UNICODE_PATH = 0x7075
_NOT_IN_TEXT = re.compile(rb"[\x00-\x08\x0e-\x19]")
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")


class Member(NamedTuple):
    size: int
    stamp: int  # a checksum of its content, so that it is the same in a later download, whatever its date
    start: int  # of its bytes in the uncompressed tar, or of its header in the zip
    end: int
    method: int
    text_at: int  # where its copy lies among the archive's texts, or -1


class Texts:
    """This keeps copies of the members that are text, so that lists and transcripts can be read without the archive."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._binary: set[str] = set()  # extensions: one such member spares a zip the reading of all the others

    def wants(self, name: str) -> bool:
        return posixpath.splitext(name)[1] not in self._binary

    def offer(self, name: str, blocks: Iterator[bytes]) -> int:
        """Offer a member's content to be copied, and return its `text_at`."""
        first, extension = next(blocks, b""), posixpath.splitext(name)[1]
        if extension != ".gz" and not first.startswith(_UTF_16) and _NOT_IN_TEXT.search(first, 0, 4096):
            self._binary.update([extension] if extension and not posixpath.basename(name).startswith(".") else [])
            return -1
        place = self._file.tell()
        self._file.writelines(chain([first], blocks))
        return place


def damaged(uri: str, cause: object) -> DataError:
    return DataError(f"{uri}: the archive is damaged or cut short ({cause}). Download it again.")


def zip_members(file: BinaryIO, uri: str, size: int, texts: Texts) -> dict[str, Member]:
    members, links = {}, {}
    with _zip_faults(uri), zipfile.ZipFile(file) as archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        if sum(entry.file_size for entry in entries) > FREE_BYTES + MAX_EXPANSION * size:
            raise too_far(uri)
        for entry, end in zip(entries, [*(entry.header_offset for entry in entries[1:]), size], strict=False):
            if entry.is_dir() or not (name := _inside(uri, _zip_name(entry))):
                continue
            if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                cause = "has a password" if entry.flag_bits & 1 else "is compressed otherwise than with deflate"
                raise DataError(f"{uri}: its member {name!r:.200} {cause}. Unpack the archive, and give that folder.")
            member = Member(entry.file_size, entry.CRC, entry.header_offset, end, entry.compress_type, -1)
            if stat.S_ISLNK(entry.external_attr >> 16):
                links[name] = _beside(name, next(unzip(file, member, uri), b"").decode(errors="replace"))
            elif texts.wants(name):
                members[name] = member._replace(text_at=texts.offer(name, unzip(file, member, uri)))
            else:
                members[name] = member
    return _with_links(members, links)


def unzip(file: BinaryIO, member: Member, uri: str) -> Iterator[bytes]:
    """Yield a zip member's content, in blocks. Its checksum is checked as the last one is read."""
    entry = zipfile.ZipInfo(uri)
    with _zip_faults(uri):
        file.seek(member.start)
        magic, *lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        if magic != b"PK\3\4":
            raise zipfile.BadZipFile("a member has no header")
        entry.compress_size = member.end - file.seek(sum(lengths), io.SEEK_CUR)
        entry.compress_type, entry.file_size, entry.CRC = member.method, member.size, member.stamp
        with zipfile.ZipExtFile(file, "r", entry) as content:
            yield from iter(partial(content.read, BLOCK), b"")


@contextmanager
def _zip_faults(uri: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, struct.error, UnicodeError, NotImplementedError) as error:
        raise damaged(uri, error) from None


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """Return a member's name. Before Python 3.12, zipfile ignores the Unicode Path field."""
    stored, extra = entry.orig_filename.encode("utf-8" if entry.flag_bits & 0x800 else "cp437"), entry.extra
    # The field counts only while it has the checksum of the stored name, which another tool may have changed.
    name, prefix = stored, struct.pack("<BI", 1, zlib.crc32(stored))
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        if kind == _UNICODE_PATH and extra[4:].startswith(prefix):
            name = extra[4 + len(prefix) : 4 + length] or stored
        extra = extra[4 + length :]
    with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without the flag that says so
        return name.decode().replace("\\", "/")
    return entry.filename.replace("\\", "/")


def tar_members(blocks: Iterable[bytes], uri: str, texts: Texts) -> dict[str, Member]:
    """List the members of an uncompressed tar, in one pass over all of it."""
    members, links = {}, {}
    stream: Any = _Forward(blocks)
    try:
        # Zeros end a tar, but tars that were joined with `cat` go on after them.
        with tarfile.TarFile(fileobj=stream, tarinfo=_StrictEntry, ignore_zeros=True, encoding="utf-8") as archive:
            end = 0
            while entry := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                end = archive.offset
                if entry.isdir() or not (name := _inside(uri, entry.name)):
                    continue
                if entry.issparse():
                    raise DataError(f"{uri}: its member {name!r:.200} is sparse. Unpack it, and give that folder.")
                if entry.issym() or entry.islnk():
                    links[name] = _beside(name if entry.issym() else "", entry.linkname)
                elif entry.isreg():
                    checksum, start = xxhash.xxh3_64(), entry.offset_data
                    content = stream.blocks(entry.size, checksum.update)
                    text_at = texts.offer(name, content) if texts.wants(name) else -1
                    for _ in content:
                        pass
                    stamp = checksum.intdigest() >> 1
                    members[name] = Member(entry.size, stamp, start, start + entry.size, IN_TAR, text_at)
            if stream.tell() <= end:
                raise tarfile.ReadError("its end is missing")
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise damaged(uri, error) from None
    return _with_links(members, links)


class _StrictEntry(tarfile.TarInfo):
    """This refuses a damaged header, which tarfile would silently skip or take for the end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            entry = super().fromtarfile(archive)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error) if archive.offset else "it is neither a zip nor a tar") from None
        if entry.size < 0:
            raise tarfile.ReadError("a member's size is negative")
        return entry


class _Forward:
    """This reads blocks as a file that can only seek forwards."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks, self._block, self._place = iter(blocks), io.BytesIO(), 0

    def tell(self) -> int:
        return self._place

    def seek(self, place: int) -> None:
        for _ in self.blocks(place - self._place, len):
            pass

    def read(self, count: int) -> bytes:
        if not 0 <= count <= _MAX_HEADER:
            raise tarfile.ReadError(f"a header states {count:,} bytes")
        content = self._block.read(count)
        while len(content) < count and (block := next(self._blocks, b"")):
            self._block = io.BytesIO(block)
            content += self._block.read(count - len(content))
        self._place += len(content)
        return content

    def blocks(self, count: int, notice: Callable[[bytes], object]) -> Iterator[bytes]:
        while count > 0:
            if not (block := self.read(min(count, BLOCK))):
                raise tarfile.ReadError("it ends inside a member")
            count -= len(block)
            notice(block)
            yield block


def _inside(uri: str, name: str) -> str:
    """Return a member's path below its archive; empty if it is to be skipped."""
    if re.search("[\0\ud800-\udfff]", name):
        log.warning("Skipped %r in %s: its name is not UTF-8.", name, uri)
        return ""
    path = posixpath.normpath(name.lstrip("/"))  # as tar does with an absolute name
    if path.partition("/")[0] == "..":
        raise DataError(f"{uri}: the name of its member {name!r:.200} leads outside it. Pack it again without that.")
    return "" if path == "." else path


def _beside(name: str, target: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), target))


def _with_links(members: dict[str, Member], links: dict[str, str]) -> dict[str, Member]:
    """Resolve the links among the members.

    A link to another member is that member again. Any other is no file, like one that leads nowhere in a folder.
    """
    return members | {name: members[target] for name, target in links.items() if target in members}
