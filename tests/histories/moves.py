"""All that can happen to a dataset. To add a command, write a function like `roll_back`.

A command takes the world and a `mishap`, which it passes to `attempt`. It tells `world.settle` which states of the
model may follow, and so is also tried with kills, failing storage and rivals.
"""

import json
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from etl_lib import StorageError
from tests.faults import Killed, intercepted
from tests.histories import model
from tests.histories.commands import ask
from tests.histories.sources import EDITS, SOUNDS, Source
from tests.histories.world import DAYS, START

MOVES, COMMANDS = {}, {}  # each with how often it is drawn

CHANGES = {
    "features.dim": [5, 8, 13],
    "features.deltas": [True, False],
    "text.replace": [{}, {"o": "a"}],
    "text.start_end_tokens": [True, False],
    "split.by": ["utterance", "speaker"],
    "split.shares": ["4/1/1", "1/1/1"],
    "checks.stride": [1, 2],
    "checks.max_removed": [0.1, 0.3, 0.6],
    "exclude.ids": [[], ["u1"], ["u1", "u2"]],
    "exclude.speakers": [[], ["ann"], ["bo"]],
    "exclude.where": [None, model.RULE],
    "shards.size_mb": [0.001, 0.006, 1],
    "shards.audio": [True, True, False],
    "shards.features": [False, False, True],
    "source.splits": ["own", "ignore"],
}
# These make a run read other partitions' audio, or bring rows back.
_OFTEN = 4 * ["features.dim"] + 2 * ["exclude.speakers", "exclude.ids", "shards.audio", "shards.features"]


def move(weight, *tables):
    def register(function):
        for table in (MOVES, *tables):
            table[function] = weight
        return function

    return register


def draw(world, table):
    return world.random.choices(list(table), list(table.values()))[0]


def attempt(world, mishap, *arguments):
    """The command's result, or None if the mishap ended it."""
    try:
        with mishap or nullcontext():
            result = world.run(*arguments)
    except Killed:
        return None
    return None if _FULL in result.said else result


@move(8)
def edit_a_source(world):
    source = world.random.choice([each for each in world.sources.values() if each.mounted] or [None])
    for change in world.random.sample(EDITS, 2) if source else ():
        change(source)
        source.save()
        world.diary.append(f"{source.folder.name}: {change.__name__}")


@move(2)
def mount_or_unmount_a_source(world):
    away = [each for each in world.sources.values() if not each.mounted]
    source = world.random.choice(3 * away + list(world.sources.values()))
    source.mount_or_unmount()
    world.diary.append(f"{source.folder.name}: {'mounted' if source.mounted else 'unmounted'}")


@move(0.5)
def move_a_source(world):
    if (source := world.sources[world.random.choice("ab")]).mounted:
        source.folder = source.folder.rename(source.folder.with_name(f"{source.folder.name}+"))
        world.diary.append(f"{source.folder.name}: moved here")


def _draw_build(world, **chosen):
    random = world.random
    name = chosen.pop("partition", None) or random.choice(list(world.sources))
    keys = random.sample([*CHANGES, *_OFTEN], random.choice([0, 1, 1, 2]))
    changes = {key: random.choice(CHANGES[key]) for key in keys if not (name in DAYS and key == "source.splits")}
    flags = {"confirm_removal": random.random() < 0.6, "repair": random.random() < (0.1 if world.whole else 0.7)}
    build = replace(model.Build(name, str(world.sources[name].folder), name in DAYS, changes, **flags), **chosen)
    # With no version to start from, the settings would be the defaults.
    return replace(build, changes=START | build.changes) if world.base is world.versions[0] else build


def _command_line(world, build):
    if build.dated:
        words = [world.folder / "drops/{date}", world.dataset, "--date", build.partition]
    else:
        words = [build.folder, world.dataset, "--partition", build.partition]
    for key, value in build.changes.items():
        if isinstance(value, dict):
            (config := world.folder / f"{key}-{len(value)}.yaml").write_text(json.dumps({key: value}))
            words += ["--config", config]
        else:
            words += [
                "--set",
                f"{key}={','.join(value) if isinstance(value, list) else 'null' if value is None else value}",
            ]
    flags = ["--confirm-removal"] * build.confirm_removal + ["--repair"] * build.repair
    return ["build", *words, *flags, "--workers", 1, "--json"]


