"""--data-dir: damage, directories that are not this owner's to use, readiness and a full disk."""

import json
import re
import resource
import shutil
import subprocess
import urllib.error
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from support.counts import PATIENCE
from support.programs import FREE_PORTS, Daemon, environment, http_get, metric, reserved_address, run
from support.stored import checkpoints_in, flip_a_bit, held, manifest_of, pages_of
from support.waiting import wait_until

import tensorhold as ps

pytestmark = pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def command(psd, data):
    """Without a journal, so that the checkpoints are all there is."""
    return psd, *FREE_PORTS, "--data-dir", data, "--journal=off"


@pytest.fixture
def saved(command, data):
    """Checkpoints in which 'a' and 'z' are 1, 2 and 3. The last is that of a clean stop."""
    with Daemon(*command) as daemon:
        with ps.connect(daemon.address) as client:
            sets = [client.parameters(name, np.zeros(1000), optimizer=ps.Sum()) for name in "az"]
            for value in (1, 2, 3):
                for p in sets:
                    p.push(np.ones(1000))
                if value < 3:
                    client.checkpoint()
        assert daemon.stop() == 0
    return checkpoints_in(data)


def values_in(daemon):
    with ps.connect(daemon.address, on_rollback="warn") as client:
        return [np.unique(client.parameters(name).pull()).item() for name in "az"]


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(data, *command):
    """Why psd does not start. It must leave the files as they were."""
    before = contents_of(data)
    result = run(*command)
    assert (result.returncode, contents_of(data)) == (1, before), result.stderr
    return result.stderr


def status_of(psctl, daemon):
    result = run(psctl, "--addr", daemon.address, "--timeout", "30s", "status", "-o", "json")
    (row,) = json.loads(result.stdout)
    return result.returncode, row


# --- Damage ---


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def change_a_version(path):
    path.write_text(path.read_text().replace('"version": 3', '"version": 4'))


@pytest.mark.parametrize(
    ("file", "harm"),
    [
        *(("0001-000000.safetensors", harm) for harm in (flip_a_bit, truncate, Path.unlink)),
        *(("manifest.json", harm) for harm in (change_a_version, truncate, Path.unlink)),
        *(("manifest.xxh3", harm) for harm in (flip_a_bit, Path.unlink)),
    ],
)
def test_damage_is_named_and_the_checkpoint_before_is_used(command, psctl, saved, file, harm):
    harm(saved[-1] / file)
    with Daemon(*command) as daemon:
        assert re.search(rf"error .*{re.escape(str(saved[-1]))}.*{file}", daemon.log)
        assert re.search(r"warning .*rolled back", daemon.log)
        assert values_in(daemon) == [2, 2]
        assert metric(daemon.metrics_url, "tensorhold_checkpoints_damaged") == 1
        assert metric(daemon.metrics_url, "tensorhold_rollback_timestamp_seconds") > 0
        assert status_of(psctl, daemon)[1]["damaged_checkpoints"] == 1


def test_a_clean_stop_whose_checkpoint_is_gone_is_a_rollback(command, saved):
    shutil.rmtree(saved[-1])
    with Daemon(*command) as daemon:
        assert "rolled back to its checkpoint" in daemon.log
        assert values_in(daemon) == [2, 2]


def test_clients_hear_of_it_when_a_clean_stop_cannot_be_read(tmp_path):
    with ps.local_cluster(data_dir=tmp_path) as cluster, ps.connect(cluster.address) as client:
        p = client.parameters("p", 0.0, optimizer=ps.Sum())
        client.checkpoint()
        p.push(1.0)
        cluster.owners[0].stop()
        flip_a_bit(*pages_of(checkpoints_in(tmp_path / "ps-0")[-1], "p"))
        cluster.owners[0].start()
        with pytest.raises(ps.RolledBack):
            p.pull()
        assert p.pull() == 0


def test_damaged_ones_do_not_count_among_those_kept(command, data, saved):
    for folder in saved[1:]:
        flip_a_bit(*pages_of(folder, "z"))
    with Daemon(*command) as daemon, ps.connect(daemon.address, on_rollback="warn") as client:
        assert values_in(daemon) == [1, 1]
        for _ in range(2):
            client.checkpoint()
        assert saved[0].exists()
        client.checkpoint()
        assert [int(folder.name) for folder in checkpoints_in(data)] == [4, 5, 6]
        assert metric(daemon.metrics_url, "tensorhold_checkpoints_damaged") == 0


