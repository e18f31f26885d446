"""Tells for certain that the process which wrote a lease has ended. Only Linux's /proc allows that."""

import hashlib
import os
import socket
from pathlib import Path

from pydantic import BaseModel


class Process(BaseModel, frozen=True):
    host: str  # a hash of all that two processes must share to see each other: machine, boot, container and user
    pid: int
    started: int  # in clock ticks since the boot. It tells this process from a later one with the same id

    @property
    def has_ended(self) -> bool:
        """Tell whether it is known to be gone. Of a process on another host nothing is known."""
        own = this_process()
        try:
            return own is not None and own.host == self.host and _start_of(self.pid) != self.started
        except OSError:
            return False


def this_process() -> Process | None:
    """Return the calling process, or None on a system that has no /proc."""
    try:
        boot, container = Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")
        started = _start_of(pid := int(os.readlink("/proc/self")))
    except OSError:
        return None
    host = hashlib.sha256(repr((socket.gethostname(), boot, container, os.geteuid())).encode()).hexdigest()[:32]
    return None if started is None else Process(host=host, pid=pid, started=started)


def _start_of(pid: int) -> int | None:
    """Return when the process began, or None if there is none.

    One that only waits for its parent to collect it has ended.
    """
    try:
        status = Path(f"/proc/{pid}/stat").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return None
    fields = status.rpartition(b")")[2].split()  # proc_pid_stat(5) numbers these from 3
    return None if fields[0] in (b"Z", b"X") else int(fields[19])
