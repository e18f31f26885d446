"""Reading the members of archives.

A zip or a plain tar is read in place. A compressed tar cannot seek, so it is unpacked, still as one tar, into pieces
of a fixed size. A run keeps those among its scratch files, where each of its workers finds them.
"""

import io
import logging
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import BinaryIO

import pyarrow as pa
import xxhash

from etl_lib.errors import DataError
from etl_lib.storage import Store, open_store
from etl_lib.storage.archives import parquet
from etl_lib.storage.archives.contents import Contents, write_contents
from etl_lib.storage.archives.formats import BLOCK, IN_TAR, Member, Texts, tar_members, unzip, zip_members
from etl_lib.storage.packed import is_compressed, unpack
from etl_lib.storage.streamed import open_streamed
from etl_lib.threads import ordered_map

log = logging.getLogger(__name__)

ARCHIVE_EXTENSION = r"\.(?i:zip|tar|tar\.(?:gz|bz2|xz)|tgz|tbz2?|txz)"
PIECE_BYTES = 32 * 2**20
_MAX_AT_ONCE = 8  # archives; each holds a piece in memory
# A Parquet table is a file like any other, and an archive only to a path that leads into it.
IN_A_TABLE = r"\.(?i:parquet)/[^/]"
_ARCHIVE_IN_URI = re.compile(rf"{ARCHIVE_EXTENSION}(?=/|$)|\.(?i:parquet)(?=/[^/])")


def contents_path(archive: str) -> str:
    """Return where a dataset keeps an archive's table of contents."""
    return f"receipts/{xxhash.xxh3_128_hexdigest(archive.encode())}.archive"


