"""A replicated local cluster, and what a test does to its owners."""

import contextlib
import signal

from support.partitions import await_dropped, await_left, await_ok
from support.peer import paused

import tensorhold as ps

PARTITIONS = 6


class Rig:
    """`owners` are those that belong to the cluster, also while they are down."""

    def __init__(self, stack, connect, owners, flags, copies, data_dir):
        self.cluster = stack.enter_context(
            ps.local_cluster(owners, copies=copies, data_dir=data_dir, args=flags)
        )
        self.owners = list(self.cluster.owners)
        self.copies = copies
        self.data_dir = data_dir
        self.connect = lambda **options: connect(",".join(each.address for each in self.owners), **options)
        self.client = self.connect()
        self.settle()

    def settle(self):
        return await_ok(self.client, [owner.name for owner in self.owners], self.copies)

    def named(self, name):
        return next(owner for owner in self.owners if owner.name == name)

    @contextlib.contextmanager
    def without(self, owner, how="kill"):
        """Like `lost`, and after the block the owner has caught up too."""
        with self.lost(owner, how):
            yield
        self.settle()

    @contextlib.contextmanager
    def lost(self, owner, how="kill"):
        """By "kill", "pause" or "stop". The others have taken over for the block, and then it runs again."""
        with contextlib.ExitStack() as absence:
            if how == "pause":
                absence.enter_context(paused(owner.pid))
            else:
                assert getattr(owner, how)() == {"stop": 0, "kill": -signal.SIGKILL}[how]
            await_dropped(self.client, owner.name)
            yield
        owner.start()  # which leaves a running owner alone

    def add(self):
        self.owners.append(self.cluster.add_owner())
        self.settle()
        return self.owners[-1]

    def drain(self, owner):
        self.client.drain(owner.name)
        await_left(self.client, owner.name)
        self.owners.remove(owner)
        self.settle()

    def set_copies(self, copies):
        self.client.set_copies(copies)
        self.copies = copies
        self.settle()