@pytest.mark.parametrize("harm", [shutil.rmtree, lambda folder: flip_a_bit(*pages_of(folder, "z"))])
def test_with_no_sound_one_left_it_does_not_start(command, data, saved, harm):
    for folder in saved:
        harm(folder)
    for _ in range(2):
        assert "no sound checkpoint left" in refusal(data, *command)


def test_checkpoints_that_vanish_after_a_crash_are_missed(command, data, saved):
    (data / "progress").unlink()
    shutil.rmtree(data / "checkpoints")
    assert "checkpoints are missing" in refusal(data, *command)


def test_removing_the_only_checkpoint_is_no_loss(command):
    with Daemon(*command) as daemon, ps.connect(daemon.address) as client:
        client.checkpoint("tag")
        client.remove_checkpoint("tag")
        client.close()
        daemon.process.kill()
    with Daemon(*command) as daemon:
        assert "an empty state" in daemon.log


def test_an_unreadable_checkpoint_may_have_had_a_tag_and_is_kept(command, saved):
    flip_a_bit(saved[0] / "manifest.json")
    with Daemon(*command) as daemon, ps.connect(daemon.address) as client:
        assert "may have had a tag" in daemon.log
        for _ in range(4):
            client.checkpoint()
        assert [folder.exists() for folder in saved] == [True, False, False]
        shutil.rmtree(saved[0])
        client.checkpoint()
        assert metric(daemon.metrics_url, "tensorhold_checkpoints_damaged") == 0


def test_a_folder_of_data_directories_is_verified_and_not_served_from(psd, psctl, data, saved):
    assert "holds some" in refusal(data.parent, psd, *FREE_PORTS, "--data-dir", data.parent)
    assert len(json.loads(run(psctl, "checkpoint", "verify", data.parent, "-o", "json").stdout)) == len(saved)


def test_what_a_crash_left_half_written_is_no_damage(command, data, saved):
    partial = shutil.copytree(saved[0], data / "checkpoints" / "00000004.partial")
    (users_own := data / "checkpoints" / "model.pt.partial").touch()
    with Daemon(*command) as daemon:
        assert values_in(daemon) == [3, 3]
        assert not re.search("error|warning", daemon.log)
        assert not partial.exists()
        assert users_own.exists()


# --- Directories that it must leave alone ---


def test_a_directory_in_use(command, data, saved):
    with Daemon(*command) as daemon:
        assert f"'{data}' is in use" in refusal(data, *command)
        assert values_in(daemon) == [3, 3]


@pytest.mark.parametrize("has_its_label", [True, False])
def test_another_members_directory(command, data, saved, has_its_label):
    if not has_its_label:
        (data / "owner.json").unlink()
    assert re.search("of 'ps-0' .* this is 'ps-1'", refusal(data, *command, "--name", "ps-1"))


def test_a_directory_of_a_cluster_with_other_members(command, data, saved):
    with reserved_address() as first, reserved_address() as second:
        why = refusal(data, *command, "--listen", first, "--members", f"ps-0={first},ps-1={second}")
    assert "'ps-1'" in why
    assert "psctl backup" in why


@pytest.mark.parametrize("file", ["owner.json", "clean-stop.json", "checkpoints/00000003/manifest.json"])
def test_a_newer_format(command, data, saved, file):
    (data / file).write_text('{"format": 3}')
    assert "format 3" in refusal(data, *command)


def test_one_checkpoint_is_no_data_directory(command, data, saved):
    assert "not a data directory" in refusal(data, *command, "--data-dir", saved[0])


# --- Starting ---


def http_status(url):
    try:
        http_get(url)
    except urllib.error.HTTPError as answer:
        with answer:
            return answer.code
    return 200


def test_it_is_not_ready_until_it_has_restored(command, saved):
    with ExitStack() as stack:
        address, http = (stack.enter_context(reserved_address()) for _ in range(2))
        with held(*pages_of(saved[-1], "z")) as is_awaited:
            flags = ("--listen", address, "--metrics-listen", http)
            process = stack.enter_context(subprocess.Popen([*command, *flags], env=environment()))
            stack.callback(process.kill)
            wait_until(is_awaited, PATIENCE)
            assert [http_status(f"http://{http}/{page}") for page in ("healthz", "readyz")] == [200, 503]
        wait_until(lambda: http_status(f"http://{http}/readyz") == 200, PATIENCE)
        with ps.connect(address) as client:
            assert client.parameters("z").pull()[0] == 3


# --- A full disk ---


