"""The dashboard of the owners as a whole."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from panels import (
    CHOSEN,
    Panel,
    board,
    events,
    graph,
    number,
    quantile,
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
