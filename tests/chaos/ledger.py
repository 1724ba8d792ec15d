"""The objects in which each push has a cell of its own on every owner, and the journal of those pushes."""

import json
from dataclasses import dataclass, field

import numpy as np

import tensorhold as ps

OWNERS = ("ps-0", "ps-1", "ps-2")
TIMEOUT = 1.5  # seconds for a counting client's call; many faults last longer
MOST_PUSHES_PER_SECOND = 200
SET_SHARE = 0.1  # of the pushes; each carries the whole set
DIM = 1024  # cells in a table's row
LEAST_PART = 32_768  # elements, below which a set is not cut


@dataclass
class Call:
    """One call on a named object, by one life of a client. Times are those of the monotonic clock."""

    life: int
    kind: str  # "table", "set", or "open", which has no cell
    cell: int | None
    start: float
    end: float | None = None  # None if the client was killed first
    outcomes: dict[str, str] = field(default_factory=lambda: dict.fromkeys(OWNERS, "unknown"))
    error: str | None = None
    error_owner: str | None = None
    message: str = ""


class Journal:
    """A file of calls. Each is written before it starts and again when it ends, so a kill loses nothing."""

    def __init__(self, path):
        self._path = path

    def write(self, call):
        # The line break comes first, so that a line that a kill cut short does not spoil the next.
        with self._path.open("a") as file:
            file.write("\n" + json.dumps(vars(call)))

    def read(self):
        calls = {}
        for line in self._path.read_text().splitlines() if self._path.exists() else ():
            try:
                call = Call(**json.loads(line))
            except json.JSONDecodeError:
                continue
            calls[call.life, call.kind, call.cell, call.start] = call
        return list(calls.values())


@dataclass
class Ledger:
    """One client's rows of the table that all share, and its set, which has as many keys as owners."""

    set_name: str
    set_cells: int
    ids: dict[str, list[int]] = field(default_factory=dict)  # by owner

    def create(self, client):
        client.table("counts", DIM, init=ps.Zeros(), optimizer=ps.Sum())
        zeros = {key: np.zeros(self.set_cells, np.float32) for key in OWNERS}
        client.parameters(self.set_name, zeros, optimizer=ps.Sum())

    def open(self, client, kind):
        return client.table("counts") if kind == "table" else client.parameters(self.set_name)

    def push_async(self, handle, kind, cell):
        if kind == "set":
            gradient = np.zeros(self.set_cells, np.float32)
            gradient[cell] = 1
            return handle.push_async(dict.fromkeys(OWNERS, gradient))
        row, column = divmod(cell, DIM)
        gradients = np.zeros((len(OWNERS), DIM), np.float32)
        gradients[:, column] = 1
        return handle.push_async([self.ids[owner][row] for owner in OWNERS], gradients)

    def cells(self, client):
        """{(kind, owner): its cells}, with a line for each row or slice."""
        table, values = self.open(client, "table"), self.open(client, "set").pull()
        rows = {("table", owner): table.pull(self.ids[owner]) for owner in OWNERS}
        return rows | {("set", owner): values[owner][None] for owner in OWNERS}