@dataclass
class Archive:
    store: Store
    name: str
    size: int
    stamp: int
    contents: Contents | None = None
    texts_at: int | None = None  # in the file that holds the texts of all archives
    pieces: int = 0  # how many this process has unpacked
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def uri(self) -> str:
        return self.store.uri(self.name)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Stop the build if the archive has changed.

        A reject, as for a loose file, would stick to the same member of the next download.
        """
        try:
            yield
        except FileNotFoundError:
            raise DataError(f"{self.uri} has been changed or removed since it was listed. Build again.") from None

    def read(self, start: int, end: int) -> bytes:
        with self.unchanged():
            return self.store.read_listed(self.name, self.size, self.stamp, start, end)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.unchanged(), self.store.open_listed(self.name, self.size, self.stamp) as file:
            yield file


class Archives:
    """This holds the archives that one step or command meets. Threads may share it.

    | Given | Contents | Pieces |
    |---|---|---|
    | `dataset`, or nothing | are read from the dataset, or else from the archive | are made in TMPDIR when needed |
    | and `run` | the same | are those that the run has made |
    | and `before_writing` | are also kept in the dataset | are made among the run's scratch files |
    """

    def __init__(
        self, dataset: Store | None = None, run: str | None = None, before_writing: Callable[[], object] | None = None
    ) -> None:
        self._dataset, self._run, self._before_writing = dataset, run, before_writing
        self._work_prefix = f"work/{run or 'local'}"
        self._lock, self._unpacking = threading.RLock(), threading.Lock()
        self._folders: dict[str, dict[str, Archive]] = {}
        self._latest: tuple[Archive, Generator[bytes, None, None]] | None = None  # unpacking may go on from there
        self.listed: set[str] = set()  # the URIs of those whose files were asked for
        self.has_written = False  # to the dataset
        self._temporary = ExitStack()
        weakref.finalize(self, self._temporary.close)

    def find(self, uri: str) -> tuple[Archive, str] | None:
        """Return the archive that the URI leads to or into, and the path within it."""
        for match in _ARCHIVE_IN_URI.finditer(uri):
            folder, _, name = uri[: match.end()].rpartition("/")
            if not folder.endswith(":/") and (archive := self._archives_in(folder).get(name)):
                return archive, uri[match.end() + 1 :]
        return None

    def files(self, archives: list[Archive]) -> Iterator[pa.Table]:
        """Yield the path, size and stamp of each one's members."""
        self.listed.update(archive.uri for archive in archives)
        threads = min(_MAX_AT_ONCE, max((archive.store.parallel_requests for archive in archives), default=1))
        for contents in ordered_map(partial(self._contents, with_texts=True), archives, threads):
            yield contents.table.select(["path", "size", "stamp"])

    def member(self, archive: Archive, path: str) -> Member | None:
        return (archive.contents or self._contents(archive, with_texts=False)).get(path)

    def is_near(self, uri: str) -> bool:
        """Tell whether a file can be opened without unpacking much of what lies before it."""
        if not (found := self.find(uri)) or not (member := self.member(*found)):
            return True
        return _is_in_place(found[0]) or member.start < PIECE_BYTES

    def unpack(self, uris: Iterable[str]) -> None:
        """Make the pieces that hold these files."""
        ends: dict[str, tuple[Archive, int]] = {}
        for archive, path in filter(None, map(self.find, uris)):
            if (member := self.member(archive, path)) and not _is_in_place(archive):
                ends[archive.uri] = archive, max(member.end, ends.get(archive.uri, (archive, 0))[1])
        for archive, end in ends.values():
            self._unpack_to(archive, end)

    def open(self, archive: Archive, member: Member, whole: bool) -> BinaryIO:
        """Open a member. With `whole`, all of it is fetched at once."""
        read: Callable[[int, int], bytes]
        start, end = member.start, member.end
        if is_copied := member.text_at >= 0 and archive.texts_at is not None:
            start = member.text_at + (archive.texts_at or 0)
            read, end = self._read_texts, start + member.size
        else:
            read = archive.read if _is_in_place(archive) else partial(self._read_pieces, archive)
        if whole:
            stored: BinaryIO = io.BytesIO(read(start, end))
        else:
            stored = open_streamed(lambda first, last: read(start + first, start + last), end - start)
        if is_copied or member.method == IN_TAR:
            return stored
        with ExitStack() as on_failure, stored:
            file: BinaryIO = io.BytesIO() if whole else on_failure.enter_context(tempfile.TemporaryFile())
            file.writelines(unzip(stored, member._replace(start=0, end=end - start), archive.uri))
            file.seek(0)
            on_failure.pop_all()
        return file

    def _archives_in(self, folder: str) -> dict[str, Archive]:
        with self._lock:
            if folder not in self._folders:
                store = open_store(f"{folder}/")
                files = zip(*store.files(recursive=False).to_pydict().values(), strict=True)
                self._folders[folder] = {
                    file[0]: Archive(store, *file) for file in files if _ARCHIVE_IN_URI.search(f"{file[0]}/a")
                }
            return self._folders[folder]

    def _contents(self, archive: Archive, with_texts: bool) -> Contents:
        with archive.lock:
            if archive.contents is None or (with_texts and archive.texts_at is None):
                archive.contents = self._kept(archive, with_texts) or self._scanned(archive)
            return archive.contents

    def _kept(self, archive: Archive, with_texts: bool) -> Contents | None:
        for path in (contents_path(archive.uri), self._own_contents_path(archive.uri)):
            if self._dataset and self._dataset.size(path) is not None:
                with self._dataset.open(path) as file, self._dataset.faults("read", path):
                    return self._load(archive, file, with_texts)
        return None

    def leave_no_contents(self, uris: Iterable[str]) -> None:
        """Move these archives' contents among the run's scratch files: they hold words that the dataset must not."""
        for uri in uris:
            if self._dataset and self._before_writing and self._dataset.size(path := contents_path(uri)) is not None:
                self._begin_writing()
                with self._dataset.open(path) as file:
                    self._dataset.write_stream(self._own_contents_path(uri), iter(partial(file.read, BLOCK), b""))
                self._dataset.delete(path)

    def _own_contents_path(self, uri: str) -> str:
        name = xxhash.xxh3_128_hexdigest(uri.encode())
        return f"{self._work_prefix}-{name[:8]}-{name[8:]}.archive"

    def _load(self, archive: Archive, file: BinaryIO, with_texts: bool) -> Contents | None:
        if not with_texts:
            return Contents.read(file, archive.size, archive.stamp, None)
        with self._lock:
            place = self._texts.tell()
            contents = Contents.read(file, archive.size, archive.stamp, self._texts.write)
            self._texts.flush()
        archive.texts_at = place if contents else None
        return contents

    def _scanned(self, archive: Archive) -> Contents:
        if self._run and not self._before_writing:
            raise DataError(f"{archive.uri} is not as this run listed it. Build again.")
        log.info("Reading %s", archive.uri)
        with tempfile.TemporaryFile() as kept:
            with archive.open() as file:
                first = file.read(512)
                is_packed = is_compressed(first) or first.startswith(parquet.MAGIC)
                in_place = not is_packed and archive.store.packed_size(archive.name) is None
                if first.startswith((b"PK\3\4", b"PK\5\6")):
                    members = zip_members(file, archive.uri, archive.size, Texts(kept))
                else:
                    blocks = _uncompressed(file, archive.uri)
                    # The one pass that lists a compressed tar unpacks it too, if a run will decode from it.
                    blocks = self._as_pieces(archive, blocks) if self._run and not in_place else blocks
                    members = tar_members(blocks, archive.uri, Texts(kept))
            write_contents(kept, members, archive.size, archive.stamp, in_place)
            if self._dataset and self._before_writing:
                self._begin_writing()
                kept.seek(0)
                self._dataset.write_stream(contents_path(archive.uri), iter(partial(kept.read, BLOCK), b""))
            contents = self._load(archive, kept, with_texts=True)
        assert contents, "they have just been written"
        return contents

    def _begin_writing(self) -> None:
        with self._lock:
            if self._before_writing and not self.has_written:
                self._before_writing()
                self.has_written = True

    @cached_property
    def _texts(self) -> BinaryIO:
        return self._temporary.enter_context(tempfile.TemporaryFile())

    def _read_texts(self, start: int, end: int) -> bytes:
        return os.pread(self._texts.fileno(), end - start, start)

    @cached_property
    def _scratch(self) -> Store:
        if self._run and self._dataset:
            return self._dataset
        return open_store(self._temporary.enter_context(tempfile.TemporaryDirectory(prefix="speech-etl-")))

    def _piece_path(self, archive: Archive, number: int) -> str:
        name = xxhash.xxh3_128_hexdigest(f"{archive.uri} {archive.size} {archive.stamp}".encode())
        return f"{self._work_prefix}-{name[:8]}-{name[8:]}-{number}.tar"

    def _as_pieces(self, archive: Archive, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield the same bytes in pieces, each after it has been written."""
        number, piece = 0, bytearray()
        while (block := next(blocks, b"")) or piece:
            piece += block
            while len(piece) >= PIECE_BYTES or (piece and not block):
                content = bytes(piece[:PIECE_BYTES])
                del piece[:PIECE_BYTES]
                if number >= archive.pieces:
                    self._begin_writing()
                    self._scratch.write(self._piece_path(archive, number), content)
                    archive.pieces = number + 1
                number += 1
                yield content

    def _unpack_to(self, archive: Archive, end: int) -> None:
        def pieces() -> Generator[bytes, None, None]:
            log.info("Unpacking %s", archive.uri)
            with archive.open() as file:
                yield from self._as_pieces(archive, _uncompressed(file, archive.uri))

        with self._unpacking:
            while archive.pieces * PIECE_BYTES < end:
                if not self._latest or self._latest[0] is not archive:
                    self._latest = archive, pieces()
                if next(self._latest[1], None) is None:
                    raise DataError(f"{archive.uri} is not as it was listed. Build again.")

    def _read_pieces(self, archive: Archive, start: int, end: int) -> bytes:
        if self._before_writing or not self._run:
            self._unpack_to(archive, end)
        try:
            return b"".join(
                self._scratch.read(self._piece_path(archive, at // PIECE_BYTES), max(start - at, 0), end - at)
                for at in range(start - start % PIECE_BYTES, end, PIECE_BYTES)
            )
        except FileNotFoundError:
            raise DataError(f"{archive.uri} is not unpacked: its run has ended or expired. Build again.") from None


def _is_in_place(archive: Archive) -> bool:
    return bool(archive.contents and archive.contents.in_place)


def _uncompressed(file: BinaryIO, uri: str) -> Iterator[bytes]:
    file.seek(0)
    first = file.read(512)
    file.seek(0)
    if first.startswith(parquet.MAGIC):
        return parquet.as_tar(file, uri)
    return unpack(file, uri) if is_compressed(first) else iter(partial(file.read, BLOCK), b"")
