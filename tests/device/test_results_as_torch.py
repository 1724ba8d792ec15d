"""With tensors="torch", GPU tensors arrive as torch's."""

import numpy as np
from numpy.testing import assert_array_equal

import tensorhold as ps

VALUES = np.arange(6, dtype=np.float32)


def test_a_fetch_to_a_gpu_gives_torch_tensors_on_any_stream(rig, torch, cluster):
    with ps.connect(cluster.address, tensors="torch") as client:
        ref = client.put({0: VALUES})
        future = ref.to_here_async(device="cuda:0")
        for value in (ref.to_here(device="cuda:0"), future.result()):
            assert type(value[0]) is torch.Tensor
            assert_array_equal(rig.read(value[0]), VALUES)
        with rig.new_stream():
            assert future.result()[0] is value[0]
            assert_array_equal(rig.read(value[0]), VALUES)


def test_a_served_function_gets_torch_tensors_on_the_gpu(rig, torch):
    def read(x: torch.Tensor):
        return type(x) is torch.Tensor, rig.read(x)

    with (
        ps.serve(functions={"read": read}, devices=["cuda:0"], tensors="torch") as server,
        ps.connect(server.address) as client,
    ):
        is_tensor, values = client.call("ps-0", "read", client.put(VALUES, device="cuda:0"))
    assert is_tensor
    assert_array_equal(values, VALUES)
