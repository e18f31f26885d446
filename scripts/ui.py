"""Start Airflow, with its UI, on the sample corpus. It listens on loopback only, and stops on Ctrl-C."""

import argparse
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from etl_lib.cli.demo import DAG_ID, prepare
from etl_lib.errors import SpeechEtlError, UsageError

HOST = "127.0.0.1"
AIRFLOW = [sys.executable, "-m", "airflow"]
MOST_DEATHS, DEATH_SECONDS = 3, 600  # a service that dies so often within this time would only die again


class Service:
    """One of Airflow's processes, which is started again if it dies."""

    def __init__(self, folder: Path, environment: dict[str, str], *arguments: str) -> None:
        self.name, self.log, self.environment = arguments[0], folder / f"{arguments[0]}.log", environment
        self.command = [*AIRFLOW, *arguments]
        self.deaths: list[float] = []
        self.log.write_text("")
        self.start()

    def start(self) -> None:
        self.log_start = self.log.stat().st_size
        with self.log.open("a") as log:
            # In a process group of its own, so that Ctrl-C reaches only this script, which stops them in order.
            self.process = subprocess.Popen(self.command, env=self.environment, stdout=log, stderr=log, process_group=0)

    def revive(self) -> None:
        if self.process.poll() is None:
            return
        self.stop()
        now, said = time.monotonic(), f"Airflow's {self.name} has stopped: {self.cause()}"
        self.deaths = [*(death for death in self.deaths if now - death < DEATH_SECONDS), now]
        if len(self.deaths) == MOST_DEATHS:
            raise SpeechEtlError(
                f"{said}\nThat makes {MOST_DEATHS} times, so the rest of Airflow is being stopped too."
            )
        print(f"{said}\nStarting it again. The rest of Airflow goes on.", file=sys.stderr)
        self.start()

    def cause(self) -> str:
        if (status := self.process.returncode) < 0:
            return f"it got the signal {signal.Signals(-status).name}. See {self.log}"
        written = self.log.read_bytes()[self.log_start :].decode(errors="replace")
        errors = re.findall(r"^[\w.]+(?:Error|Exception): .*", written, re.MULTILINE) if status else []
        return f"{errors[-1].rstrip('.') if errors else f'its exit status is {status}'}. See {self.log}"

    def stop(self) -> None:
        """Stop the process and all below it: a scheduler leaves its workers and their tasks behind."""
        if self.process.poll() is None:
            family = psutil.Process(self.process.pid).children(recursive=True)
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


def serve(folder: Path, port: int) -> None:
    if is_listening(port):
        raise UsageError(f"Port {port} is in use. Choose another, as in `make ui PORT=8081`.")
    url, passwords = f"http://{HOST}:{port}", folder / "airflow" / "passwords.json"
    environment = prepare(folder) | {
        "AIRFLOW__API__HOST": HOST,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
        "AIRFLOW__CORE__PARALLELISM": "3",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),  # Airflow makes one up on its first start
        "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "30",  # how soon a dead scheduler's tasks are tried again
        "AIRFLOW__WORKERS__EXECUTION_API_RETRIES": "8",  # two minutes, in which a dead API server can start again
    }
    print(f"Starting Airflow in {folder}", file=sys.stderr)
    with ExitStack() as stack:

        def start(*arguments: str) -> Service:
            stack.callback((service := Service(folder, environment, *arguments)).stop)
            return service

        if (migration := start("db", "migrate")).process.wait():
            raise SpeechEtlError(f"Airflow could not set up its database: {migration.cause()}")
        stack.close()
        passwords.touch(mode=0o600)
        # Not `airflow standalone`, whose log servers listen on every interface.
        services = [start("api-server"), start("dag-processor"), start("triggerer", "--skip-serve-logs")]
        while not is_listening(port):
            watch(services)
        services.append(start("scheduler", "--skip-serve-logs"))  # only now: a task cannot start without the API server
        password = json.loads(passwords.read_text())["admin"]
        print(f"Open {url}/dags/{DAG_ID} and log in as admin, with the password {password}", flush=True)
        print("Press Trigger there; the Dataset tab then shows the result. Ctrl-C stops Airflow.", flush=True)
        while True:
            watch(services)


def watch(services: list[Service]) -> None:
    time.sleep(0.5)
    for service in services:
        service.revive()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("speech-etl-demo"), help="the demo's folder")
    parser.add_argument("--port", type=int, default=8080)
    arguments = parser.parse_args()
    if not 0 < arguments.port < 2**16:
        parser.error("the port must be from 1 to 65535")
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            serve(arguments.folder.absolute(), arguments.port)
    except SpeechEtlError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)


if __name__ == "__main__":
    main()
