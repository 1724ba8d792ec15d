import itertools

import pytest
from cluster.conftest import connect, stack  # noqa: F401 (fixtures)

from replicas.rig import PARTITIONS, Rig


@pytest.fixture
def start(stack, connect, tmp_path):  # noqa: F811
    """start(owners, *flags) gives a Rig whose partitions are all ok."""
    folders = (tmp_path / f"cluster-{number}" for number in itertools.count())

    def start_rig(owners=3, *flags, copies=2, partitions=PARTITIONS, durable=False):
        flags = ("--partitions", str(partitions), *flags)
        return Rig(stack, connect, owners, flags, copies, next(folders) if durable else None)

    return start_rig


@pytest.fixture(params=[False, True], ids=["in memory", "on disk"])
def durable(request):
    return request.param
