"""batches(speeds=..., augment=...), and `featurize`."""

import io
import pickle
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import python_speech_features as psf
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import etl_lib
from etl_lib import DataError, UsageError, open_dataset
from etl_lib.audio.framing import frames_in
from etl_lib.loader.augmenting import Augmenter
from etl_lib.loader.batches import Loader, Utterances
from etl_lib.loader.buckets import Bucketing
from etl_lib.loader.mix import Mix, _fraction
from etl_lib.settings import FeatureSettings
from tests.corpus import Corpus, wav

pytestmark = pytest.mark.xdist_group("augmenting")

SPEEDS = (0.9, 1.0, 1.1)
TIGHT = "ab" * 24  # half a second has 49 frames, and CTC needs 48 of them


def hiss(samples, rng):
    samples += rng.normal(0, 0.01, len(samples))
    return samples


OPTIONS = {"speeds": SPEEDS, "augment": hiss, "audio": True, "batch_frames": 400}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    corpus = Corpus(tmp_path_factory.mktemp("augmented") / "corpus")
    for number in range(40):
        corpus.add(f"u{number}", seconds=0.3 + number / 50, split="train")
    corpus.add("tight", text=TIGHT, split="train")
    return corpus


@pytest.fixture(scope="module", params=["shards.audio", "shards.features"])
def dataset(corpus, request, tmp_path_factory):
    plain = {"features.normalize": "none", "checks.stride": 1, request.param: request.param == "shards.audio"}
    corpus.build(uri := tmp_path_factory.mktemp("dataset"), plain)
    return open_dataset(uri)


def rows(batches):
    """Each utterance's id, samples and features. All padding must be zeros."""
    for batch in batches:
        for row in np.flatnonzero(batch.id):
            samples, frames = batch.audio_len[row], batch.feat_len[row]
            assert not batch.audio[row, samples:].any()
            assert not batch.feat[row, frames:].any()
            yield batch.id[row], np.asarray(batch.audio[row, :samples]), batch.feat[row, :frames]


def as_bytes(batches):
    return [(name, samples.tobytes(), feat.tobytes()) for name, samples, feat in rows(batches)]


def pitch(samples):
    return np.abs(np.fft.rfft(samples, 2**18)).argmax()


def test_features_are_those_of_the_changed_samples(corpus, dataset):
    speeds = Counter()
    for name, samples, feat in rows(dataset.batches("train", **OPTIONS)):
        own = soundfile.read(io.BytesIO(corpus.store.read(f"{name}.wav")))[0]
        speeds[speed := round(len(own) / len(samples), 2)] += 1
        assert pitch(samples) / pitch(own) == pytest.approx(speed, abs=0.002)
        scaled = samples.astype(float) * 2**15
        heard = scaled if dataset._version.settings.shards.features else scaled.round()
        np.testing.assert_allclose(feat[:, :, 0], psf.mfcc(heard), atol=0.002)
        assert np.array_equal(feat, dataset.featurize(samples, 16000))
    assert (sorted(speeds), speeds.total()) == (list(SPEEDS), 41)


def test_a_speed_of_one_changes_nothing(dataset):
    plain, same = (sorted(as_bytes(dataset.batches("train", audio=True, **more))) for more in ({}, {"speeds": [1]}))
    assert plain == same


@pytest.mark.parametrize(
    "others", [{"world_size": 3}, {"shuffle": "window", "world_size": 2}, {"shuffle": False}, {"pad": "longest"}]
)
def test_an_utterance_depends_only_on_the_seed_and_the_epoch(dataset, others):
    options = OPTIONS | {"seed": 3, "epoch": 2}
    ranks = [
        list(dataset.batches("train", rank=rank, **options | others)) for rank in range(others.get("world_size", 1))
    ]
    assert len({tuple((batch.feat.shape, batch.token.shape, batch.audio.shape) for batch in own) for own in ranks}) == 1
    whole = sorted(as_bytes(dataset.batches("train", **options)))
    assert sorted(row for own in ranks for row in as_bytes(own)) == whole
    assert set(as_bytes(dataset.batches("train", where="seconds > 0.7", **options))) < set(whole)
    for change in ({"seed": 4}, {"epoch": 3}):
        assert set(as_bytes(dataset.batches("train", **options | change))).isdisjoint(whole)


