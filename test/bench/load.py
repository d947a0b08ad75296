"""Many connections of reports beside pgbench's writers."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import db

READERS = 64
WRITERS = 4
# pgbench adds the same amount to an account and to a branch, so a wrong sum divides by zero.
REPORT = """SELECT 1 / (sum(balance) = (SELECT sum(bbalance) FROM pgbench_branches))::int
FROM (SELECT aid % 100, sum(abalance) AS balance FROM pgbench_accounts GROUP BY 1) groups"""


@dataclass(frozen=True)
class Load:
    reports_per_second: float
    writes_per_second: float
    write_p99_ms: float


def prepare(database: str, scale: int) -> None:
    subprocess.run(["pgbench", "-iqs", str(scale), database], capture_output=True, check=True)


def run(database: str, settings: db.Settings, seconds: int, watch: Callable[[], object]) -> Load:
    """Calls `watch` over and over meanwhile. Raises if any statement fails."""
    options = " ".join(f"-c {name}={value}" for name, value in settings.items())

    def start(clients: int, *arguments: str) -> "subprocess.Popen[str]":
        command = ["pgbench", "-nc", str(clients), "-T", str(seconds), *arguments, database]
        environment = {**os.environ, "PGOPTIONS": options}
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    def rate(pgbench: "subprocess.Popen[str]") -> float:
        output, _ = pgbench.communicate()
        if pgbench.returncode:
            raise subprocess.CalledProcessError(pgbench.returncode, pgbench.args, output)
        return float(re.findall(r"tps = ([\d.]+)", output)[0])

    with tempfile.TemporaryDirectory() as work:
        Path(work, "report.sql").write_text(REPORT)
        with (
            start(READERS, f"--file={work}/report.sql") as readers,
            start(WRITERS, "--log", f"--log-prefix={work}/log") as writers,
        ):
            while readers.poll() is None:
                watch()
            rates = rate(readers), rate(writers)
        lines = next(Path(work).glob("log*")).read_text().splitlines()
    microseconds = sorted(int(line.split()[2]) for line in lines)
    return Load(*rates, microseconds[len(microseconds) * 99 // 100] / 1000)
