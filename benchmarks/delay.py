"""The GCS emulator, behind a loopback proxy that holds each HTTP request back for a while, and counts them."""

import asyncio
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import requests

from etl_lib.storage import open_store
from etl_lib.threads import ordered_map
from tests import servers


@dataclass
class Delay:
    url: str = ""
    seconds: float = 0
    requests: int = 0
    answered_bytes: int = 0


@contextmanager
def emulator() -> Iterator[Delay]:
    """With an empty bucket, gs://bench. This process reaches it directly; give a measured command the proxy's URL."""
    with servers.gcs() as url, _delaying(url) as delay:
        os.environ.update(servers.OFFLINE_GCS, STORAGE_EMULATOR_HOST=url)
        requests.post(f"{url}/storage/v1/b", json={"name": "bench"}, timeout=10).raise_for_status()
        yield delay


def upload(folder: Path, name: str) -> str:
    local, remote = open_store(folder), open_store(f"gs://bench/{name}")
    list(ordered_map(lambda path: remote.write(path, local.read(path)), local.paths(""), 8))
    return remote.root


@contextmanager
def _delaying(upstream: str) -> Iterator[Delay]:
    """The delay may be changed while it runs."""
    delay, loop = Delay(), asyncio.new_event_loop()
    host, _, port = upstream.removeprefix("http://").partition(":")

    async def serve(client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        server, to_server = await asyncio.open_connection(host, int(port), limit=2**20)
        answered = True  # the client sends one request at a time, so bytes after an answer start a new one

        async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            nonlocal answered
            with suppress(ConnectionError):
                while data := await reader.read(2**20):
                    starts, answered = answered and reader is client, reader is server
                    if starts:
                        delay.requests += 1
                        await asyncio.sleep(delay.seconds)
                    delay.answered_bytes += len(data) * (reader is server)
                    writer.write(data)
                    await writer.drain()
            writer.close()

        await asyncio.gather(copy(client, to_server), copy(server, to_client))

    listener = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", limit=2**20))
    delay.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield delay
    finally:
        loop.call_soon_threadsafe(listener.close)
