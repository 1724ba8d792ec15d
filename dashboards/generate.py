"""Writes the Grafana dashboards beside this file. `./dev dashboards` runs it."""

import argparse
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard
from panels import (
    CHOSEN,
    Panel,
    board,
    events,
    graph,
    increase,
    number,
    quantile,
    ranking,
    rate,
    series,
    total,
)

# Idle buffers give way when memory is needed.
CHARGED = "({} - {})".format(
    total(series("memory_charged_bytes"), "owner"), total(series("memory_bytes", 'kind="buffers"'), "owner")
)
FULLNESS = CHARGED + " / " + total(series("memory_limit_bytes", 'device="cpu"'), "owner")
CHECKPOINT_AGE = f"time() - ({series('checkpoint_last_success_timestamp_seconds')} > 0)"


def memory_by_kind() -> Panel:
    return graph(
        "Memory by kind",
        "If 'references' grows, see who holds them; if 'weights' or 'optimizer', see the named objects.",
        "bytes",
        {"{{kind}}": total(series("memory_bytes", 'device="cpu"'), "kind")},
        stacked=True,
    )


def replicas() -> list[Panel]:
    """Every owner reports the whole cluster's partitions as it sees them, hence `max`."""
    return [
        graph(
            "Partitions",
            "'degraded' ones lack a copy, and calls to 'down' ones wait. No data: a static cluster.",
            "short",
            {"{{state}}": f"max by (state) ({series('partitions')})"},
            stacked=True,
        ),
        graph(
            "Copies",
            "What each owner has, and the cluster lacks. A head serves clients; a joining copy catches up.",
            "short",
            {"{{owner}} {{role}}": series("copies"), "missing": f"max({series('missing_copies')})"},
        ),
        graph(
            "Changes of head",
            "A failover follows the loss of an owner. A handover is planned: a stop, a drain or balancing.",
            "short",
            {kind: total(events(f"{kind}_total")) for kind in ("failovers", "handovers")},
        ),
        graph(
            "Catch-up traffic",
            "What each owner sends to new copies.",
            "Bps",
            {"{{owner}}": rate("catch_up_bytes_total")},
        ),
        graph(
            "Catch-ups",
            "One is abandoned, and starts over, when its partition loses or gains another copy meanwhile.",
            "short",
            {"{{result}}": total(events("catch_ups_total"), "result")},
        ),
        graph(
            "etcd",
            "Both should be 0: owners that cannot use etcd, and by how many versions their maps differ.",
            "short",
            {
                "owners without etcd": total(f"1 - {series('map_store_up')}"),
                "versions apart": f"max({series('map_version')}) - min({series('map_version')})",
            },
        ),
    ]


