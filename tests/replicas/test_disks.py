"""What the data directories of a replicated cluster keep, and what happens when they are lost."""

import contextlib
import shutil

import numpy as np
import pytest
from support.counts import PATIENCE
from support.partitions import await_partitions
from support.programs import run
from support.stored import IDS, WIDE, Job, assert_alike, checkpoints_in, counter, manifest_of, restart
from support.waiting import wait_until

import tensorhold as ps
from replicas.counters import counting, levels, repeating

ONES = np.ones((len(IDS), 1))


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_counts_stay_exact_through_a_restart_of_all_owners(start, how):
    rig = start(durable=True)
    with counting(rig.connect):
        restart(rig.cluster, how)
        rig.settle()


def test_a_new_cluster_goes_on_from_the_directories_of_a_stopped_one(tmp_path, connect, client):
    with ps.local_cluster(3, copies=2, data_dir=tmp_path) as first, ps.connect(first.address) as writer:
        Job(writer).step(1, 2)
    with ps.local_cluster(3, copies=2, data_dir=tmp_path) as second, ps.connect(second.address) as reader:
        assert_alike(Job(reader, create=False), Job(client).step(1, 2))


def has_cut(rig, count):
    """Whether that many copies have a checkpoint that was taken at one moment on all partitions."""
    found = set()
    for owner in rig.owners:
        for path in (rig.data_dir / owner.name).glob("**/checkpoints/*[0-9]/manifest.json"):
            with contextlib.suppress(FileNotFoundError):
                if manifest_of(path.parent)["moment"]["joint"]:
                    found.add(path.parents[2])
    return len(found) == count


@pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")
@pytest.mark.parametrize("has_new_copies", [False, True], ids=["after a failover", "after new copies"])
def test_a_spanning_set_goes_back_whole_when_all_owners_lose_their_last_steps(start, has_new_copies):
    rig = start(2, "--journal=off", partitions=2, durable=True)  # so that a kill is like a power cut
    ones = np.ones(WIDE, np.float32)
    weights = rig.connect(on_rollback="warn").parameters("w", 0 * ones, optimizer=ps.Sum())
    weights.push(ones)
    rig.client.checkpoint()
    if has_new_copies:
        with rig.without(rig.owners[1]):
            shutil.rmtree(rig.data_dir / rig.owners[1].name)
    wait_until(lambda: has_cut(rig, 4), PATIENCE)
    with rig.lost(rig.owners[0]):
        weights.push(ones)
        rig.owners[1].kill()
        rig.owners[1].start()
    assert levels(weights.pull()) == [1]


def test_the_cuts_of_a_dropped_set_go(start):
    rig = start(2, "--keep-checkpoints=1", partitions=2, durable=True)
    rig.client.parameters("w", np.zeros(WIDE, np.float32))
    rig.client.checkpoint()
    wait_until(lambda: has_cut(rig, 4), PATIENCE)
    rig.client.drop("w")
    rig.client.checkpoint()
    wait_until(lambda: has_cut(rig, 0), PATIENCE)


def test_a_cut_from_another_copy_does_not_hide_the_loss_of_a_whole_checkpoint(start, psctl):
    rig = start(2, partitions=2, durable=True)
    rig.client.parameters("w", np.zeros(WIDE, np.float32))
    rig.client.checkpoint()
    wait_until(lambda: has_cut(rig, 4), PATIENCE)
    (copy,) = (rig.data_dir / rig.client.partitions()[0].head / "partitions").glob("0-*")
    shutil.rmtree(checkpoints_in(copy)[-1])
    wait_until(lambda: list(copy.glob("checkpoints/*[0-9]/received")), PATIENCE)
    status = run(psctl, "--addr", rig.owners[0].address, "status")
    assert "the newest checkpoint is lost" in status.stdout + status.stderr


def test_counts_stay_exact_while_each_disk_in_turn_is_lost(start):
    rig = start(2, durable=True)
    with counting(rig.connect):
        for owner in rig.owners:
            with rig.without(owner):
                shutil.rmtree(rig.data_dir / owner.name)


