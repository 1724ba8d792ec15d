"""The built-in functions, against NumPy and ml_dtypes."""

import numpy as np
import pytest

import tensorhold as ps

from . import dtypes
from .dtypes import assert_identical

NUMBERS = [*dtypes.INTEGERS, *dtypes.FLOATS]
COMPUTED = [np.dtype(bool), *NUMBERS]


def sample(dtype, seed):
    """Small enough that sums and products fit every dtype."""
    random = np.random.default_rng(seed)
    return (
        random.uniform(-8, 8, (7, 9)) if dtype in dtypes.FLOATS else random.integers(11, size=(7, 9))
    ).astype(dtype)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_add_and_mul(shared_client, dtype):
    a, b = sample(dtype, 1), sample(dtype, 2)[::-1]
    assert_identical(shared_client.call("ps-0", "add", a, b), a + b)
    assert_identical(shared_client.call("ps-0", "mul", a, b), a * b)


@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
def test_scale(shared_client, dtype):
    a = sample(dtype, 3)
    assert_identical(shared_client.call("ps-0", "scale", a, -1.5), a * dtype.type(-1.5))


@pytest.mark.parametrize("dtype", [np.dtype(each) for each in ("int64", "float32", "float64")], ids=str)
def test_sum(shared_client, dtype):
    a = sample(dtype, 4)
    assert shared_client.call("ps-0", "sum", a) == pytest.approx(a.sum(dtype=np.float64), rel=1e-6)
    assert shared_client.call("ps-0", "sum", a[:0]) == 0


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_zeros(shared_client, dtype):
    for shape in [(), (0, 2), (3, 5)]:
        assert_identical(shared_client.call("ps-0", "zeros", shape, dtype.name), np.zeros(shape, dtype))


@pytest.mark.parametrize("source", COMPUTED, ids=str)
def test_cast(shared_client, source):
    a = np.abs(sample(source, 5))
    for target in COMPUTED:
        expected = a.astype(np.float64).astype(target)
        assert_identical(shared_client.call("ps-0", "cast", a, target.name), expected)


def test_calls_chain_on_unfinished_results_across_owners(shared_client):
    a, b = np.arange(6.0), np.full(6, 2.0)
    total = shared_client.remote("ps-1", "add", shared_client.put(a, on="ps-0"), b)
    product = shared_client.remote("ps-0", "mul", total, total)
    assert_identical(product.to_here(), (a + b) ** 2)
    assert (product.owner, product.type(), product.confirmed) == ("ps-0", "Tensor", True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("add", np.ones(2), np.ones(3)), r"\(2,\).*\(3,\)"),
        (("zeros", [-1], "float32"), "-1"),
        (("cast", np.ones(2), "float33"), "float33"),
    ],
)
def test_what_a_builtin_throws_is_explained(shared_client, call, message):
    with pytest.raises(ps.RemoteError, match=message) as raised:
        shared_client.call("ps-0", *call)
    assert raised.value.type == "InvalidArgument"


def test_a_wrong_type_shows_the_signature(shared_client):
    with pytest.raises(ps.InvalidArgument, match=r"add\(a: Tensor, b: Tensor\)"):
        shared_client.call("ps-0", "add", np.ones(2), "text")
