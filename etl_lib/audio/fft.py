"""The power spectra of LANES real frames at once.

Row n of a block holds sample n of each frame. Read in pairs, the rows are a complex signal of half the length, whose
FFT is taken in place and then unfolded into that of the real one.
"""

import numpy as np

from etl_lib.audio.lanes import CACHE_LINE, Lanes, every, get, inlined, look_up, prefetch, put, stage

Complex = tuple[Lanes, Lanes]


@stage
def first_passes(block: np.ndarray, size: int, circle: np.ndarray, upcoming: int) -> None:
    """Split the FFT until only transforms of four points are left. Radix 4 halves the passes over the block.

    Meanwhile the memory from the address `upcoming` on is brought into the cache, a line with each butterfly. Else a
    quarter of the kernel's time goes to waiting for samples; and asked for all at once, they come little sooner.
    """
    transforms, rows = 1, size  # how many transforms there are, and the rows of each
    if size & 0x55555555:  # half the size is not a power of 4, so one pass has radix 2
        transforms, rows = 2, size // 2
        for row in range(0, rows, 2):
            a, b = _get(block, row), _get(block, row + rows)
            _put(block, row, _add(a, b))
            _put(block, row + rows, _turn(_subtract(a, b), _point(circle, row)))
    while rows > 8:
        quarter = rows // 4
        for transform in range(transforms):
            for place in range(quarter // 2):
                row, angle = transform * rows + 2 * place, 2 * place * transforms
                a, b, c, d = _butterfly(block, row, quarter)
                _put(block, row, a)
                _put(block, row + quarter, _turn(c, _point(circle, 2 * angle)))
                _put(block, row + 2 * quarter, _turn(b, _point(circle, angle)))
                _put(block, row + 3 * quarter, _turn(d, _point(circle, 3 * angle)))
                prefetch(upcoming)
                upcoming += CACHE_LINE
        transforms, rows = 4 * transforms, quarter


@stage
def last_pass(block: np.ndarray, size: int, circle: np.ndarray, group_rows: np.ndarray, power: np.ndarray) -> None:
    """Finish the FFT and unfold it, without storing it in between. Row k of `power` gets 4 times the power of bin k.

    The four points at `group_rows[k]` give bin k and those 1, 2 and 3 eighths of the size above it. To unfold them
    takes their mirror images, which are the four of another group in reverse.
    """
    half, eighth = size // 2, size // 8
    for low in range(eighth // 2 + 1):
        a, b, c, d = _butterfly(block, group_rows[np.uint64(low)], 2)
        if low:
            d_mirror, c_mirror, b_mirror, a_mirror = _butterfly(block, group_rows[np.uint64(eighth - low)], 2)
        else:
            a_mirror, b_mirror, c_mirror, d_mirror = a, d, c, b
        _unfold(a, a_mirror, low, half, circle, power)
        _unfold(b, b_mirror, low + eighth, half, circle, power)
        _unfold(c, c_mirror, low + 2 * eighth, half, circle, power)
        _unfold(d, d_mirror, low + 3 * eighth, half, circle, power)


@inlined
def _unfold(value: Complex, mirror: Complex, at: int, half: int, circle: np.ndarray, power: np.ndarray) -> None:
    """Separate the spectra of the even and the odd samples, and join them into the bins `at` and `half - at`."""
    even = value[0] + mirror[0], value[1] - mirror[1]
    odd = value[1] + mirror[1], mirror[0] - value[0]
    cos, sin = _point(circle, at)
    # even + turn(odd) and even - turn(odd), in the order that makes each step one fused multiply-add
    low = even[0] + odd[0] * cos + odd[1] * sin, even[1] + odd[1] * cos - odd[0] * sin
    high = every(2) * even[0] - low[0], every(2) * even[1] - low[1]
    put(power, at, low[0] * low[0] + low[1] * low[1])
    put(power, half - at, high[0] * high[0] + high[1] * high[1])


@inlined
def _butterfly(block: np.ndarray, row: int, stride: int) -> tuple[Complex, Complex, Complex, Complex]:
    """Return the four-point DFT of the values that lie `stride` rows apart."""
    a, b = _get(block, row), _get(block, row + stride)
    c, d = _get(block, row + 2 * stride), _get(block, row + 3 * stride)
    even, odd, near = _add(a, c), _add(b, d), _subtract(a, c)
    far = b[1] - d[1], d[0] - b[0]  # (b - d) times -i
    return _add(even, odd), _add(near, far), _subtract(even, odd), _subtract(near, far)


@inlined
def _get(block: np.ndarray, row: int) -> Complex:
    return get(block, row), get(block, row + 1)


@inlined
def _put(block: np.ndarray, row: int, value: Complex) -> None:
    put(block, row, value[0])
    put(block, row + 1, value[1])


@inlined
def _add(a: Complex, b: Complex) -> Complex:
    return a[0] + b[0], a[1] + b[1]


@inlined
def _subtract(a: Complex, b: Complex) -> Complex:
    return a[0] - b[0], a[1] - b[1]


@inlined
def _point(circle: np.ndarray, angle: int) -> Complex:
    """Return the cosine and the sine of 2 pi angle / size."""
    return look_up(circle, 2 * angle), look_up(circle, 2 * angle + 1)


@inlined
def _turn(value: Complex, point: Complex) -> Complex:
    """Turn clockwise by the point's angle."""
    return value[0] * point[0] + value[1] * point[1], value[1] * point[0] - value[0] * point[1]
