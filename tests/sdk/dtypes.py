"""Every dtype that Tensorhold has, and arrays of them."""

import ml_dtypes
import numpy as np

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [
    np.dtype(each)
    for each in (
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e5m2,
        "float16",
        ml_dtypes.bfloat16,
        "float32",
        "float64",
    )
]
OPAQUE = [np.dtype(each) for each in (ml_dtypes.float8_e8m0fnu, "complex64", "complex128")]
ALL = [np.dtype(bool), *INTEGERS, *FLOATS, *OPAQUE]


def random_bits(dtype, shape, seed=0):
    """An array that may hold any value of its dtype, NaNs and infinities too."""
    limit = 2 if dtype == np.dtype(bool) else 256
    size = int(np.prod(shape)) * dtype.itemsize
    return np.random.default_rng(seed).integers(limit, size=size, dtype=np.uint8).view(dtype).reshape(shape)


def assert_identical(actual, expected):
    assert type(actual) is np.ndarray
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()
