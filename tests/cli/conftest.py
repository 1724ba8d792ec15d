import itertools
import json

import ml_dtypes  # noqa: F401 (gives NumPy the names of the narrow floats)
import numpy as np
import pytest
import safetensors.numpy
from support.programs import run

import tensorhold as ps


def rows_of(table):
    """As dicts by heading. Cells are at least two spaces apart."""
    lines = table.splitlines()
    headings, *rows = ([cell.strip() for cell in line.split("  ") if cell.strip()] for line in lines)
    return [dict(zip(headings, row, strict=True)) for row in rows]


class Psctl:
    """psctl, pointed at one cluster. Each method checks the exit status."""

    def __init__(self, program, address):
        self.command = (program, "--addr", address, "--timeout", "30s")

    def __call__(self, *words, status=0, **options):
        result = run(*self.command, *words, **options)
        assert result.returncode == status, result.stderr
        return result

    def json(self, *words, status=0):
        return json.loads(self(*words, "-o", "json", status=status).stdout)

    def tables(self, *words, status=0):
        return list(map(rows_of, self(*words, status=status).stdout.split("\n\n")))

    def table(self, *words, status=0):
        (only,) = self.tables(*words, status=status)
        return only


@pytest.fixture
def ctl_for(psctl):
    return lambda address: Psctl(psctl, address)


@pytest.fixture
def ctl(ctl_for, cluster):
    return ctl_for(cluster.address)


@pytest.fixture
def alice(cluster):
    with ps.connect(cluster.address, name="alice") as client:
        yield client


@pytest.fixture
def bob(cluster):
    with ps.connect(cluster.address, name="bob") as client:
        yield client


@pytest.fixture
def saved(tmp_path):
    """Saves a dict with safetensors, or an array with NumPy, under a name that does not tell which."""
    paths = (tmp_path / f"input-{number}" for number in itertools.count())

    def save(content):
        path = next(paths)
        if isinstance(content, dict):
            safetensors.numpy.save_file(content, path, metadata={"format": "np"})
        else:
            with path.open("wb") as file:
                np.save(file, content)
        return path

    return save


@pytest.fixture
def every_dtype():
    """Random bits, NaNs among them, in each dtype. The odd sizes would leave wider dtypes unaligned."""
    names = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    names += ["float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"]
    random = np.random.default_rng(0)
    arrays = {
        name: np.frombuffer(random.bytes(15 * np.dtype(name).itemsize), name).reshape(3, 5) for name in names
    }
    return arrays | {"bool": np.array([True, False, True]), "0-d": np.array(7), "émpty": np.zeros((0, 2))}
