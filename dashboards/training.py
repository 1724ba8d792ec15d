"""The dashboard of what trainers and readers do."""

from grafana_foundation_sdk.models.dashboard import Dashboard
from panels import (
    board,
    events,
    graph,
    quantile,
    rate,
    series,
    total,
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
