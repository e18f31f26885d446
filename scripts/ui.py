"""Start Airflow, with its UI, on the sample corpus. It listens on loopback only, and stops on Ctrl-C."""

import argparse
import json
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from etl_lib.cli.demo import DAG_ID, prepare
from etl_lib.errors import SpeechEtlError, UsageError

HOST = "127.0.0.1"
AIRFLOW = [sys.executable, "-m", "airflow"]
# Not `airflow standalone`, whose log servers listen on every interface.
SERVICES = (["api-server"], ["dag-processor"], ["scheduler", "--skip-serve-logs"], ["triggerer", "--skip-serve-logs"])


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
    }
    print(f"Starting Airflow in {folder}", file=sys.stderr)
    with running(folder, environment, ["db", "migrate"]) as migration:
        if migration.wait():
            raise SpeechEtlError(f"Airflow could not set up its database. See {folder / 'db.log'}")
    passwords.touch(mode=0o600)
    with ExitStack() as stack:
        services = {service[0]: stack.enter_context(running(folder, environment, service)) for service in SERVICES}
        while not is_listening(port):
            watch(folder, services)
        password = json.loads(passwords.read_text())["admin"]
        print(f"Open {url}/dags/{DAG_ID} and log in as admin, with the password {password}", flush=True)
        print("Press Trigger there; the Dataset tab then shows the result. Ctrl-C stops Airflow.", flush=True)
        while True:
            watch(folder, services)


@contextmanager
def running(folder: Path, environment: dict[str, str], arguments: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    with (folder / f"{arguments[0]}.log").open("w") as log:
        # In a process group of its own, so that Ctrl-C reaches only this script, which stops them in order.
        process = subprocess.Popen([*AIRFLOW, *arguments], env=environment, stdout=log, stderr=log, process_group=0)
    try:
        yield process
    finally:
        stop(process)


def stop(process: subprocess.Popen[bytes]) -> None:
    """Stop the process and all below it: a scheduler that is told to stop leaves its running tasks behind."""
    if process.poll() is None:
        service = psutil.Process(process.pid)
        family = [service, *service.children(recursive=True)]
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def watch(folder: Path, services: dict[str, subprocess.Popen[bytes]]) -> None:
    time.sleep(0.5)
    for name, process in services.items():
        if process.poll() is not None:
            raise SpeechEtlError(f"Airflow's {name} has stopped. See {folder / name}.log")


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
