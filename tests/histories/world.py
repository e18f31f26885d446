"""Real sources and a real dataset, beside the model's account of them, and the checks that hold the two together."""

from dataclasses import dataclass, replace

import numpy as np

import etl_lib
from tests.corpus import index_rows
from tests.histories import model
from tests.histories.commands import records_of, run, shown, table
from tests.histories.sources import Source

START = {
    "features.dim": 13,
    "features.deltas": True,
    "text.replace": {},
    "text.start_end_tokens": False,
    "split.by": "utterance",
    "split.shares": "4/1/1",
    "checks.stride": 2,
    "checks.max_removed": 0.3,
    "checks.max_rejected": 1,
    "checks.require_train": False,
    "exclude.ids": [],
    "exclude.speakers": [],
    "exclude.where": None,
    "shards.size_mb": 0.006,  # two or three records
    "shards.audio": False,
    "shards.features": True,
}
DAYS = ["2026-03-01", "2026-03-02"]


@dataclass
class Published:
    """What is known of a version number."""

    states: list  # those that the model allows, less those that the stored files have ruled out
    summary: dict | None = None  # `show --json`, as first seen
    records: list | None = None  # the shards' content, as first seen
    expired: bool = False


class World:
    def __init__(self, folder, random):
        self.folder, self.random, self.dataset = folder, random, folder / "dataset"
        places = {"a": "a", "b": "b"} | {day: f"drops/{day}" for day in DAYS}
        self.sources = {name: Source(folder / place, random) for name, place in places.items()}
        self.sources["twin"] = self.sources["a"]
        self.sources[DAYS[1]].mount_or_unmount()  # its data comes late
        self.versions = {0: Published([model.State(START, {}, {})])}
        self.forgotten = set()  # sounds
        self.spoilt = {}  # each file that a move damaged, with what it then held; None for one that it deleted
        self.whole = True  # whether `verify` passed after the last move
        self.diary = []  # the moves so far, for a failure to show
        self._checked = {}

    def listings(self):
        return {str(each.folder): model.forgetting(each.rows, self.forgotten) for each in self.sources.values()}

    def run(self, *arguments):
        self.diary.append(" ".join(["speech-etl", *map(str, arguments)]).replace(f"{self.folder}/", ""))
        line, result = len(self.diary) - 1, run(*arguments)
        self.diary[line] += f"  # exit {result.status}"
        return result

    def files(self):
        """The dataset's files, oldest first."""
        found = {path: path.stat() for path in self.dataset.rglob("*") if path.is_file()}
        stamps = {path: (status.st_mtime_ns, status.st_size) for path, status in found.items()}
        return dict(sorted(stamps.items(), key=lambda pair: pair[1]))

    def is_spoilt(self, path):
        return path in self.spoilt and self.spoilt[path] == (path.read_bytes() if path.exists() else None)

    def version_files(self, number):
        return [self.dataset / folder / f"{number:06d}.json" for folder in ("versions", "copies")]

    def is_lost(self, number):
        """Whether neither the version's file nor its copy is whole."""
        return number > 0 and all(self.is_spoilt(path) or not path.exists() for path in self.version_files(number))

    @property
    def last(self):
        return max(self.versions)

    @property
    def base(self):
        """The version that the next command starts from."""
        return self.versions[max(number for number in self.versions if not self.is_lost(number))]

    @property
    def starts(self):
        """The states of the base. What was excluded in a later version that is lost may stay out too."""
        states = list(self.base.states)
        for number, lost in self.versions.items():
            if all(self.is_lost(later) for later in range(number, self.last + 1)):
                names = lost.states[0].settings.get(model.COMMAND, set())
                lists = [{model.COMMAND: names | each.settings.get(model.COMMAND, set())} for each in states]
                states += [
                    replace(each, settings=model.keeping_out(each.settings, lost.states[0].settings) | own)
                    for each, own in zip(states, lists, strict=True)
                ]
        return states

    def settle(self, allowed, ended):
        """Take in what a command did, given the states that it may have left. True if it published a version."""
        published = self.version_files(self.last + 1)[0].exists()
        states = []
        for state in allowed:
            if state and state not in states:
                states.append(state)
        if published:
            assert states, "a version was published by a command that had to be refused"
            self.versions[self.last + 1] = Published(states)
        elif ended:
            assert states, "a command that had to be refused succeeded"
            # It found nothing to do, so the version that stands has to be what it was asked for.
            self.base.states, self._checked = states, {}
        return published

    def check(self):
        """Hold the dataset to the promises. An earlier version is read again only if a file has changed or gone."""
        if self._checked == (files := self.files()):
            return
        disturbed = not self._checked.items() <= files.items()
        self._checked, self.whole = files, False
        for number, version in self.versions.items():
            due = disturbed or number == self.last or version.summary is None
            if number and due and not self.is_lost(number) and not version.expired:
                self.whole = self._check_version(number, version) and number == self.last

    def _check_version(self, number, version):
        verdict = run("verify", self.dataset, "--version", number)
        if verdict.status:
            named = [line for line in verdict.said.splitlines() if str(self.dataset) in line]
            assert named, verdict.said
            for line in named:
                assert self.is_explained(line), f"version {number} has damage that no move did: {line}"
            if run("show", self.dataset, "--version", number).status:
                return False
        summary = shown(self.dataset, number)
        if number == self.last:
            assert etl_lib.open_dataset(self.dataset).version == number, "the newest version is not the current one"
        if version.summary is None:
            self._check_token_ids(summary)
        assert summary == (version.summary or summary), f"the number {number} names two versions"
        version.summary = summary
        if verdict.status:
            return False
        records = records_of(summary)
        if version.records is None or number == self.last:
            self._check_content(number, version, records)
        assert records == (version.records or records), f"the records of version {number} have changed"
        version.records = records
        return True

    def is_explained(self, damage):
        return any(str(path) in damage for path in self.spoilt)

    def _check_token_ids(self, summary):
        for number, version in self.versions.items():
            if (earlier := version.summary) and number < summary["version"] and not self.is_lost(number):
                old, new = earlier["vocabulary"], summary["vocabulary"]
                if len({each["settings"]["text"]["start_end_tokens"] for each in (earlier, summary)}) == 1:
                    assert new[: len(old)] == old, f"token ids of version {number} have changed their meaning"

    def _check_content(self, number, version, records):
        summary, command = version.summary, ("show", self.dataset, "--version", number)
        columns = model.Record._fields[:5]
        manifest = sorted(tuple(row[name] for name in columns) for row in table(*command, "--manifest"))
        rejects = sorted((row["partition"], row["id"], row["reason"]) for row in table(*command, "--rejects"))
        assert (summary["accepted"], summary["rejected"]) == (len(records), len(rejects))
        assert summary["listed"] == len(records) + len(rejects)

        drawn = (row for row in index_rows(self.dataset, number) if not row["own_split"])
        places = {(row["partition"], row["speaker"]): row["split"] for row in drawn}
        version.states = [model.with_places(state, places) for state in version.states]
        problems = [_difference(state, summary, manifest, rejects, records) for state in version.states]
        version.states = [state for state, problem in zip(version.states, problems, strict=True) if not problem]
        assert version.states, f"version {number} is not what the model allows: {problems[0]}"

        dataset = etl_lib.open_dataset(self.dataset, number)
        loaded = [
            (split, name)
            for split in dataset.splits
            for batch in dataset.batches(split, pad="longest")
            for name, frames in zip(batch.id, batch.feat_len, strict=True)
            if frames
        ]
        if summary["settings"]["shards"]["audio"] or not summary["settings"]["shards"]["features"]:
            heard = [
                (split, name, (samples[:length] * 2**15).astype(np.int16).tobytes())
                for split in dataset.splits
                for batch in dataset.batches(split, audio=True, pad="longest")
                for name, samples, length in zip(batch.id, batch.audio, batch.audio_len, strict=True)
                if length
            ]
            spoken = [
                (each.split, each.id, model.heard(each.audio).tobytes())
                for each in model.verdicts(version.states[0])[0]
            ]
            assert sorted(heard) == sorted(spoken), "the records hold other samples than the sources"
        assert sorted(loaded) == [record[:2] for record in records], "the loader and the shards disagree"


