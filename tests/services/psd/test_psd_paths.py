"""The home folder in paths, settings that need a data directory, and reads that fail for a while."""

import numpy as np
import pytest
from support.programs import FREE_PORTS, Daemon, run
from support.stored import checkpoints_in, pages_of

import tensorhold as ps


@pytest.mark.parametrize("source", ["flag", "variable", "file"])
def test_a_tilde_is_the_home_folder(psd, tmp_path, source):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    home.mkdir()
    elsewhere.mkdir()
    (home / "psd.toml").write_text('data_dir = "~/state"')
    flags = {"flag": ["--data-dir=~/state"], "variable": [], "file": ["--config=~/psd.toml"]}[source]
    variables = {"HOME": str(home), "TENSORHOLD_DATA_DIR": "~/state" if source == "variable" else ""}
    with Daemon(psd, *FREE_PORTS, *flags, variables=variables, cwd=elsewhere):
        assert ((home / "state" / "owner.json").exists(), list(elsewhere.iterdir())) == (True, [])


def test_a_plugin_is_looked_for_in_the_home_folder(psd, tmp_path):
    assert (
        f"{tmp_path}/lib.so"
        in run(psd, *FREE_PORTS, "--plugin=~/lib.so", variables={"HOME": str(tmp_path)}).stderr
    )


@pytest.mark.parametrize("flag", ["--checkpoint-every=5m", "--keep-checkpoints=3"])
def test_checkpoints_cannot_be_asked_for_without_a_directory(psd, flag):
    result = run(psd, *FREE_PORTS, flag, "--in-memory")
    assert (result.returncode, "--in-memory" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "options",
    [{"checkpoint_every": 60}, {"checkpoint_every": 300}, {"keep_checkpoints": 9}, {"keep_checkpoints": 3}],
)
def test_nor_can_they_of_an_owner_in_this_process(options):
    with pytest.raises(ps.InvalidArgument, match="data_dir"):
        ps.serve(**options)


def test_checkpoints_can_be_declined_without_a_directory(psd):
    with Daemon(psd, *FREE_PORTS, "--in-memory", "--checkpoint-every=off") as daemon:
        assert daemon.stop() == 0


@pytest.mark.parametrize("file", ["page", "manifest", "mark"])
def test_a_read_that_fails_is_no_reason_to_go_back(tmp_path, file):
    with ps.local_cluster(data_dir=tmp_path) as cluster, ps.connect(cluster.address) as client:
        weights = client.parameters("w", np.zeros(3), optimizer=ps.Sum())
        client.checkpoint()
        weights.push(np.ones(3))
        (owner,) = cluster.owners
        owner.stop()
        last = checkpoints_in(tmp_path / "ps-0")[-1]
        mark = tmp_path / "ps-0" / "progress"
        path = {"page": pages_of(last, "w")[0], "manifest": last / "manifest.json", "mark": mark}[file]
        aside = path.rename(tmp_path / "aside")
        path.symlink_to(path.name)  # a loop, which is an error that says nothing of the file's content
        with pytest.raises(ps.Unavailable, match=path.name):
            owner.start()
        aside.rename(path)
        owner.start()
        assert weights.pull().tolist() == [1, 1, 1]
