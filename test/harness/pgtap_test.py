"""Runs each test/pgtap/*.sql in a database of its own that has pgtap and split_exec.

pg_prove would need Perl, which a bundle does not bring.
"""

import re
import subprocess
from pathlib import Path

import pytest

from harness import db

SCRIPTS = sorted((Path(__file__).parents[1] / "pgtap").glob("*.sql"))


@pytest.mark.usefixtures("no_extra_memory")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_pgtap(database, script):
    db.psql(database, "CREATE EXTENSION pgtap")
    command = ["psql", "-XqAt", "--set=ON_ERROR_STOP=1", "-d", database, "-f", script]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(*re.findall(r"^(?:not ok|#).*", output, re.MULTILINE), sep="\n")
    passed = len(re.findall(r"^ok \d+", output, re.MULTILINE))
    assert passed > 0
    assert re.findall(r"^1\.\.(\d+)$", output, re.MULTILINE) == [str(passed)]
