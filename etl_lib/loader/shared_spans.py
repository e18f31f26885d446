"""Lets the workers of one DataLoader fetch each span of records once between them.

They take the steps in turn, and a span has records for all of them. So the first to want a span fetches it into a
temporary file that they share, and the others read it there. The file is used as a ring, so it has a fixed size. It
has no name, so not even a killed program leaves speech behind: its maker hands it over by a socket, which has none in
the file system either. Records are checked when they are used, so a span that was overwritten only costs requests.
"""

import errno
import fcntl
import os
import socket
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate, pairwise

from etl_lib.loader.window import WINDOW_BYTES

LABEL_BYTES = 16  # stand before each span, and say which it is
_RING_BYTES = 2 * WINDOW_BYTES  # a worker that starts late is a window behind
_PAUSE_SECONDS, _PATIENCE_SECONDS = 0.002, 60
_TRIES = 100


class SharedSpans:
    def __init__(self, file: int) -> None:
        self._file = file

    def get(self, position: int, label: bytes, sizes: Sequence[int], fetch: Callable[[], list[bytes]]) -> list[bytes]:
        """Return the records of a span, which have these sizes. All workers give it the same position and label."""
        position %= _RING_BYTES
        with self._locked(position):
            if os.pread(self._file, LABEL_BYTES, position) != label:
                content = b"".join(records := fetch())
                with suppress(OSError):  # with a full disk, each worker fetches for itself
                    if os.pwrite(self._file, content, position + LABEL_BYTES) == sum(sizes):
                        os.pwrite(self._file, label, position)
                return records
        content = os.pread(self._file, sum(sizes), position + LABEL_BYTES)
        return [content[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]

    @contextmanager
    def _locked(self, position: int) -> Iterator[None]:
        """Wait for a worker that is fetching this span, but not for ever.

        It polls because a lock belongs to a process: the kernel would take threads that wait crosswise for a deadlock.
        """
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, position)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    time.sleep(_PAUSE_SECONDS)
                    continue
            break
        try:
            yield
        finally:
            with suppress(OSError):
                fcntl.lockf(self._file, fcntl.LOCK_UN, 1, position)


@cache
def shared_spans(name: str) -> SharedSpans | None:
    """Join the workers of this name. Return None if that cannot be done, as on any system but Linux."""
    address = f"\0speech-etl-{os.getuid()}-{name}"
    for _ in range(_TRIES if sys.platform == "linux" else 0):
        for way in (_receive, _offer):
            with suppress(OSError, ValueError):
                return SharedSpans(way(address))
        time.sleep(_PAUSE_SECONDS)  # another worker has the address, and is about to listen
    return None


def _receive(address: str) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        connection.connect(address)
        _check_user(connection)
        (file,) = socket.recv_fds(connection, 1, 1)[1]
        return file


def _offer(address: str) -> int:
    with tempfile.TemporaryFile() as file, socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        kept = os.dup(file.fileno())
        threading.Thread(target=_serve, args=(server.dup(), kept), daemon=True).start()
        return kept


def _serve(server: socket.socket, file: int) -> None:
    while True:
        with suppress(OSError), server.accept()[0] as connection:
            _check_user(connection)
            socket.send_fds(connection, [b"."], [file])


def _check_user(connection: socket.socket) -> None:
    """Such a socket has no permissions, so each end asks who the other is."""
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if user != os.getuid():
        raise PermissionError(user)
