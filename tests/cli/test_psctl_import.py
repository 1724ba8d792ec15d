"""psctl import, of files that the safetensors package and NumPy wrote."""

import os
import pickle
import pty

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorhold as ps

MATRIX = np.arange(12, dtype=np.float32).reshape(4, 3)


def bits(arrays):
    return {key: (array.dtype, array.shape, array.tobytes()) for key, array in arrays.items()}


@pytest.fixture
def model(alice):
    return alice.parameters(
        "model", {"w": np.zeros((4, 3), np.float32), "n": np.array(0)}, optimizer=ps.SGD(lr=1)
    )


@pytest.fixture
def users(alice):
    table = alice.table("users", dim=3, init=ps.Zeros(), max_rows=100)
    table.assign(np.array([1, 50]), np.full((2, 3), -1.0))
    return table


def test_a_new_set_has_the_bits_of_the_file(ctl, alice, saved, every_dtype):
    (row,) = ctl.json("import", "m", saved(every_dtype))
    assert (row["result"], row["keys"], row["optimizer"]) == ("created", len(every_dtype), None)
    assert bits(alice.parameters("m").pull()) == bits(every_dtype)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_npy_in_every_layout(ctl, alice, tmp_path, version):
    cube = np.arange(24).reshape(2, 3, 4)
    arrays = [
        cube,
        cube.T,
        cube.astype(">f8"),
        cube.astype(">i2").T,
        cube > 5,
        np.array(1.5),
        np.zeros((2, 0)),
    ]
    for number, array in enumerate(arrays):
        with open(tmp_path / "a.npy", "wb") as file:
            np.lib.format.write_array(file, array, (version, 0))
        ctl("import", f"a{number}", tmp_path / "a.npy")
        native = array.astype(array.dtype.newbyteorder("="))
        assert_array_equal(alice.parameters(f"a{number}").pull(), native, strict=True)


def test_optimizer_and_frozen_keys(ctl, alice, saved):
    file = saved({key: np.ones(2, np.float16) for key in ("w", "b", "bn.running_mean", "bn.running_var")})
    ctl(
        "import",
        "m",
        file,
        "--optimizer",
        "SGD,lr=0.5,maximize=true",
        "--frozen",
        "*.running_*",
        "--frozen",
        "b",
    )
    assert [key["name"] for key in ctl.json("describe", "m")[0]["keys"] if key["trainable"]] == ["w"]
    model = alice.parameters("m")
    model.push({"w": np.ones(2)})
    assert_array_equal(model.pull()["w"], [1.5, 1.5])


def test_an_existing_set_is_overwritten_only_with_consent(ctl, model, saved):
    file = saved({"w": MATRIX.astype(np.float16), "n": np.array(3)})
    assert "confirm with --yes" in ctl("import", "model", file, status=2).stderr
    assert not model.pull()["w"].any()
    assert ctl.table("import", "model", file, "--yes")[0]["RESULT"] == "assigned"
    assert bits(model.pull()) == bits({"w": MATRIX, "n": np.array(3)})


@pytest.mark.parametrize(("reply", "status", "n"), [(b"y\n", 0, 3), (b"\n", 1, 0)])
def test_it_asks_on_a_terminal(ctl, model, saved, reply, status, n):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(reply)
        asked = ctl("import", "model", saved(np.array(3)), "--key", "n", status=status, stdin=stdin).stderr
    assert "Overwrite 1 of its 2 keys? [y/N]" in asked
    assert model.pull()["n"] == n


def test_a_file_may_be_one_shard_of_a_set(ctl, model, saved):
    ctl("import", "model", saved({"n": np.array(3)}), "--partial", "--yes")
    assert bits(model.pull()) == bits({"w": 0 * MATRIX, "n": np.array(3)})


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ({"w": MATRIX, "n": np.array([1])}, "", "key 'n' has shape (1,) in the file, but () in the set"),
        ({"w": MATRIX, "n": np.array(1.0)}, "", "key 'n' is float64 in the file, but int64 in the set"),
        ({"w": MATRIX, "n": np.array(1), "x": MATRIX}, "", "the set has no key 'x'"),
        ({"w": MATRIX}, "", "the file lacks 'n'; to leave those as they are, add --partial"),
        ({"w": MATRIX}, "--key x", "has no key 'x' among 'w'"),
        ({"w": MATRIX}, "--table", "not a table"),
        ({"w": MATRIX}, "--optimizer adam", "only for creating"),
        (MATRIX, "", "say with --key which of 'w', 'n'"),
    ],
)
def test_a_file_that_does_not_fit_changes_no_set(ctl, model, saved, content, flags, message):
    assert message in ctl("import", "model", saved(content), "--yes", *flags.split(), status=1).stderr
    assert not model.pull()["w"].any()


def test_a_set_of_several_batches_is_checked_before_the_first(ctl, alice, saved):
    zeros = {key: np.zeros(3_000_000, np.float32) for key in "abc"}
    model = alice.parameters("m", zeros)
    values = {key: np.arange(3_000_000, dtype=np.float32) + ord(key) for key in zeros}
    ctl("import", "m", saved(values | {"c": MATRIX}), "--yes", status=1)
    assert not model.pull()["a"].any()
    ctl("import", "m", saved(values), "--yes")
    assert bits(model.pull()) == bits(values)


