"""psctl export, of files that the safetensors package and NumPy read."""

import io
import resource
import threading

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import tensorhold as ps

MATRIX = np.arange(15, dtype=np.float32).reshape(5, 3)


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture
def model(alice):
    return alice.parameters("model", {"w": MATRIX, "h": MATRIX.astype("bfloat16")})


def as_numpy_saves(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_a_set_has_the_bits_that_safetensors_would_write(ctl, alice, every_dtype, folder):
    alice.parameters("m", every_dtype)
    (row,) = ctl.json("export", "m", folder / "m.safetensors")
    written = (folder / "m.safetensors").read_bytes()
    assert dict(safetensors.deserialize(written)) == dict(
        safetensors.deserialize(safetensors.numpy.save(every_dtype))
    )
    assert (row["keys"], row["bytes"]) == (len(every_dtype), len(written))


def test_npy_is_byte_for_byte_what_numpy_writes(ctl, alice, every_dtype, folder):
    arrays = {
        key: array
        for key, array in every_dtype.items()
        if key not in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
    }
    arrays |= {
        f"rank {rank}": np.ones((1,) * rank) for rank in (14, 15, 36, 64)
    }  # around the steps of padding
    alice.parameters("m", arrays)
    for key, array in arrays.items():
        ctl("export", "m", folder / "a.npy", "--key", key, "--yes")
        assert (folder / "a.npy").read_bytes() == as_numpy_saves(array), key


@pytest.mark.parametrize("file", ["a.npy", "a.safetensors"])
def test_a_bare_tensor_reads_back(ctl, alice, folder, file):
    alice.parameters("bare", MATRIX)
    ctl("export", "bare", folder / file)
    ctl("import", "copy", folder / file)
    assert_array_equal(alice.parameters("copy").pull(), MATRIX, strict=True)


def test_a_set_in_training_is_exported_at_one_version(ctl_for, folder):
    ones = {key: np.ones(3_000_000, np.float32) for key in "ab"}
    with ps.local_cluster(owners=1) as cluster, ps.connect(cluster.address) as client:
        model = client.parameters("m", ones, optimizer=ps.Sum())
        done = threading.Event()

        def train():
            while not done.is_set():
                model.push(ones)

        trainer = threading.Thread(target=train)
        trainer.start()
        try:
            (row,) = ctl_for(cluster.address).json("export", "m", folder / "m.safetensors")
        finally:
            done.set()
            trainer.join()
    for array in safetensors.numpy.load_file(folder / "m.safetensors").values():
        assert (array == 1 + row["version"]).all()


def test_an_open_round_does_not_hold_up_an_export(ctl, alice, folder):
    alice.parameters("m", MATRIX, optimizer=ps.Sum(), consistency=ps.Sync(workers=2)).push(MATRIX)
    ctl("export", "m", folder / "m.npy")
    assert_array_equal(np.load(folder / "m.npy"), MATRIX)


def test_a_publication_gives_its_current_version(ctl, alice, folder):
    alice.publish("p", {"old": MATRIX})
    alice.publish("p", {"new": 2 * MATRIX})
    assert ctl.json("export", "p", folder / "p.safetensors")[0]["version"] == 2
    np.testing.assert_equal(safetensors.numpy.load_file(folder / "p.safetensors"), {"new": 2 * MATRIX})


@pytest.mark.parametrize("count", [0, 5, 400_001])
def test_a_table_reads_back(ctl, alice, folder, count):
    ids = (np.arange(count) - 2) * 2**40
    rows = np.random.default_rng(0).random((count, 7), np.float32)
    alice.table("t", dim=7, init=ps.Zeros()).assign(ids, rows)
    assert ctl.json("export", "t", folder / "t.safetensors")[0]["rows"] == count
    read = safetensors.numpy.load_file(folder / "t.safetensors")
    order = read["ids"].argsort()
    assert_array_equal(read["ids"][order], ids, strict=True)
    assert_array_equal(read["rows"][order], rows, strict=True)

    ctl("import", "copy", folder / "t.safetensors")
    copy = alice.table("copy")
    assert len(copy) == count
    assert_array_equal(copy.pull(ids), rows)


def test_a_table_is_a_matrix_only_if_its_ids_are_row_numbers(ctl, alice, folder):
    table = alice.table("t", dim=3, init=ps.Zeros())
    table.assign(np.arange(5), MATRIX)
    ctl("export", "t", folder / "t.npy")
    table.remove(np.array([1]))
    assert "not 0 to 3" in ctl("export", "t", folder / "t.npy", "--yes", status=1).stderr
    assert (folder / "t.npy").read_bytes() == as_numpy_saves(MATRIX)


def test_a_file_is_replaced_only_with_consent_and_stays_private(ctl, model, folder):
    file = folder / "w.npy"
    file.write_text("precious")
    file.chmod(0o600)
    assert "confirm with --yes" in ctl("export", "model", file, "--key", "w", status=2).stderr
    assert file.read_text() == "precious"
    ctl("export", "model", file, "--key", "w", "--yes")
    assert_array_equal(np.load(file), MATRIX)
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_failed_write_leaves_the_old_file_and_no_other(ctl, model, folder):
    file = folder / "m.safetensors"
    file.write_text("precious")
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))}
    assert "File too large" in ctl("export", "model", file, "--yes", status=1, **limit).stderr
    assert {path: path.read_text() for path in folder.iterdir()} == {file: "precious"}


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("model m.pt", 2, "must end in .safetensors or .npy"),
        ("modle m.npy", 1, "did you mean 'model'?"),
        ("model m.npy", 1, "pick one of 'w', 'h' with --key"),
        ("model m.npy --key h", 1, ".npy has no bfloat16"),
        ("model m.npy --key x", 1, "'model' has no key 'x'"),
        ("model absent/m.safetensors", 1, "No such file"),
        ("ref m.npy", 1, "it is a reference"),
    ],
)
def test_a_refusal_leaves_no_file(ctl, alice, model, folder, words, status, message):
    alice.bind("ref", alice.put(1))
    assert message in ctl("export", *words.split(), status=status, cwd=folder).stderr
    assert list(folder.iterdir()) == []
