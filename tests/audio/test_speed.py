import numpy as np
import pytest

from etl_lib.audio.speed import at_speed


def tone(cycles_a_sample, times):
    return 0.9 * np.sin(2 * np.pi * cycles_a_sample * times)


@pytest.mark.parametrize("speed", [0.5, 0.9, 0.997, 1.1, 1.25, 1.333, 2])
def test_a_tone_comes_out_at_the_new_times_and_nothing_folds_back(speed):
    count, band = round(5000 / speed), 0.5 / max(speed, 1)
    for share in (0.01, 0.4, 0.84):
        played = at_speed(tone(share * band, np.arange(5000)), speed, count)
        assert np.abs(played - tone(share * band, np.arange(count) * speed))[100:-100].max() < 1e-3
    if speed >= 1.1:
        assert np.abs(at_speed(tone(1.07 * band, np.arange(5000)), speed, count))[100:-100].max() < 1e-3


@pytest.mark.parametrize("speed", [0.5, 0.9, 1.1, 2])
def test_any_length_stays_within_full_scale_and_starts_as_a_longer_one_does(speed):
    square = np.where(np.arange(70) % 9 < 4, 1, -1).astype(np.float32)
    for length in range(1, 70):
        played = at_speed(square[:length], speed, count := max(round(length / speed), 1))
        assert np.abs(played).max() <= 1
        assert np.array_equal(played, at_speed(np.pad(square[:length], (0, 200)), speed, count + 50)[:count])