def test_a_repeated_utterance_is_changed_anew_each_time(dataset):
    assert len(set(as_bytes(dataset.batches("train", weights={"main": 3}, **OPTIONS)))) == 3 * 41


def test_resuming_gives_the_same_bytes_and_refuses_other_speeds(dataset):
    batches = dataset.batches("train", epoch=1, **OPTIONS)
    whole = list(batches)
    next(batches), next(batches)
    resumed = pickle.loads(pickle.dumps(dataset.batches("train", **OPTIONS)))
    resumed.load_state_dict(batches.state_dict())
    assert as_bytes(resumed) == as_bytes(whole[2:])
    for change in ({"speeds": (0.9, 1.0, 1.101)}, {"augment": None}):
        with pytest.raises(UsageError, match="augmentation"):
            dataset.batches("train", **OPTIONS | change).load_state_dict(batches.state_dict())


def test_no_utterance_gets_too_short_for_its_transcript(dataset):
    def lengths(speeds):
        epochs = (dataset.batches("train", epoch=epoch, speeds=speeds, where="id = 'tight'") for epoch in range(12))
        return {int(batches[0].feat_len[0]) for batches in epochs}

    assert lengths((0.9, 1.02, 1.1)) == {55, 48, 49}
    assert lengths(2) == {49}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from([1, 7, 300, 5000]),
    st.lists(st.sampled_from([0.5, 0.9, 1, 1.1, 2]), min_size=1, max_size=4),
    st.sampled_from([(1,), (1, 3), (0.3, 2.5)]),
    st.integers(1, 3),
    st.sampled_from(["mfcc", "kaldi_fbank"]),
)
def test_every_epoch_fits_the_same_steps_and_shapes(count, speeds, weights, world_size, kind):
    random, analysis = np.random.default_rng(count), FeatureSettings(kind=kind).analysis
    samples = random.integers(400, 60_000, count)
    frames, hashes = frames_in(samples, analysis), random.integers(2**63, size=count).astype(np.uint64)
    tokens = random.integers(1, frames + 1)
    augmenter = Augmenter(tuple(sorted(speeds)), None, 0, analysis, hashes, samples, tokens)
    mix = Mix(samples, np.arange(count) % len(weights), [_fraction("", weight) for weight in weights])
    utterances = Utterances(frames, tokens, (1, 1), None, mix=mix, samples=samples, augmenter=augmenter)
    loader = Loader(utterances, Bucketing(2000, world_size=world_size), seed=0)
    for epoch in range(4):
        plan = loader.plan(epoch)
        assert len(plan.items) <= plan.end.max(initial=0)
        for step in range(loader.steps):
            slots, shape = slice(plan.start[step], plan.end[step]), loader.shapes[plan.bucket[step]]
            longest = utterances.lengths(plan.items[slots], plan.draws[slots]).longest()
            assert np.less_equal(longest, (*shape[1:], loader._sample_widths[plan.bucket[step]])).all()


def test_room_for_every_epoch_costs_little_padding(data):
    samples = (np.loadtxt(data / "durations/train-clean-100.txt") * 16000).astype(np.int64)
    frames, ones = frames_in(samples, analysis := FeatureSettings().analysis), np.ones_like(samples)
    augmenter = Augmenter(SPEEDS, None, 0, analysis, np.arange(len(samples), dtype=np.uint64), samples, ones)
    loader = Loader(Utterances(frames, ones, (1, 1), None, augmenter=augmenter), Bucketing(), seed=0)
    plan = loader.plan(0)
    room = sum(loader.shapes[bucket].rows * loader.shapes[bucket].frames for bucket in plan.bucket)
    assert augmenter.lengths(plan.items, plan.draws)[1].sum() > 0.965 * room


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speeds": ()}, "Give numbers from 0.5 to 2"),
        ({"speeds": "0.9"}, "Give numbers"),
        ({"speeds": (90, 100)}, "Give numbers"),
        ({"speeds": [float("nan")]}, "Give numbers"),
        ({"augment": [hiss]}, "Give one function"),
        ({"augment": lambda samples, rng: samples[1:]}, r"samples of \w+, and returned float32 of shape"),
        ({"augment": lambda samples, rng: None}, "Return as many samples"),
        ({"augment": lambda samples, rng: samples.astype(np.int16)}, "as floats"),
        ({"augment": lambda samples, rng: samples * np.nan}, "NaN"),
    ],
)
def test_mistakes_are_named(dataset, options, message):
    with pytest.raises(UsageError, match=message):
        list(dataset.batches("train", **options))


