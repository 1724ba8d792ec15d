"""The dashboard for finding leaks."""

from cluster import memory_by_kind
from grafana_foundation_sdk.models.dashboard import Dashboard
from panels import (
    board,
    graph,
    increase,
    number,
    ranking,
    rate,
    series,
    total,
)


def references() -> Dashboard:
    def by_line(name: str) -> str:
        return total(series(name), "holder, line")

    return board(
        "references and leaks",
        "From growing memory to the holder, line or object behind it.",
        {
            "What grows": [
                number("References", "Objects kept for references.", "short", total(series("rref_owned"))),
                number("Their size", "On all chosen owners.", "bytes", total(series("rref_owned_bytes"))),
                number(
                    "Leak suspects",
                    "Idle for longer than --leak-after, and not held by a name.",
                    "short",
                    total(series("rref_leak_suspects")),
                    bad_from=1,
                ),
                number("Tickets", "That can still be adopted.", "short", total(series("rref_tickets"))),
                number(
                    "Leases expired",
                    "Holders that died or stalled within the time range.",
                    "short",
                    f"round({total(increase('leases_expired_total'))})",
                    bad_from=1,
                ),
                number(
                    "Reclaimed",
                    "Freed within the time range, because holders did not free it.",
                    "bytes",
                    total(increase("rref_reclaimed_bytes_total")),
                ),
                memory_by_kind(),
                graph(
                    "Held by line",
                    "A line that only rises is the leak. Each owner reports its 20 largest.",
                    "bytes",
                    {"{{holder}} {{line}}": f"topk(10, {by_line('rref_held_bytes')})"},
                ),
            ],
            "Who is responsible": [
                ranking(
                    "Holders and lines",
                    "An object counts for each of its forks. `psctl leases` has the processes.",
                    {
                        "Held": ("bytes", by_line("rref_held_bytes")),
                        "Suspect": ("bytes", by_line("rref_held_suspect_bytes")),
                        "Forks": ("short", by_line("rref_held_forks")),
                    },
                ),
                ranking(
                    "Named objects",
                    "They outlive every client. A large one that is long idle may be abandoned.",
                    {
                        "Size": ("bytes", total(series("object_bytes"), "object")),
                        "Idle": ("s", f"min by (object) ({series('object_idle_seconds')})"),
                    },
                ),
            ],
            "Leaks": [
                graph(
                    "Leak suspects by owner",
                    "References that nobody has used for --leak-after.",
                    "short",
                    {"{{owner}}": series("rref_leak_suspects")},
                ),
                graph(
                    "Reclaimed forks",
                    "Taken back from holders that died, were revoked, or closed with them.",
                    "ops",
                    {"{{reason}}": total(rate("rref_reclaimed_forks_total"), "reason")},
                ),
                graph(
                    "References and forks",
                    "A fork is one holder's share in an object.",
                    "short",
                    {"references": total(series("rref_owned")), "forks": total(series("rref_forks"))},
                ),
                graph(
                    "Pending",
                    "Steps of the reference protocol that are under way. None should last.",
                    "short",
                    {
                        kind: total(series(f"rref_pending_{kind}"))
                        for kind in ("users", "children", "owners", "futures")
                    },
                ),
            ],
        },
    )
