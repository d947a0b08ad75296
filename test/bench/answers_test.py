"""The benchmark's queries, at a small scale, equal stock at every share and need no rerun."""

import pytest

from bench.answers import same_rows
from bench.datasets import Dataset, read_queries
from harness import db, plans

SCALE = 0.01
SHARES_AND_CACHE = [(0, "off"), (0.5, "off"), *((share, "on") for share in db.SHARES)]
# Forced, its correlated subquery scans a table 8,000 times: minutes from the heap or on the emulator.
RESCANNED = {"q20"}
# Each is a data set, its queries, and how many of them may keep their stock plan.
SUITES = [
    ("generated", "queries.sql", 0),
    ("tpchgen", "queries.sql", 0),
    ("nulls", "queries.sql", 0),
    ("keys", "keys_queries.sql", 0),
    ("key_types", "key_types_queries.sql", 0),
    ("events", "events_queries.sql", 2),
    ("tpch", "tpch_queries.sql", 8),
]


@pytest.mark.parametrize(("kind", "file_name", "most_unsplit"), SUITES, ids=[s[0] for s in SUITES])
def test_answers(kind, file_name, most_unsplit):
    dataset = Dataset(kind, SCALE)
    dataset.prepare()
    unsplit = set()
    with (
        db.connect(dataset.database, db.STOCK) as stock,
        db.connect(dataset.database, db.FORCED) as split,
    ):
        observer = plans.Observer(split)
        for name, query in read_queries(file_name).items():
            expected = db.ask(stock, query)
            assert not expected.sqlstate, name
            for share, cache in [(0, "on")] if name in RESCANNED else SHARES_AND_CACHE:
                settings = {"split_exec.device_share": share, "split_exec.use_cache": cache}
                db.configure(split, settings)
                answer, executed = observer.ask(query)
                context = f"{name} with {settings}"
                assert same_rows(list(expected.rows), answer), f"{context}\n{expected}\n{answer}"
                assert plans.reruns(*executed) == [], context
                reached = plans.coverage(*executed)
                if not reached["split"]:
                    unsplit.add(name)
                elif file_name == "queries.sql":
                    assert reached["device"] == (share > 0), context
    assert len(unsplit) <= most_unsplit, unsplit
