"""Sharded safetensors, .npz, and what a file says beside its tensors."""

import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import save_file

import tensorhold as ps

MODEL = {"a": np.arange(6.0).reshape(2, 3), "b.é": np.array([1, 2], np.int8), "c": np.ones(3, np.float16)}
FIRST, SECOND = (f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
INDEX = "model.safetensors.index.json"
WEIGHT_MAP = {"a": FIRST, "b.é": SECOND, "c": SECOND}


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def assert_holds(client, name, expected):
    pulled = client.parameters(name).pull()
    assert sorted(pulled) == sorted(expected)
    for key, array in expected.items():
        assert_array_equal(pulled[key], array, strict=True)


def write_index(folder, weight_map, encoding="utf-8"):
    text = json.dumps(
        {"metadata": {"total_size": 56}, "weight_map": weight_map}, indent=2, ensure_ascii=False
    )
    (folder / INDEX).write_text(text, encoding, newline="\r\n")


@pytest.fixture
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    for file in (FIRST, SECOND):
        shard = {key: MODEL[key] for key in MODEL if WEIGHT_MAP[key] == file}
        save_file(shard, path / file, metadata={"format": "pt", "licence": "MIT", "shard": file})
    write_index(path, WEIGHT_MAP)
    (path / "config.json").write_text("{}")
    return path


# --- Shards ---


def test_a_model_by_its_index_or_its_folder(ctl, alice, folder):
    ctl("import", "by folder", folder)
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        write_index(folder, WEIGHT_MAP, encoding)
        ctl("import", encoding, INDEX, cwd=folder)
    (folder / INDEX).unlink()
    ctl("import", "by numbers", "~", variables={"HOME": str(folder)})
    assert len(alice.objects()) == 5
    for each in alice.objects():
        assert_holds(alice, each.name, MODEL)


def test_a_download_cache_has_links_to_files_without_names(ctl, alice, folder, tmp_path):
    for number, file in enumerate(list(folder.iterdir())):
        file.symlink_to(file.rename(tmp_path / str(number)))
    ctl("import", "m", folder / INDEX)
    assert_holds(alice, "m", MODEL)


def test_one_key_of_a_sharded_model_as_a_table(ctl, alice, folder):
    ctl("import", "t", folder, "--table", "--key", "a")
    assert_array_equal(alice.table("t").pull([0, 1]), MODEL["a"])


HARMS = {
    "a missing shard": (lambda at: (at / SECOND).unlink(), SECOND),
    "a missing shard and index": (lambda at: [(at / name).unlink() for name in (FIRST, INDEX)], FIRST),
    "a short shard": (lambda at: (at / SECOND).write_bytes((at / SECOND).read_bytes()[:-1]), "cut short"),
    "a key in no shard": (lambda at: write_index(at, WEIGHT_MAP | {"d": FIRST}), "lacks 'd'"),
    "a key not in the index": (lambda at: write_index(at, {"a": FIRST, "b.é": SECOND}), "lacks 'c'"),
    "a key in two shards": (lambda at: save_file(MODEL, at / FIRST), "is in both"),
    "a shard elsewhere": (lambda at: write_index(at, {"a": f"../{at.name}/{FIRST}"}), "its own folder"),
    "a short index": (lambda at: (at / INDEX).write_text('{"weight_map": {'), "not valid JSON"),
    "a comment": (lambda at: (at / INDEX).write_text("// shards\n{}"), "not valid JSON"),
    "other JSON": (lambda at: (at / INDEX).write_text("{}"), "weight_map"),
    "an older whole file": (lambda at: save_file(MODEL, at / "model.safetensors"), "several models"),
    "two indexes": (lambda at: (at / "model.safetensors.index.fp16.json").touch(), "several models"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_model_that_does_not_add_up_creates_nothing(ctl, alice, folder, harm):
    do_harm, cause = HARMS[harm]
    do_harm(folder)
    for path in [folder, folder / INDEX] if "JSON" in cause else [folder]:
        assert cause in ctl("import", "m", path, status=1).stderr
    assert alice.objects() == []


# --- .npz ---


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(ctl, alice, tmp_path, save):
    arrays = MODEL | {
        "deep/fortran": np.arange(6).reshape(2, 3).T,
        "scalar": np.array(True),
        "empty": np.zeros((0, 2)),
        "complex": np.array([1 + 2j]),
    }
    save(tmp_path / "m.npz", **arrays, big_endian=np.array([1 + 2j], ">c8"))
    ctl("import", "m", tmp_path / "m.npz")
    assert_holds(alice, "m", arrays | {"big_endian": np.array([1 + 2j], np.complex64)})

    save(tmp_path / "t.npz", ids=np.array([-5, 9]), rows=MODEL["a"])
    ctl("import", "t", tmp_path / "t.npz")
    assert_array_equal(alice.table("t").pull([-5, 9]), MODEL["a"])


def test_a_key_of_an_npz_is_read_without_the_others(ctl, alice, tmp_path):
    np.savez(tmp_path / "m.npz", a=MODEL["a"], words=np.array(["x"]))
    assert "array 'words'" in ctl("import", "m", tmp_path / "m.npz", status=1).stderr
    ctl("import", "m", tmp_path / "m.npz", "--key", "a")
    assert_holds(alice, "m", {"a": MODEL["a"]})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_creates_nothing(ctl, alice, tmp_path, save):
    path = tmp_path / "m.npz"
    save(path, a=np.random.default_rng(0).random(1000))
    whole = path.read_bytes()
    for damaged in (whole[:-30], whole[:4000] + bytes([whole[4000] ^ 1]) + whole[4001:]):
        path.write_bytes(damaged)
        assert "damaged" in ctl("import", "m", path, status=1).stderr
    assert alice.objects() == []


@pytest.mark.parametrize(
    ("member", "cause"), [("archive/data.pkl", "torch.save"), ("notes.txt", "notes.txt")]
)
def test_other_zip_archives_are_named(ctl, tmp_path, member, cause):
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        archive.writestr(member, "x")
    assert cause in ctl("import", "m", tmp_path / "m.zip", status=1).stderr


# --- Metadata ---


def test_metadata_outlasts_a_restart_and_follows_the_last_whole_file(ctl_for, folder, tmp_path):
    out = tmp_path / "out.safetensors"
    with ps.local_cluster(data_dir=tmp_path / "data") as cluster:
        ctl = ctl_for(cluster.address)

        def after(name, *words):
            ctl("import", name, *words, "--yes")
            cluster.owners[0].stop()
            cluster.owners[0].start()
            ctl("export", name, out, "--yes")
            return {key: text for key, text in metadata_of(out).items() if not key.startswith("tensorhold.")}

        assert after("m", folder) == {"format": "pt", "licence": "MIT"}
        newer = {"format": "flax", "note": 'é"\n\0'}
        save_file(MODEL, tmp_path / "newer", metadata=newer)
        assert after("m", tmp_path / "newer") == newer
        assert after("m", folder / FIRST, "--partial") == newer
        assert ctl.json("describe", "m")[0]["metadata"] == newer

        assert after("t", tmp_path / "newer", "--table", "--key", "a") == newer
        assert after("t", folder / FIRST) == metadata_of(folder / FIRST)


def test_an_export_has_a_format_and_what_is_asked_for(ctl, alice, tmp_path):
    alice.publish("p", MODEL)
    ctl("export", "p", tmp_path / "a.safetensors")
    assert metadata_of(tmp_path / "a.safetensors") == {"format": "pt"}
    ctl("export", "--metadata", "format=mlx", "p", tmp_path / "b.safetensors", "--metadata", "step=[7,8]")
    assert metadata_of(tmp_path / "b.safetensors") == {"format": "mlx", "step": "[7,8]"}


def test_complex128_is_not_written_under_a_name_that_nobody_reads(ctl, alice, tmp_path):
    alice.parameters("m", np.array([1j]))
    assert "complex128" in ctl("export", "m", tmp_path / "m.safetensors", status=1).stderr
    ctl("export", "m", tmp_path / "m.npy")
    assert_array_equal(np.load(tmp_path / "m.npy"), np.array([1j]), strict=True)


def test_a_set_with_a_tables_keys_comes_back_as_a_set(ctl, alice, tmp_path):
    arrays = {"ids": np.arange(2), "rows": MODEL["a"]}
    alice.parameters("m", arrays)
    ctl("export", "m", tmp_path / "m.safetensors")
    ctl("import", "copy", tmp_path / "m.safetensors")
    assert_holds(alice, "copy", arrays)


# --- A table's unseen ids ---

IDS = [1, 999, -(2**62)]


@pytest.fixture
def exported(ctl, alice, tmp_path):
    """Gives the file of a table with one trained row, and what that table gives for IDS."""

    def export(init):
        table = alice.table("t", 4, init=init, optimizer=ps.SGD(lr=1))
        table.push(IDS[:1], np.ones((1, 4)))
        ctl("export", "t", tmp_path / "t.safetensors")
        return tmp_path / "t.safetensors", table.pull(IDS, create=False)

    return export


@pytest.mark.parametrize(
    "init", [ps.Zeros(), ps.Constant(1 / 3), ps.Normal(1e-7, seed=2**64 - 1), ps.Uniform(-0.1, 0.3, seed=5)]
)
def test_an_exported_table_reads_the_same_under_any_name(ctl, alice, exported, tmp_path, init):
    file, seen = exported(init)
    ctl("import", "copy", file)
    ctl("export", "copy", tmp_path / "again.safetensors")
    ctl("import", "third", tmp_path / "again.safetensors")
    ctl("import", "third", file, "--yes")
    for name in ("copy", "third"):
        assert_array_equal(alice.table(name).pull(IDS, create=False), seen)


@pytest.mark.parametrize(("init", "cause"), [(ps.Zeros(), "initializer"), (ps.Normal(1), "salt")])
def test_a_table_with_other_unseen_rows_takes_an_export_only_on_request(ctl, alice, exported, init, cause):
    file, seen = exported(ps.Normal(1))
    other = alice.table("other", 4, init=init)
    unseen = other.pull(IDS[1:], create=False)
    assert cause in ctl("import", "other", file, status=1).stderr
    assert len(other) == 0
    ctl("import", "other", file, "--rows-only")
    assert_array_equal(other.pull(IDS, create=False), [seen[0], *unseen])


def test_init_overrules_the_file(ctl, alice, exported):
    file, _ = exported(ps.Normal(1))
    ctl("import", "copy", file, "--init", "zeros")
    assert not alice.table("copy").pull(IDS[1:]).any()


@pytest.mark.parametrize("target", [("copy", "--table"), ("t", "--yes")])
def test_exported_rows_are_not_taken_without_their_ids(ctl, alice, exported, target):
    file, _ = exported(ps.Zeros())
    assert "--key" in ctl("import", target[0], file, target[1], "--key", "rows", status=1).stderr
    assert [(each.name, each.rows) for each in alice.objects()] == [("t", 1)]
