"""Google Cloud Storage, through gcsfs, which retries a timeout, a 429 or a 5xx six times with growing pauses."""

import asyncio
import io
import json
import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, BinaryIO

import fsspec.asyn

from etl_lib.errors import UsageError
from etl_lib.storage.gcs_object import GcsObject
from etl_lib.storage.key import KEY_VARIABLE
from etl_lib.storage.remote import RemoteStore, silence_limit
from etl_lib.storage.store import Entry

_PAGE = 5000
_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"

# gcsfs logs a traceback for each error that it then raises, such as a read-only bucket's refusal of a loader's lease.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)


@cache
def _connect(process: int, emulator: str | None, timeout: float, key: str | None) -> Any:
    if emulator:  # no credentials are needed, so nothing should look for the cloud's metadata server
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
        os.environ.setdefault("NO_GCE_CHECK", "true")
    import aiohttp
    from gcsfs.core import GCSFileSystem

    return GCSFileSystem(
        token=_credentials(key) if key else "anon" if emulator else None,
        use_listings_cache=False,  # it returns stale sizes, and so short reads
        skip_instance_cache=True,
        # aiohttp would unpack gzip without a limit, and take a part of it for the whole. `GcsObject` does it instead.
        session_kwargs={"auto_decompress": False, "headers": {"Accept-Encoding": "identity"}},
        # A limit on silence, not on the whole request: a large shard on a slow link must not time out.
        requests_timeout=aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout),
    )


def _credentials(key: str) -> Any:
    from google.oauth2.service_account import Credentials

    try:
        return Credentials.from_service_account_info(json.loads(key), scopes=[_SCOPE])
    except (ValueError, AttributeError):  # their messages may quote the key
        raise UsageError(f"The key in dag.connection or {KEY_VARIABLE} is not a service account's JSON key.") from None


class GcsStore(RemoteStore):
    @property
    def fs(self) -> Any:
        key = self.key or os.environ.get(KEY_VARIABLE)
        return _connect(os.getpid(), os.environ.get("STORAGE_EMULATOR_HOST"), silence_limit(), key)

    def packed_size(self, path: str) -> int | None:
        with self.faults("read", path, FileNotFoundError):
            return self._object(path).packed_size()

    def read_listed(self, path: str, size: int, stamp: int, start: int, end: int) -> bytes:
        with self.faults("read", path, FileNotFoundError):
            return self._object(path, str(stamp)).read(start, end)

    def read_unchecked(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        # All on gcsfs's event loop. To hand each request over from a thread costs more CPU than the request does.
        fs, waiting, answers = self.fs, iter(enumerate(ranges)), [b""] * len(ranges)
        urls = {path: fs.url(self.uri(path)) for path in {path for path, _, _ in ranges}}

        async def read_in_turn() -> None:
            for place, (path, start, end) in waiting:
                headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "gzip"}
                try:
                    _, answers[place] = await fs._call("GET", urls[path], headers=headers)
                except Exception as error:
                    if not isinstance(error, FileNotFoundError) and getattr(error, "code", None) != 416:
                        deque(waiting, 0)  # so that the others stop
                        with self.faults("read", path):
                            raise

        async def read_all() -> None:
            await asyncio.gather(*(read_in_turn() for _ in ranges[: self.parallel_requests]))

        fsspec.asyn.sync(fs.loop, read_all)
        return answers

    def _object(self, path: str, generation: str | None = None) -> GcsObject:
        return GcsObject(self.fs, self.uri(path), generation)

    def _cause(self, error: Exception) -> str:
        unexplained = isinstance(error, FileNotFoundError) and not error.strerror
        return "there is no such bucket" if unexplained else super()._cause(error)

    def _read(self, path: str, start: int, end: int | None) -> bytes:
        return self._object(path).read(start, end)

    def _open(self, path: str) -> BinaryIO:
        return self._object(path).open()

    @contextmanager
    def _open_listed(self, path: str, size: int, stamp: int, whole: bool) -> Iterator[BinaryIO]:
        # Each request names the generation, so GCS gives that content or a 404.
        listed = self._object(path, str(stamp))
        with io.BytesIO(listed.read(0, None)) if whole else listed.open() as file:
            yield file

    def _size(self, path: str) -> int | None:
        if self.uri(path).removeprefix("gs://").partition("/")[2]:  # a bucket is no file
            with suppress(FileNotFoundError):
                return self._object(path).size()
        return None

    def _walk(self, prefix: str, recursive: bool) -> Iterator[Entry]:
        # Page by page and three fields an object: gcsfs's `find` holds all of every object's metadata at once.
        bucket, _, folder = f"{self.root}/{prefix}".removeprefix("gs://").partition("/")
        query = {
            "prefix": folder,
            "delimiter": None if recursive else "/",
            "maxResults": _PAGE,
            "fields": "nextPageToken,items(name,size,generation)",
        }
        token = None
        while True:
            page = self.fs.call("GET", "b/{}/o", bucket, json_out=True, pageToken=token, **query)
            for item in page.get("items", ()):
                if not item["name"].endswith("/"):
                    yield prefix + item["name"][len(folder) :], int(item.get("size", 0)), int(item["generation"])
            if not (token := page.get("nextPageToken")):
                return