def test_a_tag_is_restored_after_a_failover_and_after_all_copies_have_moved(start, client):
    rig = start(2, durable=True)
    job, twin = Job(rig.client).step(1), Job(client).step(1)
    rig.client.checkpoint("best")
    job.step(2)
    with rig.without(rig.owners[0]):
        rig.client.restore("best")
        assert job.state() == twin.state()

    job.step(3)
    for old in list(rig.owners):
        rig.add()
        rig.drain(old)
        old.kill()
    rig.client.restore("best")
    with rig.without(rig.owners[0]):  # so the followers were restored too
        assert_alike(job, twin)


def spoil_checkpoints(rig, owner, how):
    pages = list((rig.data_dir / owner.name).rglob("checkpoints/*/*.safetensors"))
    assert pages
    for page in pages:
        if how == "deleted":
            page.unlink()
        else:
            content = page.read_bytes()
            page.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize("how", ["flipped", "deleted"])
def test_a_restore_mends_a_damaged_tag_from_the_other_copy(start, client, how):
    rig = start(2, durable=True)
    job, twin = Job(rig.client).step(1), Job(client).step(1)
    rig.client.checkpoint("best")
    job.step(2)
    spoil_checkpoints(rig, rig.owners[0], how)
    rig.client.restore("best")
    assert_alike(job, twin)


@pytest.mark.parametrize("spoilt", [0, 1])
def test_the_only_sound_files_of_a_tag_outlast_the_drain_of_their_owner(start, client, spoilt):
    rig = start(2, durable=True)
    job, twin = Job(rig.client).step(1), Job(client).step(1)
    rig.client.checkpoint("best")
    job.step(2)
    sound = rig.owners[1 - spoilt]
    spoil_checkpoints(rig, rig.owners[spoilt], "flipped")
    rig.add()
    rig.drain(sound)
    sound.kill()
    rig.client.restore("best")
    assert_alike(job, twin)


def test_a_removed_tag_does_not_come_back_from_another_copy(start):
    rig = start(2, durable=True)
    Job(rig.client).step(1)
    for tag in ("gone", "moved", "moved"):
        rig.client.checkpoint(tag)
    rig.client.remove_checkpoint("gone")
    for owner in rig.owners:
        with rig.without(owner):
            rig.client.restore("moved")
            with pytest.raises(ps.NotFound):
                rig.client.restore("gone")


def test_tags_are_made_and_removed_through_failovers_and_moves(start):
    rig = start(2, durable=True)
    counter(rig.client).push(IDS, ONES)
    admin = rig.connect()

    def make_and_remove():
        admin.checkpoint("passing")
        admin.remove_checkpoint("passing")

    with repeating(make_and_remove):
        for owner in rig.owners:
            with rig.without(owner):
                pass
    with pytest.raises(ps.NotFound):
        admin.restore("passing")


@pytest.mark.filterwarnings("ignore::tensorhold.RollbackWarning")
def test_a_partition_that_lost_every_disk_stays_down_until_an_admin_accepts_the_loss(start):
    rig = start(durable=True)
    rows = counter(rig.client)
    rows.push(IDS, ONES)
    for number in range(30):
        rig.client.parameters(f"set-{number}", float(number))
    partitions = rig.settle()
    doomed = set(partitions[0].copies)
    lost = [each.partition for each in partitions if set(each.copies) == doomed]
    spared = [each.name for each in rig.client.objects() if doomed.isdisjoint(each.owners)]
    for name in doomed:
        rig.named(name).kill()
        shutil.rmtree(rig.data_dir / name)
    for name in doomed:
        rig.named(name).start()

    def only_those_are_down(partitions):
        return [each.partition for each in partitions if each.state == "down"] == lost

    await_partitions(rig.client, only_those_are_down, f"the partitions {lost} are down")
    with pytest.raises((ps.Timeout, ps.Unavailable)):
        rows.pull(IDS, timeout=0.5)
    assert spared
    assert [f"set-{rig.client.parameters(name).pull():.0f}" for name in spared] == spared

    for partition in lost:
        rig.client.recover_partition(partition)
    rig.settle()
    with pytest.raises(ps.RolledBack):
        rows.pull(IDS)

    later = rig.connect(on_rollback="warn")
    later.drop("n")
    counter(later).push(IDS, ONES)
    assert levels(counter(later).pull(IDS)) == [1]
