"""Code that takes long to generate, kept on disk between processes.

Whoever can write such a file can run code in this process. So one is read only if it and its folder belong to this
user or to root, and nobody else can write to either. Its checksum tells a damaged or outdated file, which is replaced.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

_PACKAGE = Path(__file__).absolute().parent
_CHECKSUM_BYTES = 16


def cached(name: str, inputs: bytes, generate: Callable[[], bytes]) -> bytes:
    """Return the code that was kept under this name for the same inputs, or else generate it, and try to keep it."""
    file_name = (
        xxhash.xxh3_128_hexdigest(os.fsencode(f"{_PACKAGE} {name}")) + ".code"
    )  # installations may share a folder
    for folder in _folders():
        with suppress(OSError):
            content = _read(folder, file_name)
            if content[:_CHECKSUM_BYTES] == _checksum(inputs, code := content[_CHECKSUM_BYTES:]):
                return code
    code = generate()
    for folder in _folders():
        with suppress(OSError):
            _write(folder, file_name, _checksum(inputs, code) + code)
            break
    return code


def _checksum(inputs: bytes, code: bytes) -> bytes:
    return xxhash.xxh3_128_digest(xxhash.xxh3_128_digest(inputs) + code)


def _folders() -> list[Path]:
    """Return the folder beside the bytecode, and those for an installation that is read-only."""
    homes = os.getenv("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return [_PACKAGE / "__pycache__", *(Path(home, "speech-etl") for home in homes if os.path.isabs(home))]


def _read(folder: Path, name: str) -> bytes:
    with _opened(folder) as inside, _opened(name, inside) as descriptor, open(descriptor, "rb", closefd=False) as file:
        return file.read()


def _write(folder: Path, name: str, content: bytes) -> None:
    folder.mkdir(0o755, parents=True, exist_ok=True)
    partial = f"{name}.{os.urandom(8).hex()}"
    with _opened(folder) as inside:
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=inside), "wb") as file:
                file.write(content)
            os.replace(partial, name, src_dir_fd=inside, dst_dir_fd=inside)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial, dir_fd=inside)


@contextmanager
def _opened(path: Path | str, folder: int | None = None) -> Iterator[int]:
    """Open a file or a folder that no other user can write to. The open one is judged, so it cannot be swapped."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        status = os.fstat(descriptor)
        if status.st_uid not in (0, os.geteuid()) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(path)
        yield descriptor
    finally:
        os.close(descriptor)
