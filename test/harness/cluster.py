"""Further servers beside with-cluster's, and a look at their processes from outside.

They log to the same file, so a crash in any of them fails the run.
"""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from harness import db

PATIENCE_SECONDS = 60
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
PORTS = count(int(os.environ.get("PGPORT", 5432)) + 1)
FOLLOWER = "SELECT max(pid) FROM pg_stat_activity WHERE backend_type = 'split_exec WAL follower'"


def as_owner(*command: object, input: str = "") -> None:
    arguments = ["as-owner", *map(str, command)]
    subprocess.run(arguments, input=input, text=True, stdout=subprocess.DEVNULL, check=True)


def log_from_here() -> Callable[[], str]:
    """A function that gives what the servers have logged since this call."""
    log = Path(os.environ["CLUSTER_LOG"])
    start = log.stat().st_size
    return lambda: log.read_bytes()[start:].decode(errors="replace")


def restart(*options: str) -> None:
    """Restarts with-cluster's own server, with these options of pg_ctl."""
    as_owner("pg_ctl", "stop")
    as_owner("pg_ctl", "-l", os.environ["CLUSTER_LOG"], *options, "start")


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting until {what}")
        time.sleep(0.01)


def wait_for_replay(primary: db.Connection, standby: db.Connection) -> None:
    """A commit that has written something flushes what VACUUM and asynchronous commits have not."""
    lsn = db.scalar(primary, "SELECT pg_logical_emit_message(true, 'flush', '')")
    caught_up = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
    wait_until(lambda: db.scalar(standby, caught_up, lsn), "the standby has caught up")


@dataclass(frozen=True)
class Cluster:
    port: int

    @property
    def data(self) -> Path:
        return Path(os.environ["CLUSTER_SCRATCH"], f"cluster{self.port}")

    def connect(self, settings: db.Settings | None = None) -> db.Connection:
        return db.connect("postgres", settings, self.port)

    def start(self, *wrapper: str) -> None:
        as_owner(*wrapper, "pg_ctl", "-D", self.data, "-l", os.environ["CLUSTER_LOG"], "start")

    def stop(self, mode: str = "fast") -> None:
        as_owner("pg_ctl", "-D", self.data, "-m", mode, "stop")


@contextmanager
def another_cluster(settings: db.Settings, standby_of: Cluster | None = None) -> Iterator[Cluster]:
    """A running server that has with-cluster's settings and these, and the extension."""
    cluster = Cluster(next(PORTS))
    if standby_of:
        as_owner("pg_basebackup", "-RN", "-c", "fast", "-p", standby_of.port, "-D", cluster.data)
    else:
        as_owner("initdb", "-NA", "trust", "-U", "postgres", "--locale=C.UTF-8", cluster.data)
    lines = [Path(os.environ["PGDATA"], "harness.conf").read_text()]
    lines += [f"{name} = '{value}'\n" for name, value in {**settings, "port": cluster.port}.items()]
    as_owner("tee", "-a", cluster.data / "postgresql.conf", input="".join(lines))
    cluster.start()
    try:
        if not standby_of:
            with cluster.connect() as connection:
                connection.execute("CREATE EXTENSION split_exec")
        yield cluster
    finally:
        if (cluster.data / "postmaster.pid").exists():
            cluster.stop()
        shutil.rmtree(cluster.data)


@dataclass(frozen=True)
class Process:
    pid: int

    def _status(self, field: str) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"^{field}:\s+(\d+)", status, re.MULTILINE)[0])

    def exists(self) -> bool:
        return Path(f"/proc/{self.pid}").exists()

    def threads(self) -> int:
        return self._status("Threads")

    def private_bytes(self) -> int:
        return self._status("RssAnon") * 1024

    def peak_private_bytes(self) -> int:
        """Linux keeps only the peak of all resident memory, so shared pages are taken off it."""
        return (self._status("VmHWM") - self._status("RssShmem") - self._status("RssFile")) * 1024

    def data_bytes(self) -> int:
        """What RLIMIT_DATA counts."""
        return self._status("VmData") * 1024

    def cpu_ticks(self) -> int:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = fields[11:13]
        return int(user) + int(system)

    def cpu_seconds(self) -> float:
        return self.cpu_ticks() / TICKS_PER_SECOND

    def descriptors(self) -> list[str]:
        """What it has open, less the tables' files, which PostgreSQL keeps open as it likes."""
        command = ["as-owner", "find", f"/proc/{self.pid}/fd", "-type", "l", "-printf", r"%l\n"]
        names = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return sorted(re.findall(r"^(?:anon_inode:.*|socket|/memfd:.*|.*pgsql_tmp)", names, re.M))

    def limit(self, resource: str, value: object) -> None:
        """Sets a soft limit, by prlimit's name for it."""
        as_owner("prlimit", f"--pid={self.pid}", f"--{resource}={value}:")