def _outcomes(world, build, listings):
    return [
        outcome
        for state in world.starts
        for sources in listings
        for outcome in model.after_build(state, build, sources, damaged=not world.whole)
    ]


@move(12, COMMANDS)
def build(world, mishap=None, listings=None, **chosen):
    request, listings = _draw_build(world, **chosen), listings or [world.listings()]
    refusable = None in _outcomes(world, request, listings)
    was_whole = world.whole
    result = attempt(world, mishap, *_command_line(world, request))
    before, allowed = world.base.states, _outcomes(world, request, listings)  # a rival may have published meanwhile
    was_whole &= world.whole
    published = world.settle(allowed, ended=bool(result) and not result.status)
    if result and result.status:
        assert not published, result.said
        needs_repair = not was_whole and not request.repair and "--repair" in result.said
        assert refusable or None in allowed or needs_repair, result.said
    elif result:
        outcome = json.loads(result.out)
        assert outcome["published"] == published
        world.check()
        assert world.whole or not request.repair or world.last == 0, "a repair left damage"
        if was_whole and not mishap:
            after = world.base.states
            most = max(model.most_to_decode(old, new) for old in before for new in after)
            assert outcome["extracted"] <= most, "unchanged audio was decoded again"
            assert not (published and len(before) == 1 and allowed == before), "nothing changed, but it published"
    return result


@move(1.5)
def build_as_a_dry_run(world):
    request, files = _draw_build(world), world.files()
    allowed = _outcomes(world, request, [world.listings()])
    result = world.run(*_command_line(world, request), "--dry-run")
    assert world.files() == files, "a dry run wrote something"
    if result.status or json.loads(result.out)["dry_run"]["refusals"]:
        assert None in allowed or not world.whole, result.said
    elif not json.loads(result.out)["dry_run"]["would_publish"]:
        world.settle(allowed, ended=True)


@move(1)
def build_while_a_file_is_replaced(world):
    """New audio is listed, another file stands in its place while it is read, and then it is put back."""
    name = world.random.choice(list(world.sources))
    if not (source := world.sources[name]).mounted:
        return
    file, (own, stranger) = world.random.choice(source.table).file, world.random.sample(SOUNDS, 2)
    source.write(file, own)
    listed, held = world.listings(), source.files[file]
    unread = tuple(row._replace(sound=model.CHANGED) if row.file == file else row for row in listed[str(source.folder)])
    world.diary.append(f"{source.folder.name}: {file} is new, and is replaced for the length of the next build")
    swap = _at_write(0, lambda: source.write(file, stranger))
    build(world, swap, [listed, listed | {str(source.folder): unread}], partition=name)
    source.write(file, **held)


@move(3, COMMANDS)
def roll_back(world, mishap=None):
    number = world.random.randint(max(1, world.last - 4), max(1, world.last - 1))
    target, was_last = world.versions[number], number == world.last
    if any(model.has_withdrawn(state, now) for state in target.states for now in world.base.states):
        return  # it would list those ids for one partition, and the model's list is for all
    result = attempt(world, mishap, "rollback", world.dataset, number)
    current = world.starts
    # Split rules stay the newest, so that no utterance changes its split. What is excluded stays out.
    allowed = [
        outcome
        for state in target.states
        for each in current
        for back in [replace(state, rules=each.rules, settings=model.keeping_out(state.settings, each.settings))]
        for outcome in model.with_list(back, _commanded(each), world.listings())
    ]
    published = world.settle(allowed, ended=False)
    if result:
        assert published == (result.status == 0), result.said
    if result and not published:
        assert was_last or target.expired or None in allowed or world.is_explained(result.said), result.said


def _commanded(state):
    return state.settings.get(model.COMMAND, set())


