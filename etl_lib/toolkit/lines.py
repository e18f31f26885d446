"""Text that a user hands to the toolkit."""

from etl_lib.errors import DataError, UsageError
from etl_lib.settings.source import is_for_files
from etl_lib.storage import locate
from etl_lib.text.decoding import Undecodable, decode_blocks
from etl_lib.toolkit.files import Path


def read_lines(uri: Path, encoding: str = "utf-8") -> list[str]:
    """Return the file's lines, without their ends or a byte order mark."""
    store, name = locate(uri)
    if store.size(name) is None:
        raise UsageError(f"There is no file at {store.uri(name)}.")
    if not is_for_files(encoding):
        raise UsageError(f"encoding is {encoding!r}. Give one such as utf-8, cp1252 or utf-16.")
    try:
        text = "".join(decode_blocks([store.read(name)], encoding))
    except Undecodable as fault:
        remedy = "Save it as UTF-8, or name its encoding, such as encoding='cp1252'."
        raise DataError(f"{fault.describe(store.uri(name), encoding)} {remedy}") from None
    return text.removesuffix("\n").split("\n") if text else []
