"""Two functions for `batches(augment=...)`: `python augmenting.py DATASET NOISE`.

Build DATASET with `--set shards.audio=true`, and NOISE from a folder of recordings with `--set source.layout=audio`.
They are classes so that a DataLoader can pickle them for its workers.
"""

import random
import sys
import threading

import numpy as np

import etl_lib


class AddNoise:
    """Adds a random stretch of another dataset, at a signal-to-noise ratio of 5 to 20 dB."""

    def __init__(self, noise):
        self.clips = [utterance["audio"] for utterance in noise.utterances(audio=True, features=False)]

    def __call__(self, samples, rng):
        clip = self.clips[rng.integers(len(self.clips))]
        noise = clip.take(np.arange(len(samples)) + rng.integers(len(clip)), mode="wrap")
        gain = samples.std() / (noise.std() + 1e-9) * 10 ** (-rng.uniform(5, 20) / 20)
        return samples + gain * noise


class Audiomentations:
    """Applies a transform of audiomentations, so that a resumed epoch gets the same samples.

    That library draws from Python's and NumPy's global generators, and keeps what it drew in the transform. So the
    loader's threads take turns, and each seeds those generators from the utterance's own.
    """

    turn = threading.Lock()

    def __init__(self, transform, sample_rate):
        self.transform, self.sample_rate = transform, sample_rate

    def __call__(self, samples, rng):
        with self.turn:
            random.seed(seed := int(rng.integers(2**32)))
            np.random.seed(seed)
            return self.transform(samples, self.sample_rate)


def main(speech_uri, noise_uri):
    from audiomentations import AddGaussianSNR, Compose, Gain, LowPassFilter

    dataset, noise = etl_lib.open_dataset(speech_uri), etl_lib.open_dataset(noise_uri)
    if noise.sample_rate != dataset.sample_rate:
        sys.exit(f"Build {noise_uri} with --set features.sample_rate={dataset.sample_rate}.")
    transform = Compose([Gain(p=0.5), LowPassFilter(min_cutoff_freq=2000, p=0.3), AddGaussianSNR(p=0.5)])
    for augment in AddNoise(noise), Audiomentations(transform, dataset.sample_rate):
        batches = dataset.batches("train", speeds=(0.9, 1.0, 1.1), augment=augment, audio=True)
        power = sum(float(np.square(batch.audio).sum()) for batch in batches)
        print(f"{type(augment).__name__}: {len(batches)} batches, with an energy of {power:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