def _difference(state, summary, manifest, rejects, records):
    """How a version differs from a state of the model, if it does."""
    accepted, expected_rejects = model.verdicts(state)
    settings = state.settings
    stored = {f"{section}.{key}": value for section, keys in summary["settings"].items() for key, value in keys.items()}
    comparisons = {
        "settings": [{key: each[key] for key in START if key != "split.shares"} for each in (stored, settings)],
        "partitions": (sorted(summary["partitions"]), sorted(state.partitions)),
        "rejects": (rejects, expected_rejects),
        "manifest": (manifest, sorted(record[:5] for record in accepted)),
    }
    for name, (seen, expected) in comparisons.items():
        if seen != expected:
            return f"{name}: {seen}, where {expected} was expected"

    left, marks = list(records), ("<s>", "</s>") if settings["text.start_end_tokens"] else ("", "")
    for record in accepted:
        feat = model.features(record.audio, settings["features.dim"], settings["features.deltas"])
        wanted = (record.split, record.id, record.text.join(marks), feat.shape)
        alike = (each for each in left if each[:4] == wanted)
        found = next(
            (each for each in alike if np.allclose(np.frombuffer(each[4], "f4"), feat.ravel(), atol=0.01)), None
        )
        if not found:
            return f"no shard holds {record}"
        left.remove(found)
    return f"the shards also hold {[each[:3] for each in left]}" if left else None
