"""Amazon S3 and the stores that speak its protocol, through s3fs. AWS's own variables and files set it up."""

import io
import json
import os
import random
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, BinaryIO, TypeVar

import xxhash

from etl_lib.errors import UsageError
from etl_lib.storage.key import S3_VARIABLE
from etl_lib.storage.remote import RemoteStore, silence_limit
from etl_lib.storage.store import Bytes, Entry
from etl_lib.storage.streamed import open_streamed

_PAGE = 1000
_TRIES = 6
_FIRST_PAUSE = 0.2  # seconds; each later one is twice as long
_Result = TypeVar("_Result")
_proven: set[tuple[str, str]] = set()  # the endpoints and buckets that have passed `check_commits`


@cache
def _connect(process: int, endpoint: str | None, timeout: float, options: str | None) -> Any:
    try:
        import s3fs
    except ImportError:
        raise UsageError('s3:// needs the s3 extra: in a clone of speech-etl, pip install ".[s3]".') from None
    # botocore tries again after a timeout, a 429 or a 5xx. Its limit is on silence, not on the whole request.
    limits = {"connect_timeout": timeout, "read_timeout": timeout, "max_pool_connections": 64}
    config: dict[str, Any] = limits | {"retries": {"mode": "standard", "total_max_attempts": _TRIES}}
    # By default botocore frames an HTTPS upload with its checksum (aws-chunked), and some stores keep that framing as
    # part of the object. Without the checksum it signs the body's SHA-256, which guards the upload as well.
    for name in ("request_checksum_calculation", "response_checksum_validation"):
        config[name] = os.environ.get(f"AWS_{name.upper()}", "when_required")
    fs = s3fs.S3FileSystem(
        config_kwargs=config, use_listings_cache=False, skip_instance_cache=True, **json.loads(options or "{}")
    )
    fs.retries = 1
    return fs


def _answer(error: BaseException) -> tuple[int | None, str | None]:
    """Return the status and the error code that the store gave. s3fs's own exceptions confuse several."""
    response = getattr(error.__cause__ or error, "response", None) or {}
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get("Code")


class _BrokenBody(OSError):
    """An answer began well, but its body was cut short or stalled."""


def _retried(request: Callable[[], _Result]) -> _Result:
    """Try again after the passing faults that botocore does not: a broken body, and a rival's write (409)."""
    for earlier_tries in range(_TRIES - 1):
        try:
            return request()
        except OSError as error:
            if not isinstance(error, _BrokenBody) and _answer(error)[0] != 409:
                raise
        time.sleep(_FIRST_PAUSE * 2**earlier_tries * random.uniform(0.5, 1))  # at random, so that rivals draw apart
    return request()


def _stamp(etag: str) -> int:
    """Make a stamp of the object's ETag, which changes with its content. Its time is only good to a second."""
    return xxhash.xxh3_64_intdigest(etag.strip('"').encode()) >> 1