class SmallDisk:
    """A tmpfs that only psd has mounted."""

    def __init__(self, data):
        data.mkdir()
        self._data = data
        self.prefix = (
            "unshare",
            "-rm",
            "sh",
            "-c",
            'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"',
            data,
        )
        if not shutil.which("unshare") or run(*self.prefix, "true").returncode != 0:
            pytest.skip("mount namespaces are not allowed here")

    def seen_by(self, pid):
        return Path(f"/proc/{pid}/root{self._data}")

    def fill(self, pid):
        free = shutil.disk_usage(self.seen_by(pid)).free
        (self.seen_by(pid) / "ballast").write_bytes(bytes(free - 100_000))

    def make_room(self, pid):
        (self.seen_by(pid) / "ballast").unlink()


class SmallFiles:
    """A limit on the size of psd's files."""

    prefix = ()

    def __init__(self, data):
        self.seen_by = lambda pid: data

    def fill(self, pid):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))

    def make_room(self, pid):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


@pytest.mark.parametrize(("kind", "reason"), [(SmallDisk, "No space left"), (SmallFiles, "File too large")])
def test_a_full_disk_fails_the_checkpoint_and_keeps_the_last(command, psctl, data, kind, reason):
    disk = kind(data)
    ones = np.ones(50_000, np.float32)
    with (
        Daemon(*disk.prefix, *command, "--keep-checkpoints", "1") as daemon,
        ps.connect(daemon.address) as client,
    ):

        def counts():
            names = ("failures_total", "last_success_timestamp_seconds")
            return [metric(daemon.metrics_url, f"tensorhold_checkpoint_{name}") for name in names]

        pid = daemon.process.pid
        p = client.parameters("p", ones, optimizer=ps.Sum())
        client.checkpoint("tag")
        _, good_time = counts()
        disk.fill(pid)
        p.push(ones)
        for tag in (None, "tag"):
            with pytest.raises(ps.ResourceExhausted, match=reason):
                client.checkpoint(tag)
        assert counts() == [2, good_time]
        status, row = status_of(psctl, daemon)
        assert (status, row["state"]) == (3, "degraded")
        assert reason in row["checkpoint_error"]
        daemon.await_log(f"error .*{reason}")
        assert [path.name for path in (disk.seen_by(pid) / "checkpoints").iterdir()] == ["00000001"]
        assert p.pull()[0] == 2
        client.parameters("unsaved", 3 * ones)
        with pytest.raises(ps.ResourceExhausted, match="restored, but a crash would undo that") as unsaved:
            client.restore("tag")
        assert (unsaved.value.outcome, p.pull()[0]) == ("ran", 1)

        disk.make_room(pid)
        client.checkpoint()
        assert counts()[1] > good_time
        status, row = status_of(psctl, daemon)
        assert (status, row["state"], row["checkpoint_error"]) == (0, "up", None)


def test_periodic_checkpoints_go_on_after_a_failure(command, psctl, data):
    disk = SmallFiles(data)
    with Daemon(*command, "--checkpoint-every", "50ms") as daemon, ps.connect(daemon.address) as client:
        disk.fill(daemon.process.pid)
        client.parameters("p", np.ones(50_000))
        wait_until(lambda: metric(daemon.metrics_url, "tensorhold_checkpoint_failures_total") > 1, PATIENCE)
        disk.make_room(daemon.process.pid)
        wait_until(lambda: status_of(psctl, daemon)[0] == 0, PATIENCE)


def test_a_stop_on_a_full_disk_is_not_clean(command, data, saved):
    with Daemon(*command) as daemon:
        with ps.connect(daemon.address) as client:
            client.parameters("large", np.ones(50_000))
        SmallFiles(data).fill(daemon.process.pid)
        assert daemon.stop() == 1
        assert "stopped, but not cleanly" in daemon.log
    assert [manifest_of(folder)["cause"] for folder in checkpoints_in(data)] == ["request", "request", "stop"]
    with Daemon(*command) as daemon:
        assert "rolled back" in daemon.log
        assert values_in(daemon) == [3, 3]


def test_a_restore_and_a_local_clusters_stop_say_when_they_are_not_on_disk(tmp_path):
    cluster = ps.local_cluster(data_dir=tmp_path, args=["--journal=off"])
    with ps.connect(cluster.address) as client:
        large = client.parameters("large", np.ones(50_000))
        client.checkpoint("tag")
        large.assign(np.zeros(50_000))
        client.parameters("unsaved", np.full(50_000, 3.0))
        SmallFiles(tmp_path).fill(cluster.owners[0].pid)
        with pytest.raises(ps.ResourceExhausted, match="a crash would undo") as failure:
            client.restore("tag")
        assert (failure.value.outcome, large.pull().min()) == ("ran", 1)
    with pytest.raises(ps.Unavailable, match="rollback"):
        cluster.stop()
    cluster.stop()
