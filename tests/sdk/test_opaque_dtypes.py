"""Complex and E8M0 tensors are kept bit for bit, and nothing computes with them."""

import numpy as np
import pytest

import tensorhold as ps

from .dtypes import OPAQUE, assert_identical, random_bits

pytestmark = pytest.mark.parametrize("dtype", OPAQUE, ids=str)


def test_a_set_carries_them_beside_its_weights(tidied_client, dtype):
    # Large enough to be cut between the owners and into chunks, and neither contiguous nor aligned.
    first = random_bits(dtype, ((3 << 20) // dtype.itemsize // 3, 3)).T
    second = np.frombuffer(b"\0" + random_bits(dtype, first.shape, seed=1).tobytes(), dtype, offset=1)
    model = tidied_client.parameters("m", {"w": np.zeros(3), "kept": first}, optimizer=ps.Sum())
    assert model.trainable_keys() == ["w"]
    assert_identical(model.push_pull({"w": np.ones(3)}, dtype="float16")["kept"], first)

    model.assign({"kept": second.reshape(first.shape)})
    out = np.empty(first.shape[::-1], dtype).T
    model.pull(out={"kept": out})
    assert out.tobytes() == second.tobytes()


def test_a_gradient_or_a_cast_is_refused_by_name(tidied_client, dtype):
    kept = random_bits(dtype, 4)
    model = tidied_client.parameters("m", {"w": np.zeros(4), "kept": kept}, optimizer=ps.SGD(lr=1))
    table = tidied_client.table("t", 4, init=ps.Zeros(), optimizer=ps.SGD(lr=1))
    for misuse in (
        lambda: model.push({"kept": kept}),
        lambda: model.push({"kept": np.ones(4)}),
        lambda: model.push({"w": kept}),
        lambda: model.assign({"kept": np.ones(4)}),
        lambda: model.assign({"w": kept}),
        lambda: model.pull(out={"kept": np.ones(4)}),
        lambda: model.pull(dtype=dtype),
        lambda: table.pull(kept),
        lambda: table.push(1, kept),
        lambda: table.pull(1, out=kept.copy()),
    ):
        with pytest.raises(ps.InvalidArgument, match=dtype.name):
            misuse()
    assert_identical(model.pull()["kept"], kept)
    assert (model.version, len(table)) == (0, 0)


def test_the_built_in_functions_copy_them_and_refuse_arithmetic(shared_client, dtype):
    kept = random_bits(dtype, 4)
    assert_identical(shared_client.call("ps-0", "cast", kept, dtype.name), kept)
    assert shared_client.call("ps-0", "zeros", [2], dtype.name).tobytes() == bytes(2 * dtype.itemsize)
    for call in (
        ("add", kept, kept),
        ("mul", kept, kept),
        ("scale", kept, 2.0),
        ("sum", kept),
        ("cast", kept, "float32"),
        ("cast", np.ones(4), dtype.name),
    ):
        with pytest.raises(ps.Error, match=f"{dtype.name}.*only stored and sent"):
            shared_client.call("ps-0", *call)


def test_they_outlast_a_restart(tmp_path, dtype):
    kept = {"small": random_bits(dtype, ()), "large": random_bits(dtype, (300, 500)), "odd": np.ones(3, "i1")}
    with ps.local_cluster(owners=2, data_dir=tmp_path) as cluster, ps.connect(cluster.address) as client:
        client.parameters("m", kept | {"w": np.zeros(3)}, optimizer=ps.Adam())
        client.publish("p", kept)
        for owner in cluster.owners:
            owner.stop()
            owner.start()
        for pulled in (client.parameters("m").pull(), client.latest("p").pull()):
            for key, expected in kept.items():
                assert_identical(pulled[key], expected)