class S3Store(RemoteStore):
    @property
    def fs(self) -> Any:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return _connect(os.getpid(), endpoint, silence_limit(), self.key or os.environ.get(S3_VARIABLE))

    def check_commits(self) -> None:
        """Raise UsageError unless this store can hold a dataset.

        Some stores accept `If-None-Match` and ignore it, and some give back other bytes than they were sent.
        """
        if (place := (self.fs.s3.meta.endpoint_url, self._object("")["Bucket"])) in _proven:
            return
        self.write(probe := f"leases/probe-{uuid.uuid4().hex}", first := b"first")
        try:
            with suppress(FileExistsError), self.faults("write", probe, FileExistsError):
                self._write(probe, (b"again",), replace=False)
                raise self._unfit("ignores conditional writes (If-None-Match)")
            with self.faults("read", probe):
                if self._read(probe, 0, None) != first:
                    raise self._unfit("gives back other bytes than were written to it")
        finally:
            self.delete(probe)
        _proven.add(place)

    def _unfit(self, fault: str) -> UsageError:
        return UsageError(
            f"The store of {self.root} {fault}, so a dataset there could be damaged. Nothing was written. "
            "It can hold a source; keep the dataset on another store, or upgrade it."
        )

    def read_listed(self, path: str, size: int, stamp: int, start: int, end: int) -> bytes:
        with self.faults("read", path, FileNotFoundError):
            return self._get(path, stamp, start, min(end, size))

    def _object(self, path: str) -> dict[str, str]:
        """Split the path into bucket and key. s3fs's own splitting takes `?versionId=` in a name for a version."""
        bucket, _, key = self.uri(path).removeprefix("s3://").partition("/")
        return {"Bucket": bucket, "Key": key}

    def _cause(self, error: Exception) -> str:
        return "there is no such bucket" if _answer(error)[1] == "NoSuchBucket" else super()._cause(error)

    def _read(self, path: str, start: int, end: int | None) -> bytes:
        return self._get(path, None, start, end)

    def _get(self, path: str, stamp: int | None, start: int, end: int | None) -> bytes:
        from fsspec.asyn import sync

        if end is not None and end <= start:
            return b""
        fs, byte_range = self.fs, {"Range": f"bytes={start}-{'' if end is None else end - 1}"} if start or end else {}

        async def get() -> bytes:
            answer = await fs._call_s3("get_object", **self._object(path), **byte_range)
            async with answer["Body"] as body:
                if stamp is not None and _stamp(answer["ETag"]) != stamp:
                    raise FileNotFoundError(self.uri(path))
                try:
                    content = await body.read()
                except Exception as error:  # aiohttp and botocore have many, with no common base
                    raise _BrokenBody(f"the answer was cut short or stalled ({type(error).__name__})") from None
            total = int(answer.get("ContentRange", "").partition("/")[2] or answer["ContentLength"])
            if len(content) != (due := min(end or total, total) - start):
                raise _BrokenBody(f"{len(content):,} bytes came from byte {start:,} on, where {due:,} were due")
            return content

        try:
            return _retried(partial(sync, fs.loop, get))
        except OSError as error:
            if _answer(error)[0] == 416:  # the range starts past the end
                return b""
            raise

    def _head(self, path: str) -> dict[str, Any]:
        return self.fs.call_s3("head_object", **self._object(path))

    def _open(self, path: str) -> BinaryIO:
        head = self._head(path)  # with its stamp, or parts of two uploads could be joined
        return open_streamed(partial(self._get, path, _stamp(head["ETag"])), head["ContentLength"])

    @contextmanager
    def _open_listed(self, path: str, size: int, stamp: int, whole: bool) -> Iterator[BinaryIO]:
        read = partial(self._get, path, stamp)
        with io.BytesIO(read(0, None)) if whole else open_streamed(read, size) as file:
            yield file

    def _write(self, path: str, chunks: tuple[Bytes, ...], replace: bool) -> None:
        condition = {} if replace else {"IfNoneMatch": "*"}
        try:
            _retried(partial(self.fs.call_s3, "put_object", **self._object(path), Body=b"".join(chunks), **condition))
        except OSError as error:
            status = None if replace else _answer(error)[0]
            if status == 412:
                raise FileExistsError(self.uri(path)) from None
            if status == 501:
                raise self._unfit("does not have conditional writes (If-None-Match)") from None
            raise

    def _delete(self, path: str) -> None:
        _retried(partial(self.fs.call_s3, "delete_object", **self._object(path)))

    def _size(self, path: str) -> int | None:
        if self._object(path)["Key"]:  # a bucket is no file
            with suppress(FileNotFoundError):
                return self._head(path)["ContentLength"]
        return None

    def _walk(self, prefix: str, recursive: bool) -> Iterator[Entry]:
        bucket, _, folder = f"{self.root}/{prefix}".removeprefix("s3://").partition("/")
        query = {"Bucket": bucket, "Prefix": folder, "MaxKeys": _PAGE} | ({} if recursive else {"Delimiter": "/"})
        while True:
            page = self.fs.call_s3("list_objects_v2", **query)
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    yield prefix + item["Key"][len(folder) :], item["Size"], _stamp(item["ETag"])
            if not page["IsTruncated"]:
                return
            query["ContinuationToken"] = page["NextContinuationToken"]
