"""Holds what the owners have in the end against what the clients were told. Each check yields complaints."""

import collections
from dataclasses import dataclass

from chaos.ledger import OWNERS, TIMEOUT

ERRORS = {None, "Timeout", "Unavailable", "Expired", "OwnerLost"}
HANG = TIMEOUT + 30  # seconds; far beyond any pause


@dataclass
class Report:
    figures: collections.Counter
    complaints: list[str]

    def __str__(self):
        lines = [f"{count:>10,} {name}" for name, count in sorted(self.figures.items())]
        return "\n".join([*lines, *self.complaints[:20], f"{len(self.complaints)} complaints"])


def complaints(calls, cells):
    """For one client: its calls in order, and `cells` as from Ledger.cells."""
    for call in calls:
        if call.error not in ERRORS:
            yield f"no fault explains {call}"
        if call.end is not None and call.end - call.start > HANG:
            yield f"far past its deadline: {call}"
        if call.kind == "set" and len({cells["set", owner].flat[call.cell] for owner in OWNERS}) > 1:
            yield f"only some owners applied {call}"
    for owner in OWNERS:
        for kind in ("table", "set"):
            yield from check_cells(owner, [call for call in calls if call.kind == kind], cells[kind, owner])


def check_cells(owner, pushes, lines):
    counts = lines.ravel()
    for cell in set(counts.nonzero()[0].tolist()) - {push.cell for push in pushes}:
        yield f"{owner} has {counts[cell]} in cell {cell}, which nobody pushed to"
    for push in pushes:
        count, outcome = counts[push.cell], push.outcomes[owner]
        if count not in (0, 1) or (count and outcome == "not_run"):
            yield f"{owner} applied {count} times: {push}"
        elif outcome == "ran" and not count:
            yield f"{owner} lost {push}"
