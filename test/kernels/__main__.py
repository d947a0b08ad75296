"""Runs the benchmark's queries on generated kernels, and compiles those with the real NVRTC.

The emulator runs each kernel and keeps its source. The installed service then compiles it, which
needs no card. A wrong answer fails, and so does any use of local memory, such as a spill.
Runs inside `with-cluster --emulator --service`.
"""

import argparse
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.datasets import FOLDER, read_queries
from harness import db, plans
from harness.against_stock import checked_plan
from harness.generated import GENERATED, KeptSources

SCALE = 0.005
# The queries use few of the operations, and NVRTC has a library of its own for the others.
EVERY_OPERATION = """#include "kernels/generated.cuh"
__global__ void apply(Value *result, Operands in) { *result = apply_operation(in); }
"""


@dataclass(frozen=True)
class Usage:
    registers: int
    spilled_bytes: int
    stack_bytes: int


def compile_for(capability: int, source: str) -> Usage:
    service = Path(os.environ["CLUSTER_STAGE"], "pkglib", "split_exec_device")
    command = [str(service), "--compile", str(capability)]
    report = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True)

    def figures(pattern: str) -> list[int]:
        return [int(figure) for figure in re.findall(pattern, report.stdout)]

    [registers] = figures(r"Used (\d+) registers")
    stack = figures(r"(\d+) bytes stack frame")
    return Usage(registers, max(figures(r"(\d+) bytes spill stores")), max(stack))


def check_query(database: str, name: str, query: str, kept: KeptSources, cards: list[int]) -> bool:
    plan = checked_plan(database, query, GENERATED)
    kernels = plans.device_kernels(plan)
    passed = kernels == {"generated"} and not plans.reruns(plan)
    if not passed:
        print(f"{name} ran on {kernels or 'no kernel'}, with reruns {plans.reruns(plan)}")
    for source in kept.take():
        for card in cards:
            usage = compile_for(card, source)
            passed &= usage.spilled_bytes == 0 and usage.stack_bytes == 0
            print(
                f"{name:16} sm_{card:<4} {usage.registers:4} registers,",
                f"{usage.spilled_bytes} bytes spilled, {usage.stack_bytes} bytes of stack",
            )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="kernels", description=__doc__)
    parser.add_argument("--cards", nargs="*", type=int, default=[90], help="as 90 for sm_90")
    parser.add_argument("--scale", type=float, default=SCALE)
    options = parser.parse_args()

    with db.scratch_database("kernels") as database:
        db.psql(database, (FOLDER / "data.sql").read_text(), scale=options.scale)
        kept = KeptSources(Path(os.environ["PGDATA"]))
        outcomes = [
            check_query(database, name, query, kept, options.cards)
            for name, query in read_queries("queries.sql").items()
        ]
    for card in options.cards:
        compile_for(card, EVERY_OPERATION)
    print(f"kernels: {sum(outcomes)} passed, {outcomes.count(False)} failed")
    return 0 if all(outcomes) else 1


sys.exit(main())
