"""Loads the rows of tpchgen-cli on all cores, into PostgreSQL and into DuckDB."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

from harness import db

TPCHGEN = "tpchgen-cli"
LARGE_TABLES = ("lineitem", "orders")
TABLES = (*LARGE_TABLES, "partsupp", "part", "customer", "supplier", "nation", "region")
PARTS = max(db.CORES, 2)


def generator(scale: float, *options: object) -> list[str]:
    return [TPCHGEN, "csv", "-q", "-s", str(scale), *map(str, options)]


def copy(database: str, table: str, rows: list[str]) -> None:
    command = ["psql", "-Xq", database, "-c", f"COPY {table} FROM STDIN CSV HEADER"]
    with subprocess.Popen([*rows, "--stdout", "-n", "1"], stdout=subprocess.PIPE) as generating:
        subprocess.run(command, stdin=generating.stdout, check=True)
    if generating.returncode:
        raise subprocess.CalledProcessError(generating.returncode, rows)


def load_in_parts(database: str, table: str, scale: float) -> None:
    """Parsing is most of the work. Parts are parsed side by side, and appended in key order."""

    def stage(part: int) -> str:
        name = f"{table}_part_{part}"
        db.psql(database, f"CREATE UNLOGGED TABLE {name} (LIKE {table})")
        copy(database, name, generator(scale, "-T", table, "--parts", PARTS, "--part", part))
        return name

    with ThreadPoolExecutor(PARTS) as pool:
        names = list(pool.map(stage, range(1, PARTS + 1)))
    # Under wal_level = minimal, a table that its transaction has truncated is filled without WAL.
    appends = "".join(f"INSERT INTO {table} TABLE {name}; DROP TABLE {name};" for name in names)
    db.psql(database, f"SET synchronize_seqscans = off; BEGIN; TRUNCATE {table}; {appends} COMMIT;")


def load_postgres(database: str, scale: float) -> None:
    def load(table: str) -> None:
        if table in LARGE_TABLES:
            load_in_parts(database, table, scale)
        else:
            copy(database, table, generator(scale, "-T", table))

    with ThreadPoolExecutor(len(TABLES)) as pool:
        list(pool.map(load, TABLES))
        # Only now, since a load's open transaction would keep newer pages from being all-visible.
        list(pool.map(lambda table: db.psql(database, f"VACUUM FREEZE {table}"), TABLES))


def run_side_by_side(database: str, script: str) -> None:
    statements = [line for line in script.splitlines() if line.endswith(";")]
    with ThreadPoolExecutor(db.CORES) as pool:
        list(pool.map(lambda statement: db.psql(database, statement), statements))


def load_duckdb(path: Path, schema: str, scale: float) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as work, duckdb.connect(path) as peer:
        subprocess.run(generator(scale, "-o", work), check=True)
        peer.execute(schema)
        for table in TABLES:
            peer.execute(f"COPY {table} FROM ? (FORMAT csv, HEADER)", [f"{work}/{table}.csv"])