def test_a_table_from_one_matrix_of_a_model(ctl, alice, saved):
    file = saved({"wte.weight": MATRIX.astype("bfloat16"), "other": MATRIX})
    ctl(
        "import",
        "t",
        file,
        "--table",
        "--key",
        "wte.weight",
        "--optimizer",
        "sgd,lr=1",
        "--init",
        "constant,value=9",
    )
    table = alice.table("t")
    assert len(table) == 4
    table.push(np.array([0]), np.ones((1, 3)))
    assert_array_equal(table.pull(np.arange(5)), [MATRIX[0] - 1, *MATRIX[1:], [9, 9, 9]])


def test_a_table_of_several_batches_in_fortran_order(ctl, alice, saved):
    matrix = np.random.default_rng(0).random((100, 50_000), np.float32).T
    ctl("import", "t", saved(matrix), "--table")
    assert_array_equal(alice.table("t").pull(np.arange(len(matrix))), matrix)


def test_ids_and_rows_join_those_of_a_table(ctl, users, saved):
    ids = np.array([1, -7, 2**62, 3])
    file = saved({"ids": ids, "rows": MATRIX})
    assert "confirm with --yes" in ctl("import", "users", file, status=2).stderr
    ctl("import", "users", file, "--yes")
    assert_array_equal(users.pull(np.append(ids, 50)), [*MATRIX, [-1, -1, -1]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MATRIX.T, "4 columns, but the table's dim is 3"),
        (MATRIX[0], "not float32 of shape (3,)"),
        (MATRIX.astype(int), "not int64 of shape (4, 3)"),
        (np.ones((101, 3)), "101 rows, but max_rows is 100"),
        ({"a": MATRIX, "b": MATRIX}, "pick one of 'a', 'b' with --key"),
        ({"ids": np.arange(3), "rows": MATRIX}, "integers of shape (4,), not int64 of shape (3,)"),
        ({"ids": np.arange(4.0), "rows": MATRIX}, "integers of shape (4,), not float64"),
    ],
)
def test_a_file_that_does_not_fit_changes_no_table(ctl, users, saved, content, message):
    assert message in ctl("import", "users", saved(content), "--yes", status=1).stderr
    assert len(users) == 2


def test_what_cannot_be_read_is_named_and_creates_nothing(ctl, saved, tmp_path):
    (tmp_path / "model.bin").write_bytes(pickle.dumps(MATRIX))
    (tmp_path / "short").write_bytes(saved({"w": MATRIX}).read_bytes()[:-1])
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    for path, cause in [
        ("model.bin", "a pickle"),
        ("short", "cut short"),
        ("empty", "is empty"),
        ("pipe", "a pipe"),
        ("absent", "No such file"),
        (".", "a folder"),
        (saved({}), "no tensors"),
        (saved(np.array({"w": MATRIX})), "pickled Python objects"),
        (saved(MATRIX.astype("bfloat16")), "bfloat16"),
        (saved(np.zeros(2, "f4,i4")), "structured"),
    ]:
        said = ctl("import", "m", tmp_path / path, status=1).stderr
        assert f"cannot read '{tmp_path / path}': " in said
        assert cause in said.partition("': ")[2]
    assert ctl.json("ls") == []


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--optimizer adma", 2, "did you mean 'adam'?"),
        ("--optimizer adam,rate=1", 2, "Adam has no setting 'rate'"),
        ("--optimizer adam,lr=fast", 2, "lr: 'fast' is not a number"),
        ("--optimizer adam,0.1", 2, "not KEY=VALUE"),
        ("--frozen w", 2, "--frozen requires --optimizer"),
        ("--optimizer adam --frozen x*", 1, "--frozen 'x*' matches none of 'w'"),
        ("--init normal", 2, "--init is for tables"),
        ("--table --init normal,mean=1", 2, "normal has no setting 'mean' (it has 'std', 'seed')"),
        ("--table --init uniform,seed=-1", 2, "seed must be a whole number"),
    ],
)
def test_wrong_flags_create_nothing(ctl, saved, flags, status, message):
    assert message in ctl("import", "m", saved({"w": MATRIX}), *flags.split(), status=status).stderr
    assert ctl.json("ls") == []


def test_nothing_is_created_while_an_owner_is_down(ctl, cluster, saved):
    cluster.owners[1].kill()
    said = ctl("import", "m", saved(MATRIX), "--timeout", "1s", status=1).stderr
    assert "no answer from ps-1" in said
    assert "cannot be created while an owner is down" in said


def test_a_publication_takes_no_import(ctl, alice, saved):
    alice.publish("p", {"w": MATRIX})
    assert "is a publication" in ctl("import", "p", saved({"w": MATRIX}), "--yes", status=1).stderr


def test_progress_shows_on_a_terminal_only(ctl, saved):
    assert ctl("import", "quiet", saved(MATRIX)).stderr == ""
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        ctl("import", "loud", saved(MATRIX), stderr=stderr)
        assert b"100%  48 B of 48 B" in shown.read(4096)