@move(4, COMMANDS)
def exclude_or_undo(world, mishap=None):
    listed = sorted(_commanded(world.base.states[0]))
    undo = bool(listed) and world.random.random() < 0.5
    kind, name = world.random.choice(listed if undo else [("id", "u1"), ("id", "u3"), ("speaker", "bo")])
    was_whole = world.whole
    result = attempt(world, mishap, "exclude", world.dataset, f"--{kind}", name, *["--undo"] * undo)
    allowed = [
        outcome
        for state in world.base.states
        for names in [_commanded(state) - {(kind, name)} if undo else _commanded(state) | {(kind, name)}]
        for outcome in model.with_list(state, names, world.listings())
    ]
    published = world.settle(allowed, ended=bool(result) and not result.status)
    if result and result.status:
        rows = [row for each in world.base.states[0].partitions.values() for row in each.rows]
        unknown = not undo and not any(getattr(row, kind) == name for row in rows)
        assert not published, result.said
        assert unknown or None in allowed or not was_whole, result.said


@move(1, COMMANDS)
def drop(world, mishap=None):
    name, was_whole = world.random.choice(list(world.sources)), world.whole
    result = attempt(world, mishap, "drop", world.dataset, "--partition", name, "--yes")
    allowed = [model.after_drop(state, name) for state in world.base.states]
    published = world.settle(allowed, ended=False)
    if result:
        assert published == (result.status == 0), result.said
        assert published or None in allowed or not was_whole, result.said


@move(2)
def forget(world):
    """A guest comes and is forgotten. Half of the runs are killed first, and the second one finishes.

    Then the guest's sound returns under another name, perhaps cut anew, and someone else takes the id.
    """
    random = world.random
    source, number = (
        world.sources[partition := random.choice("ab")],
        sum(len(world.sources[key].guests) for key in "ab"),
    )
    if not (world.whole and source.mounted):
        return
    name, sound = f"g{number}", len(SOUNDS) + number
    source.add_a_guest(guest := model.Row(name, f"{name}.wav", "go", f"guest {number}", sound=sound))
    world.diary.append(f"{source.folder.name}: the guest {name} comes")
    if build(world, partition=partition, changes={}).status:
        return
    named = random.choice([("--id", name, "--partition", partition), ("--speaker", guest.speaker)])
    command, current = ("forget", world.dataset, *named, "--yes"), world.base.states
    if world.random.random() < 0.5:
        attempt(world, _at_write(world.random.randrange(40), lambda: _raise(Killed), lasting=True), *command)
        _let_leases_lapse(world)
    result = world.run(*command)
    assert not result.status, result.said
    world.forgotten.add(sound)
    assert world.settle(current, ended=False)
    for version in world.versions.values():
        version.states = [model.after_forget(state, world.forgotten) for state in version.states]
        version.summary = version.records = None
    for entry in ask("log", world.dataset):
        version = world.versions[entry["version"]]
        assert version.expired or world.spoilt or not entry["expired"], "forget expired a whole version"
        version.expired = entry["expired"]
    for path in world.files():
        if mark := {"manifests": f'\n"{name}",', "shards": f"\n{len(name):c}{name}"}.get(path.parent.name):
            assert mark.encode() not in path.read_bytes(), f"{path} still holds {name}"
    source.guests.pop()
    source.add_a_guest(
        guest._replace(id=f"r{number}", file=f"r{number}.wav", speaker="alias", end=random.choice([None, 0.09]))
    )
    source.add_a_guest(guest._replace(speaker=f"guest {number + 1}", sound=sound + 1))
    world.diary.append(f"{source.folder.name}: the guest returns as r{number}, and another is {name}")


@move(2, COMMANDS)
def expire(world, mishap=None):
    keep, flags = world.random.randint(1, 3), world.random.choice([[], [], [], ["--dry-run"], ["--keep-days", 1]])
    result = attempt(world, mishap, "expire", world.dataset, "--keep", keep, *flags)
    assert not result or not result.status or not world.whole, result.said
    readable = [number for number in world.versions if number and not world.is_lost(number)]
    kept = [number for number in readable if not world.versions[number].expired]
    # A lost version may take a place among the kept.
    spared = kept if flags else [number for number in kept if number > world.last - keep]
    for entry in ask("log", world.dataset) if readable else ():
        assert not (entry["expired"] and entry["version"] in spared), f"version {entry['version']} had to be kept"
        world.versions[entry["version"]].expired |= entry["expired"]
        if entry["expired"] and result and not (result.status or flags):
            assert not list(world.dataset.glob(f"reports/{entry['version']:06d}-*")), "an expired version has a report"


