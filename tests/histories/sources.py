"""A corpus on disk, and each kind of edit that a user makes to one."""

import csv
import itertools
import os

from tests.histories.model import ABSENT, JUNK, TEXTS, Row, content

# Few of each, so that partitions share ids, speakers and audio, and one sound turns up in two splits.
IDS = [f"u{number}" for number in range(7)]
SPEAKERS = ["ann", "bo", "cy", "di"]
SOUNDS = range(16)

EDITS = []
_clock = itertools.count(1_700_000_000)


def edit(function):
    EDITS.append(function)
    return function


class Source:
    def __init__(self, folder, random):
        self.folder, self.random, self.mounted = folder, random, True
        self.table, self.files = [], {}
        self.guests = []  # rows with sounds and files of their own, which only the move `forget` edits
        folder.mkdir(parents=True)
        while len(self.table) < 4:
            self.add_a_row()
        self.save()

    @property
    def rows(self):
        """What a listing would find now."""
        rows = (row._replace(**self.files.get(row.file, {"sound": ABSENT})) for row in self.table)
        return tuple(sorted((*rows, *self.guests), key=lambda row: row.id)) if self.mounted else ()

    def save(self):
        with (self.folder / "metadata.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "audio", "text", "speaker", "split", "start", "end"])
            writer.writerows([*row[:5], "" if row.end is None else 0, row.end] for row in (*self.table, *self.guests))

    def add_a_guest(self, row):
        self.write(row.file, row.sound)
        self.guests.append(row._replace(**self.files.pop(row.file)))
        self.save()

    def write(self, name, sound, mtime=None):
        self.files[name] = {"sound": sound, "mtime": (mtime := mtime or next(_clock))}
        (self.folder / name).write_bytes(content(sound))
        os.utime(self.folder / name, (mtime, mtime))

    def mount_or_unmount(self):
        away = self.folder.with_name(f"{self.folder.name}-away")
        os.rename(*((self.folder, away) if self.mounted else (away, self.folder)))
        self.mounted = not self.mounted

    def _change(self, **columns):
        at = self.random.randrange(len(self.table))
        self.table[at] = self.table[at]._replace(**columns)

    def _file(self):
        return self.random.choice(self.table).file

    @edit
    def add_a_row(self):
        choice, taken = self.random.choice, {row.id for row in self.table}
        name = choice([each for each in IDS if each not in taken] or IDS)
        self.table.append(Row(name, f"{name}.wav", choice(["go", "no"]), choice(SPEAKERS)))
        self.write(f"{name}.wav", choice(SOUNDS))

    @edit
    def add_two_rows(self):
        self.add_a_row()
        self.add_a_row()

    @edit
    def repeat_an_id(self):
        self.table.append(self.random.choice(self.table)._replace(text="no"))

    @edit
    def remove_a_row(self):
        if len(self.table) > 1:
            self.table.remove(self.random.choice(self.table))

    @edit
    def remove_half_of_the_rows(self):
        del self.table[: len(self.table) // 2]

    @edit
    def shuffle_the_rows(self):
        self.random.shuffle(self.table)

    @edit
    def retype(self):
        self._change(text=self.random.choice(list(TEXTS)))

    @edit
    def rename_an_id(self):
        self._change(id=self.random.choice(IDS))

    @edit
    def name_another_speaker(self):
        self._change(speaker=self.random.choice(SPEAKERS))

    @edit
    def name_a_split(self):
        self._change(split=self.random.choice(["", "train", "test"]))

    @edit
    def cut_a_segment(self):
        self._change(end=self.random.choice([None, 0.08, 0.09]))

    @edit
    def point_at_another_file(self):
        self._change(file=self._file())

    @edit
    def replace_audio(self):
        self.write(self._file(), self.random.choice(SOUNDS))

    @edit
    def spoil_audio(self):
        self.write(self._file(), JUNK)

    @edit
    def delete_audio(self):
        if self.files.pop(name := self._file(), None):
            (self.folder / name).unlink()

    @edit
    def touch_audio(self):
        if (name := self._file()) in self.files:
            self.write(name, self.files[name]["sound"])

    @edit
    def swap_two_files(self):
        if len(self.files) > 1:
            one, two = self.random.sample(sorted(self.files), 2)
            for name, held in ((one, self.files[two]), (two, self.files[one])):
                self.write(name, **held)
