"""A dataset as its user sees it: through the command line, in this process, and through the stored files."""

import csv
import io
import json
import logging
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import soundfile
from typer.main import get_command

from etl_lib.audio.samples import record_features
from etl_lib.cli import app
from etl_lib.errors import SpeechEtlError
from etl_lib.records import speech
from etl_lib.records.framing import read_records
from etl_lib.settings import FeatureSettings

_COMMAND = get_command(app)  # once: it takes longer than most commands do on a small dataset


@dataclass
class Result:
    status: int
    out: str
    said: str  # the output, the log and the error together


def run(*arguments):
    """Run `speech-etl`. An exception that the user would see as a traceback is raised."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    log = logging.getLogger("etl_lib")
    log.addHandler(handler := logging.StreamHandler(err))
    try:
        with redirect_stdout(out), redirect_stderr(err):
            _COMMAND.main([str(each) for each in arguments], "speech-etl")
    except SystemExit as end:
        status = end.code
    except SpeechEtlError as error:
        status = error.exit_status
        err.write(str(error))
    finally:
        log.removeHandler(handler)
    printed = out.buffer.getvalue().decode()
    return Result(status, printed, printed + err.getvalue())


def succeed(*arguments):
    result = run(*arguments)
    assert result.status == 0, result.said
    return result.out


def ask(*arguments):
    return json.loads(succeed(*arguments, "--json"))


def table(*arguments):
    return list(csv.DictReader(io.StringIO(succeed(*arguments))))


def shown(dataset, version=None):
    return ask("show", dataset, *(["--version", version] if version else []))


def stored(dataset, version=None):
    """What a version's shards hold, sorted: split, id, the tokens' text, and the features' shape and bytes."""
    return records_of(shown(dataset, version))


def records_of(summary):
    vocabulary, found = summary["vocabulary"], []
    for name, split in summary["splits"].items():
        assert len(set(split["shards"])) == len(split["shards"]), f"{name} names a shard twice"
        records = [speech.decode(each) for shard in split["shards"] for each in read_records(shard)]
        assert len(records) == split["records"], f"{name} claims {split['records']} records, and stores {len(records)}"
        for record in records:
            text = "".join(vocabulary[token] for token in record.token)
            feat = _features(record, summary["settings"])
            found.append((name, record.id, text, feat.shape, feat.tobytes()))
    return sorted(found)


def _features(record, settings):
    assert bool(record.feat.size) == settings["shards"].get("features", True)  # a release's summary lacks the setting
    if record.feat.size:
        return record.feat
    samples = soundfile.read(io.BytesIO(record.audio), dtype="int16")[0].astype("f4")
    return record_features(samples, FeatureSettings(**settings["features"]))