_FULL = "No space left on device"


@contextmanager
def _at_write(moment, action, lasting=False):
    """Do something before a command's write of that number, counted from its first lease, and so after its listing."""
    writes = []

    def handle(number, path, perform):
        if writes or path.startswith("leases/"):
            writes.append(path)
            if len(writes) - 1 == moment or (lasting and len(writes) > moment):
                action()
        return perform()

    with intercepted(handle):
        yield


def _raise(error):
    raise error


@move(4)
def interrupt_a_command(world):
    command, killed = draw(world, COMMANDS), world.random.random() < 0.7
    moment = world.random.randrange(45 if command is build else 7)
    world.diary.append(f"the next command {'is killed' if killed else 'finds the disk full'} at write {moment}")
    command(world, _at_write(moment, lambda: _raise(Killed if killed else StorageError(_FULL)), lasting=True))
    _let_leases_lapse(world)


def _let_leases_lapse(world):
    for lease in world.dataset.glob("leases/*"):
        lease.unlink()


@move(1.5)
def race_a_build(world):
    """A rival runs from start to end between two writes of a build that has not yet committed."""
    rival, wanted = (
        world.random.choice([build, build, roll_back, exclude_or_undo]),
        world.version_files(world.last + 1)[0],
    )

    def overtake():
        if not wanted.exists():
            world.diary.append("meanwhile:")
            rival(world)
            world.check()

    if world.whole:
        build(world, _at_write(world.random.randrange(25), overtake))


@move(3)
def lose_a_file(world):
    """Of any kind that the dataset's folder holds, and more often a new one, which the current version needs."""
    random, kinds = world.random, {}
    for path in world.files():
        kinds.setdefault(path.parent, []).append(path)
    kind = random.choice([*sorted(kinds), *kinds.keys() & {world.dataset / "versions"}])
    path = kinds[kind][-1] if random.random() < 0.6 else random.choice(kinds[kind])
    _spoil(world, path, delete=random.random() < 0.7)


@move(0.3)
def lose_a_version_and_its_copy(world):
    for path in world.version_files(world.last):
        _spoil(world, path, delete=True)


def _spoil(world, path, delete):
    namesakes = [
        each for each in world.files() if each.stem == path.stem and each.parent.name not in ("expired", "forgotten")
    ]
    if path.parent.name == "forgotten" and any(
        map(world.is_spoilt, {path.with_suffix(""), path.with_suffix(".json")} - {path})
    ):
        return  # nor could anything know whom to keep out
    if path.stem.isdigit() and namesakes == [path]:
        return  # without its last trace, nothing could know that the version had ever been
    world.diary.append(f"{path.relative_to(world.dataset)} is {'deleted' if delete else 'cut short'}")
    world.spoilt[path] = None if delete else path.read_bytes()[: path.stat().st_size // 2]
    if delete:
        path.unlink(missing_ok=True)
    else:
        path.write_bytes(world.spoilt[path])


def begin(world):
    for name in ("a", world.random.choice(["b", "twin"])):
        build(world, partition=name, changes={})


def recover(world):
    """However things stand, once every source is there a repair succeeds, and then every partition's build."""
    for source in world.sources.values():
        if not source.mounted:
            source.mount_or_unmount()
    folders = {each.folder for state in world.base.states for each in state.partitions.values()}
    for folder in sorted(folders - world.listings().keys()):  # another corpus, where one was moved away
        world.sources[folder] = Source(world.folder / folder, world.random)
    lenient = {"checks.max_removed": 1, "exclude.speakers": ["ann", "bo", "cy", "di"]}
    assert not build(world, partition="a", changes=lenient, repair=True).status
    build(world, partition="b", changes={"exclude.speakers": []}, repair=False)
