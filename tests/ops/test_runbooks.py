"""The runbooks of docs/operations.md, word for word, on real owners while a trainer counts."""

import contextlib

import pytest
from runbook_site import Site, Trainer
from support.counts import PATIENCE
from support.docs import snippets
from support.etcd import etcd_on_loopback
from support.partitions import await_left, await_ok, member_names
from support.waiting import wait_until

OWNERS = ["ps-0", "ps-1", "ps-2"]

replicated = pytest.mark.parametrize("site", ["replicated"], indirect=True)
of_both_kinds = pytest.mark.parametrize("site", ["static", "replicated"], indirect=True)


def runbook(heading):
    return snippets("operations.md", "sh", heading)


@pytest.fixture
def site(request, psd, psctl, tmp_path):
    """Static, unless the test asks otherwise."""
    with contextlib.ExitStack() as stack:
        if getattr(request, "param", "static") == "static":
            yield Site(psd, psctl, tmp_path, stack)
            return
        started = Site(psd, psctl, tmp_path, stack, stack.enter_context(etcd_on_loopback(tmp_path)))
        with started.connect("admin") as client:
            await_ok(client, OWNERS)
        yield started


@pytest.fixture
def trainer(site):
    started = Trainer(site)
    started.start()
    try:
        started.await_steps()
        yield started
    finally:
        started.stop()


def final_counts(site, trainer):
    trainer.await_steps()
    trainer.stop()
    return site.counts()


def assert_undisturbed(site, trainer):
    assert set(final_counts(site, trainer)) == {trainer.steps}
    assert trainer.errors == []


@of_both_kinds
def test_a_rolling_restart_under_training_loses_nothing(site, trainer):
    before = {daemon.process.pid for daemon in site.daemons.values()}
    site.after_start = lambda _: trainer.await_steps()
    site.follow(*runbook("A rolling restart"))
    assert before.isdisjoint(daemon.process.pid for daemon in site.daemons.values())
    assert_undisturbed(site, trainer)


@of_both_kinds
def test_an_upgrade_with_all_owners_stopped_keeps_every_step(site, trainer):
    stopping, starting = runbook("Upgrading to a new protocol")
    trainer.stop()
    site.follow(stopping)
    assert [daemon.process.poll() for daemon in site.daemons.values()] == [0, 0, 0]
    site.follow(starting)
    assert set(site.counts()) == {trainer.steps}


@replicated
def test_training_does_not_notice_an_owner_being_added_removed_or_replaced(site, trainer):
    site.follow(*runbook("Adding an owner"))
    wait_until(lambda: site.holders() == {*OWNERS, "ps-3"}, PATIENCE)
    trainer.await_steps()

    site.follow(*runbook("Removing an owner"))
    with site.connect("admin") as client:
        await_left(client, "ps-3")
    trainer.await_steps()

    site.lose("ps-1")
    trainer.await_steps()
    site.follow(*runbook("Replacing an owner"))
    assert site.holders() == set(OWNERS)
    assert_undisturbed(site, trainer)


@replicated
def test_partitions_without_a_copy_are_recovered_and_then_restored(site, trainer):
    recovering, restoring = runbook("Recovering a partition")
    trainer.stop()
    site.follow("psctl backup backup-today")
    with site.connect("admin") as client:
        doomed = set(client.partitions()[0].copies)
        lost = [each.partition for each in client.partitions() if set(each.copies) == doomed]
        site.lose(*doomed)
        for name in doomed:
            site.start_owner(name)
        wait_until(
            lambda: [each.partition for each in client.partitions() if not each.head] == lost, PATIENCE
        )

    for partition in lost:
        site.follow(f"partition={partition}\n{recovering}")
    assert "incomplete" in site.follow("await_health && psctl ls")
    site.with_the_backup(restoring)
    assert set(site.counts()) == {trainer.steps}


@replicated
def test_a_wiped_etcd_gets_the_newest_map_back(site, trainer):
    site.stop_owner("ps-2")  # whose map falls behind once another owner joins
    site.start_owner("ps-3")
    with site.connect("admin") as client:
        wait_until(lambda: "ps-3" in member_names(client), PATIENCE)
    site.follow("etcdctl del --prefix /")
    trainer.await_steps()
    with pytest.raises(AssertionError, match="psd exited with 1"):
        site.start_owner("ps-2")

    (putting_back,) = runbook("Putting the map back into etcd")
    site.follow(putting_back.replace("ps-2", "ps-2 ps-3"))
    site.follow("start_owner ps-2 && await_health")
    assert_undisturbed(site, trainer)


def test_a_static_cluster_becomes_a_replicated_one_with_its_data_and_tags(site, trainer, tmp_path):
    stopping, starting = runbook("From a static cluster to a replicated one")
    trainer.stop()
    site.follow("psctl checkpoint create early")
    later = Trainer(site)
    later.start()
    total = set(final_counts(site, later))
    assert total == {trainer.steps + later.steps}

    site.follow(stopping)
    with etcd_on_loopback(tmp_path) as site.etcd:
        site.follow(starting)
        with site.connect("admin") as client:
            assert [len(each.copies) for each in client.partitions()] == [2, 2, 2]
        assert set(site.counts()) == total

        site.lose("ps-1")  # so that the tag, too, must come from a copy
        assert set(site.counts()) == total
        site.follow("psctl checkpoint restore early --yes")
        assert set(site.counts()) == {trainer.steps}


def test_growing_from_three_to_five_owners_keeps_every_step(site, trainer):
    leaving, arriving = runbook("Growing from 3 to 5 owners")
    site.follow(leaving)
    site.configure(5)
    site.after_start = lambda name: name == "ps-4" and trainer.await_refusals()
    assert site.with_the_backup(arriving).count("restored") == 2
    counts = final_counts(site, trainer)
    assert len(site.holders()) == 5
    assert trainer.steps <= counts.min() <= counts.max() <= trainer.steps + trainer.half_done


def test_no_owner_is_stopped_if_the_backup_fails(site):
    (site.folder / "backup-today").write_text("in the way")
    leaving, _ = runbook("Growing from 3 to 5 owners")
    assert "stop_owner" not in site.follow("date() { echo today; }\n" + leaving, status=1)


def test_a_list_without_an_admin_is_never_sent(site):
    site.keys.authorized.write_text("")
    assert "send_keys" not in site.follow("shut_out ps-0; let_in ps-0", status=1)


def test_an_owner_whose_disk_is_gone_is_replaced_from_the_backup(site, trainer):
    backing_up, closing, replacing = runbook("Replacing an owner whose disk is gone")
    at_least = trainer.steps
    site.follow(backing_up)
    at_most = trainer.steps + 1
    trainer.await_steps()
    site.lose("ps-1")

    at_the_restore = []
    site.after_start = lambda _: trainer.await_refusals() or at_the_restore.append(trainer.steps)
    site.follow('psctl() { command psctl --timeout 1 "$@"; }\n' + closing)  # each call waits for ps-1
    printed = site.with_the_backup(replacing)
    assert printed.count("incomplete") == printed.count("restored") == 2
    assert printed.endswith("None of 2 matches.\n")
    counts = final_counts(site, trainer) - (trainer.steps - at_the_restore[0])
    assert at_least <= counts.min() <= counts.max() <= at_most + trainer.half_done
