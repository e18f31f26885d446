"""Starts a child process on this machine or, with `train.image`, a Docker container."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections import deque

from etl_lib.errors import UsageError
from etl_lib.storage.key import without_key
from etl_lib.training.jobs.contract import Job
from etl_lib.training.jobs.launchers import tether
from etl_lib.training.jobs.launchers.status import LOG_LINES, Status

log = logging.getLogger(__name__)

_LONGEST_LINE = 4000


class LocalLauncher:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._stopped_because: str | None = None

    def run(self, job: Job) -> Status:
        """Run the job to its end, with its output in this process's log."""
        command = _in_docker(job) if job.settings.image else job.command(sys.executable)
        _check(job, command[0])
        if "://" not in job.output:
            os.makedirs(job.output, exist_ok=True)
        # A container's own variables, such as its PATH, must not reach the docker command.
        variables = {name: value for name, value in job.environment.items() if not _is_for_container(job, name)}
        hours = job.settings.timeout_hours
        timer = threading.Timer(hours * 3600, self.stop, [f"it ran past train.timeout_hours, which is {hours:g}"])
        timer.daemon = True
        last_lines: deque[str] = deque(maxlen=LOG_LINES)
        with subprocess.Popen(
            [sys.executable, "-I", tether.__file__, *command],
            env=os.environ | variables | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,  # out of reach of Ctrl-C, which closes its input instead
        ) as process:
            self._process = process
            timer.start()
            try:
                while process.stdout and (line := _without_secrets(job, process.stdout.readline(_LONGEST_LINE))):
                    last_lines.append(line)
                    log.info("%s", line.rstrip())
                code = process.wait()
            finally:
                timer.cancel()
        if code == 0 and not self._stopped_because:
            return Status(phase="succeeded")
        return Status(phase="failed", detail=self._stopped_because or _explain(code), log="".join(last_lines))

    def stop(self, because: str = "it was stopped") -> None:
        """End the job. Another thread or a signal handler may call this."""
        if self._process and self._process.stdin:
            self._stopped_because = because
            self._process.stdin.close()


def _explain(code: int) -> str:
    if code == 128 + signal.SIGKILL:
        return "it was killed, as happens when memory runs out"
    return f"its exit status was {code}"


def _without_secrets(job: Job, line: str) -> str:
    for name in job.settings.secrets:
        for secret_line in os.environ[name].splitlines():  # a key has many lines, and the log comes a line at a time
            line = line.replace(secret_line.strip(), "***") if secret_line.strip("{}[], \t") else line
    return without_key(line)


def _is_for_container(job: Job, name: str) -> bool:
    return bool(job.settings.image) and name in job.settings.env


def _check(job: Job, program: str) -> None:
    if unset := [name for name in job.settings.secrets if not os.environ.get(name)]:
        raise UsageError(f"train.secrets names {unset[0]}, but that variable is not set here. Set it, or remove it.")
    if not shutil.which(program):
        setting = "train.image" if job.settings.image else "train.command"
        raise UsageError(f"{setting} needs {program!r}, but there is no such program here, or it is not executable.")
    # The built-in job asks its backend, and Docker refuses by itself.
    if job.gpus and job.settings.command and not job.settings.image and (found := _count_gpus()) < job.gpus:
        raise UsageError(f"train.gpus is {job.gpus}, but nvidia-smi finds {found}. Check the driver, or lower it.")


def _count_gpus() -> int:
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True, check=False).stdout
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def _in_docker(job: Job) -> list[str]:
    program, *arguments = job.command()
    options = ["--rm", "--init", f"--name={job.name}", f"--entrypoint={program}"]
    options.append(f"--shm-size={job.settings.shared_memory_gb}g")
    for name in (*job.environment, *job.settings.secrets):  # given only a name, docker copies its own variable
        options.append(f"--env={name}={job.environment[name]}" if _is_for_container(job, name) else f"--env={name}")
    if job.gpus or (job.gpus is None and _count_gpus()):
        options.append(f"--gpus={job.gpus or 'all'}")
    if "://" not in job.dataset:
        options += [f"--volume={job.dataset}:{job.dataset}", f"--user={os.getuid()}:{os.getgid()}"]
    return ["docker", "run", *options, str(job.settings.image), *arguments]
