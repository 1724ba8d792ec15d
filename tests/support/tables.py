"""Looking at whole tables."""

import numpy as np


def stored(table):
    """{id: row as a list} from a scan, which must give no id twice."""
    rows = {}
    for ids, batch in table.scan():
        assert (ids.dtype, batch.dtype, batch.shape) == (np.int64, np.float32, (len(ids), table.dim))
        assert len(ids) > 0
        before = len(rows)
        rows.update(zip(ids.tolist(), batch.tolist(), strict=True))
        assert len(rows) == before + len(ids)
    return rows


def follow(table, rows, cursor=None):
    """Applies the changes since `cursor` to the dict `rows`. Gives the next cursor, and the ids that came."""
    changes, written, gone = table.changes(cursor), [], set()
    for ids, batch, removed in changes:
        assert not set(ids.tolist()) & set(removed.tolist())
        for each in removed.tolist():
            rows.pop(each, None)
        rows.update(zip(ids.tolist(), batch.tolist(), strict=True))
        written += ids.tolist()
        gone.update(removed.tolist())
    assert len(written) == len(set(written))
    return changes.cursor, set(written), gone


def counts(table):
    """{id: its count of uses}"""
    batches = table.scan(state=True)
    return {
        key: count for it in batches for key, count in zip(it.ids.tolist(), it.counts.tolist(), strict=True)
    }