def cluster() -> Dashboard:
    return board(
        "cluster overview",
        "Health, replicas, load, memory and checkpoints of the owners.",
        {
            "Health": [
                number(
                    "Owners up", "Owners that answered the last scrape.", "short", total(f"up{{{CHOSEN}}}")
                ),
                number(
                    "Owners down",
                    "Without other copies, their parts of every object cannot be reached.",
                    "short",
                    total(f"1 - up{{{CHOSEN}}}"),
                    bad_from=1,
                ),
                number("Leases", "One for each client and owner.", "short", total(series("leases"))),
                number(
                    "Fullest owner",
                    "Its share of --max-memory. New objects and rows are refused from 87.5%.",
                    "percentunit",
                    f"max({FULLNESS})",
                    bad_from=0.8,
                ),
                number(
                    "Oldest checkpoint",
                    "What a crash could lose. No data: no owner has one.",
                    "s",
                    f"max({CHECKPOINT_AGE})",
                ),
                number(
                    "Rolled back",
                    "Owners that came back from a crash within the time range.",
                    "short",
                    total(f"time() - {series('rollback_timestamp_seconds')} < bool $__range_s"),
                    bad_from=1,
                ),
            ],
            "Replicas": replicas(),
            "Requests": [
                graph(
                    "Requests",
                    "Answered, by method.",
                    "reqps",
                    {"{{method}}": total(rate("requests_total"), "method")},
                    stacked=True,
                ),
                graph(
                    "Errors",
                    "Requests that failed, by the error's name.",
                    "reqps",
                    {"{{code}}": total(rate("requests_total", 'code!="OK"'), "code")},
                ),
                graph(
                    "Time to answer, 99th percentile",
                    "On the owner. Pulls include the wait for a round, and 'latest' that for a new version.",
                    "s",
                    {"{{method}}": quantile(0.99, "request_duration_seconds", "method")},
                ),
                graph(
                    "Traffic",
                    "Payloads, through the network or shared memory.",
                    "Bps",
                    {"{{owner}} {{direction}}": total(rate("payload_bytes_total"), "owner, direction")},
                ),
                graph(
                    "Processor",
                    "Cores that each owner uses. One owner far above the rest has a hot object.",
                    "short",
                    {"{{owner}}": total(rate("cpu_seconds_total"), "owner")},
                ),
                graph(
                    "Trouble on the wire",
                    "Resends that had arrived already, undecodable messages, unknown keys.",
                    "ops",
                    {
                        "duplicates": total(rate("duplicate_requests_total")),
                        "malformed": total(rate("malformed_messages_total")),
                        "keys refused": total(rate("keys_refused_total")),
                    },
                ),
            ],
            "Memory": [
                memory_by_kind(),
                graph(
                    "Share of the limit",
                    "What counts against --max-memory, without idle buffers.",
                    "percentunit",
                    {"{{owner}}": FULLNESS},
                ),
            ],
            "Journal": [
                graph(
                    "Journal size",
                    "What a restart would replay.",
                    "bytes",
                    {"{{owner}}": series("journal_bytes")},
                ),
                graph(
                    "Lag and replay",
                    "The age of the oldest unsynced entry, and how long the last replay took.",
                    "s",
                    {
                        "{{owner}} lag": series("journal_lag_seconds"),
                        "{{owner}} replay": series("journal_replay_seconds"),
                    },
                ),
            ],
            "Checkpoints": [
                graph(
                    "Age and duration",
                    "Of each owner's newest checkpoint.",
                    "s",
                    {
                        "{{owner}} age": CHECKPOINT_AGE,
                        "{{owner}} took": series("checkpoint_duration_seconds"),
                    },
                ),
                graph(
                    "Failed and damaged",
                    "Failures since the owner started, and damaged checkpoints on its disk.",
                    "short",
                    {
                        "{{owner}} failed": series("checkpoint_failures_total"),
                        "{{owner}} damaged": series("checkpoints_damaged"),
                    },
                ),
            ],
        },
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


def training() -> Dashboard:
    def by_table(name: str, more: str = "") -> str:
        return total(rate(f"table_{name}_total"), f"object{more}")

    return board(
        "training",
        "Tables, staleness, rounds, publications and GPUs.",
        {
            "Tables": [
                graph(
                    "Rows",
                    "Stored, on all chosen owners.",
                    "short",
                    {"{{object}}": total(series("table_rows"), "object")},
                ),
                graph(
                    "Look-ups", "Distinct ids that pulls ask for.", "ops", {"{{object}}": by_table("lookups")}
                ),
                graph(
                    "Misses",
                    "The share of look-ups that found no row.",
                    "percentunit",
                    {"{{object}}": f"{by_table('misses')} / {by_table('lookups')}"},
                ),
                graph(
                    "Rows that come and go",
                    "Dropped gradients are for ids that are not admitted yet.",
                    "ops",
                    {
                        "{{object}} admitted": by_table("admissions"),
                        "{{object}} evicted for {{reason}}": by_table("evictions", ", reason"),
                        "{{object}} gradients dropped": by_table("dropped_gradients"),
                    },
                ),
                graph(
                    "Lag of mirrors",
                    "For how long each copy that psctl mirror keeps in this cluster may lack changes.",
                    "s",
                    {"{{object}}": f"max by (object) ({series('mirror_lag_seconds')})"},
                ),
                graph(
                    "Removals kept for cursors",
                    "An owner keeps as many as it has rows, and 65,536 more. Older cursors expire.",
                    "short",
                    {"{{object}}": total(series("table_kept_removals"), "object")},
                ),
            ],
            "Staleness": [
                graph(
                    "Staleness of pushes",
                    "Steps that a set took between a worker's pull and its push.",
                    "short",
                    {
                        "median": quantile(0.5, "push_staleness_steps"),
                        "p99": quantile(0.99, "push_staleness_steps"),
                    },
                ),
                graph(
                    "Rejected pushes",
                    "They changed nothing. 'not_finite' often means that training diverges.",
                    "ops",
                    {"{{reason}}": total(rate("pushes_rejected_total"), "reason")},
                ),
            ],
            "Rounds": [
                graph(
                    "Workers",
                    "Of each Sync or Bounded set.",
                    "short",
                    {"{{object}}": total(series("workers"), "object")},
                ),
                graph(
                    "Rounds",
                    "A short round closed without some of its workers.",
                    "ops",
                    {"{{size}}": total(rate("rounds_total"), "size")},
                    stacked=True,
                ),
                graph(
                    "Waiting for other workers",
                    "Of the pulls that had to wait. A straggler shows here.",
                    "s",
                    {
                        "median": quantile(0.5, "round_wait_seconds"),
                        "p99": quantile(0.99, "round_wait_seconds"),
                    },
                ),
            ],
            "Publications": [
                graph(
                    "Published versions",
                    "A flat line is a publisher that has stopped.",
                    "none",
                    {"{{object}}": f"max by (object) ({series('publication_version')})"},
                ),
                graph(
                    "Stored versions and snapshots",
                    "More versions than 'keep' are held by readers, whom 'psctl describe' names.",
                    "short",
                    {
                        "{{object}} versions": f"max by (object) ({series('publication_versions')})",
                        "{{object}} snapshots": f"max by (object) ({series('publication_snapshots')})",
                    },
                ),
                graph(
                    "Expired versions",
                    "Old versions that were taken from slow readers, to make room for a new one.",
                    "short",
                    {"{{owner}}": events("publication_expired_versions_total")},
                ),
                graph(
                    "Sent to readers",
                    "'changes' answer pulls with since=. 'whole' includes slices, and deltas that fell back.",
                    "Bps",
                    {"{{form}}": total(rate("publication_sent_bytes_total"), "form")},
                    stacked=True,
                ),
            ],
            "Devices": [
                graph(
                    "GPU memory",
                    "'idle' is taken from the driver, and free for reuse. No data: no owner has a GPU.",
                    "bytes",
                    {"{{owner}} {{device}} {{kind}}": series("memory_bytes", 'device!="cpu"')},
                ),
                graph(
                    "Failed GPUs",
                    "Only a restart of the owner brings one back.",
                    "short",
                    {"{{owner}} {{device}}": series("device_failed")},
                ),
                graph(
                    "Stream waits",
                    "Times that one stream was made to wait for another.",
                    "ops",
                    {"{{owner}} {{device}}": rate("stream_waits_total")},
                ),
                graph(
                    "Cache of constants",
                    "A miss is an upload from the host.",
                    "ops",
                    {
                        "{{owner}} {{device}} hits": rate("constant_cache_hits_total"),
                        "{{owner}} {{device}} misses": rate("constant_cache_misses_total"),
                    },
                ),
            ],
        },
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev dashboards", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is outdated")
    check = parser.parse_args().check
    outdated = []
    for make in (cluster, references, training):
        path = Path(__file__).with_name(f"{make.__name__}.json")
        text = JSONEncoder(sort_keys=True, indent=2).encode(make()) + "\n"
        if not path.exists() or path.read_text() != text:
            outdated.append(path.name)
            if not check:
                path.write_text(text)
    if check and outdated:
        print(f"outdated: {', '.join(outdated)}; run ./dev dashboards", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
