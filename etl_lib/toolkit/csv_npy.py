"""A headerless CSV of `name,token,token,...` rows, with each row's features in `mfcc/<name>.npy`."""

import io
import re
import tokenize
from dataclasses import dataclass

import numpy as np

from etl_lib.errors import DataError
from etl_lib.loader.batches import Labels, Utterances
from etl_lib.progress import track
from etl_lib.sources.tabular.csv_rows import cells_of
from etl_lib.storage import Store, absolute, locate, open_store
from etl_lib.threads import ordered_map
from etl_lib.toolkit.files import Path
from etl_lib.toolkit.lines import read_lines
from etl_lib.toolkit.speech_files import SpeechFiles

FEATURES_FOLDER = "mfcc"
_HEADER_BYTES = 1024  # the header of an array of numbers takes 128
_NPY_FAULTS = (ValueError, EOFError, SyntaxError, TypeError, tokenize.TokenError)


@dataclass(frozen=True)
class _Row:
    origin: str
    name: str
    tokens: np.ndarray


def open_csv_npy(table: Path, features: Path | None = None, *, encoding: str = "utf-8") -> SpeechFiles:
    """Read the CSV at `table`, and the header of each array in `features`: by default the `mfcc` folder beside it."""
    rows = _read_rows(absolute(table), encoding)
    store = open_store(locate(table)[0].uri(FEATURES_FOLDER) if features is None else features)
    shapes = []
    with track("Indexing", len(rows), "files") as advance:
        for row, shape in zip(
            rows, ordered_map(lambda row: _shape(store, row), rows, store.parallel_requests), strict=True
        ):
            shapes.append(shape)
            if shape[1:] != shapes[0][1:]:
                raise _fault(store, row, f"has frames of shape {shape[1:]}, but {rows[0].name}'s are {shapes[0][1:]}")
            advance(1)

    def read(items: np.ndarray, batch: np.ndarray) -> Labels:
        def fill(place: int) -> None:
            item = items[place]
            batch[place, : shapes[item][0]] = _load(store, rows[item], shapes[item])

        list(ordered_map(fill, range(len(items)), min(store.parallel_requests, len(items))))
        return [rows[item].name for item in items], [rows[item].tokens for item in items]

    frames, tokens = np.array([shape[0] for shape in shapes]), np.array([len(row.tokens) for row in rows])
    least_tokens = np.array([row.tokens.min() for row in rows])
    return SpeechFiles(Utterances(frames, tokens, shapes[0][1:], read), lambda item: rows[item].origin, least_tokens)


def _read_rows(uri: str, encoding: str) -> list[_Row]:
    rows = []
    for number, line in enumerate(read_lines(uri, encoding), 1):
        origin, cells = f"{uri} line {number}", cells_of(line, ",")
        while cells and not cells[-1]:  # a spreadsheet pads short rows
            cells.pop()
        if not cells:
            continue
        # `3.0` is how pandas writes the integers of a column that it has padded.
        wrong = [cell for cell in cells[1:] if not re.fullmatch(r"[0-9]{1,9}(\.0*)?", cell)]
        if wrong or len(cells) < 2 or not cells[0]:
            problem = f"{wrong[0]!r:.40} is not a token id" if wrong else f"{line!r:.40} lacks a name or tokens"
            raise DataError(f"{origin}: {problem}. Rows are name,token,token,... with commas, and with no header.")
        rows.append(_Row(origin, cells[0].removesuffix(".npy"), np.array(cells[1:], np.float64).astype(np.int32)))
    if not rows:
        raise DataError(f"{uri} has no rows.")
    return rows


def _fault(store: Store, row: _Row, problem: str) -> DataError:
    return DataError(f"{row.origin}: {store.uri(row.name)}.npy {problem}.")


def _read(store: Store, row: _Row, end: int | None = None) -> io.BytesIO:
    try:
        return io.BytesIO(store.read(f"{row.name}.npy", 0, end))
    except FileNotFoundError:
        raise _fault(store, row, "is missing. Remove the row, or name the arrays' folder with `features`") from None


def _shape(store: Store, row: _Row) -> tuple[int, ...]:
    """Read the array's shape from its header.

    The array's own length is its frame count, so a frame of zeros is a frame.
    """
    file, npy = _read(store, row, _HEADER_BYTES), np.lib.format
    try:
        shape, _, dtype = (npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0)(
            file
        )
    except _NPY_FAULTS:
        raise _fault(store, row, "is not a NumPy array file") from None
    if dtype.kind not in "fiu" or len(shape) < 2 or min(shape) < 1:
        raise _fault(store, row, f"holds {dtype} of shape {shape}, not numbers of shape [frames, coefficients]")
    return shape


def _load(store: Store, row: _Row, shape: tuple[int, ...]) -> np.ndarray:
    try:
        feat = np.load(_read(store, row), allow_pickle=False)
    except _NPY_FAULTS:
        raise _fault(store, row, "is cut short or damaged. Write it again") from None
    if feat.shape != shape:
        raise _fault(store, row, "has changed since it was opened")
    return feat