def test_the_functions_own_error_comes_through_with_the_id(dataset):
    with pytest.raises(ZeroDivisionError, match="raised this on tight"):
        list(dataset.batches("train", where="id = 'tight'", augment=lambda samples, rng: 1 / 0))


def test_records_without_samples_name_the_setting(made):
    with pytest.raises(UsageError, match=r"speeds and augment need .* shards\.audio=true"):
        open_dataset(made.uri).batches("train", speeds=SPEEDS)


@pytest.mark.slow
def test_tf_dataset_gives_the_same_epochs(dataset):
    elements = list(dataset.tf_dataset("train", **OPTIONS).repeat(2))
    batches = [batch for epoch in (0, 1) for batch in dataset.batches("train", epoch=epoch, **OPTIONS)]
    for element, batch in zip(elements, batches, strict=True):
        assert np.array_equal(element["feat"], batch.feat)


@pytest.mark.slow
def test_a_dataloaders_workers_give_the_same_bytes(dataset):
    data = pytest.importorskip("torch.utils.data")
    workers = data.DataLoader(dataset.batches("train", **OPTIONS), batch_size=None, num_workers=2, timeout=120)
    for theirs, batch in zip(workers, dataset.batches("train", **OPTIONS), strict=True):
        assert np.array_equal(theirs.feat, batch.feat)


@pytest.mark.slow
@pytest.mark.parametrize("dataset", ["shards.features"], indirect=True)
def test_the_example_repeats_itself(dataset, tmp_path):
    pytest.importorskip("audiomentations")
    (tmp_path / "noise").mkdir()
    soundfile.write(tmp_path / "noise/hum.wav", np.random.default_rng(0).normal(0, 0.1, 8000), 8000)
    etl_lib.build(tmp_path / "noise", tmp_path / "noises", settings={"source.layout": "audio"})
    command = [sys.executable, Path(__file__).parents[2] / "examples/augmenting.py", dataset.uri, tmp_path / "noises"]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2))
    assert first == second
    assert [line.partition(":")[0] for line in first.splitlines()] == ["AddNoise", "Audiomentations"]


@pytest.mark.parametrize("stored", [True, False])
def test_featurize_gives_what_a_record_holds(tmp_path, stored):
    corpus = Corpus(tmp_path / "corpus")
    corpus.add("narrow", audio=wav(1, rate=8000), split="train")
    sides = np.random.default_rng(0).integers(-2000, 2000, (22_050, 2), np.int16)
    soundfile.write(file := io.BytesIO(), sides, 44_100, format="WAV")
    corpus.add("stereo", audio=file.getvalue(), split="train")
    soundfile.write(file := io.BytesIO(), sides[:8000], 16_000, format="WAV")  # its mix has halves, at the right rate
    corpus.add("mixed", audio=file.getvalue(), split="train")
    corpus.build(tmp_path / "dataset", {"features.kind": "kaldi_fbank", "shards.features": stored})
    dataset = open_dataset(tmp_path / "dataset")
    for utterance in dataset.utterances():
        for dtype in ("float64", "float32", "int16"):
            samples, rate = soundfile.read(utterance["audio"], dtype=dtype)
            assert np.array_equal(dataset.featurize(samples, rate), utterance["feat"])
            assert np.array_equal(dataset.featurize(samples.T, rate), utterance["feat"])
    with pytest.raises(DataError, match="10 ms, which is too short"):
        dataset.featurize(samples[:441], rate)
    with pytest.raises(DataError, match="NaN"):
        dataset.featurize(np.full(8000, np.nan), 8000)
    with pytest.raises(UsageError, match="in Hz"):
        dataset.featurize(samples, 44.1)


def test_the_guides_examples_run(corpus, tmp_path, monkeypatch, capsys):
    corpus.build(tmp_path / "dataset", {"shards.features": False, "checks.stride": 1})
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/guides/augmenting.md").read_text()
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", page)), {})
    assert f"```text\n{capsys.readouterr().out.splitlines()[-1]}\n```" in page
