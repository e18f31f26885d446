"""Run a command for as long as standard input stays open, and then end it with all that it started.

The launcher holds the other end of that pipe, so the job stops even when the launcher is killed outright. Otherwise it
would go on writing beside the job that resumes it.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

_GRACE_SECONDS = 10


def main(command: list[str]) -> int:
    job = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)

    def send(number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, number)

    def stop_when_input_closes() -> None:
        os.read(0, 1)
        send(signal.SIGTERM)
        threading.Event().wait(_GRACE_SECONDS)
        send(signal.SIGKILL)

    threading.Thread(target=stop_when_input_closes, daemon=True).start()
    status = job.wait()
    send(signal.SIGKILL)
    return status if status >= 0 else 128 - status  # as a shell reports a signal


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
