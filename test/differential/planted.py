"""Plants one bug at a time in a copy of the source, and expects the tester to find each."""

import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

TOP = Path(__file__).parents[2]
MOST_QUERIES = 30_000


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug(
        "halves round towards zero",
        "program/scalar_word.h",
        "rest >= word_magnitude(divisor) - rest",
        "rest > word_magnitude(divisor) - rest",
    ),
    Bug(
        "division by zero gives NULL",
        "program/scalar_word.h",
        "INT64_MIN))\n        return value_absent(FAULT_ERROR)",
        "INT64_MIN))\n        return value_absent(STATE_NULL)",
    ),
    Bug(
        "a sum drops its carry",
        "program/accumulator.h",
        "addend < 0 ? -1 : 1;",
        "addend < 0 ? -1 : 0;",
    ),
    Bug(
        "a float sum drops its terms' last bit",
        "program/accumulator.h",
        "(mantissa << shift) & digit_mask",
        "(mantissa >> 1 << 1 << shift) & digit_mask",
    ),
    Bug(
        "characters are taken for bytes",
        "program/scalar_text.h",
        "(byte & 0xC0) == 0x80",
        "(byte & 0xE0) == 0x80",
    ),
    Bug(
        "greatest takes the later of equal values",
        "planner/compile/expression.c",
        "emit_less(builder, pair[least], pair[!least], extreme->inputcollid);",
        "emit_less(builder, pair[!least], pair[least], extreme->inputcollid);\n"
        "better = better == NO_STEP ? better : emit_not(builder, better);",
    ),
]


def is_caught(copy: Path, bug: Bug, seed: int) -> bool:
    path = copy / "extension" / bug.file
    source = path.read_text()
    if source.count(bug.right) != 1:
        raise LookupError(f"{bug.file} no longer has the place for this bug: {bug.name}")
    path.write_text(source.replace(bug.right, bug.wrong))
    tester = [sys.executable, "-m", "differential", "queries", "--shares=0", "--most-failures=1"]
    cluster = [str(copy / "test/harness/with-cluster"), "--"]
    command = [*cluster, *tester, f"--seed={seed}", f"--split={MOST_QUERIES}"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    path.write_text(source)
    caught = "Shrunk to:" in output
    summary = [line for line in output.splitlines() if line.startswith("Seeds ")]
    print(f"{bug.name}: {'caught' if caught else 'MISSED'}.", *summary)
    return caught


def run(options: Namespace) -> bool:
    with tempfile.TemporaryDirectory() as work:
        copy = Path(work, "source")
        shutil.copytree(TOP, copy, ignore=shutil.ignore_patterns(".*", "venv"))
        caught = [is_caught(copy, bug, options.seed) for bug in BUGS]
    return all(caught)
