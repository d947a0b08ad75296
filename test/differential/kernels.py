"""Random queries on the CPU, on the GPU's interpreter and on generated kernels.

Each answer is compared with stock's, and so with the others. Every query costs a compiler's run.
"""

from argparse import Namespace
from collections import Counter
from dataclasses import replace
from itertools import count

from differential.judge import Case, Judge, open_judge
from differential.queries import cases_of, report

ENGINES = ("host", "interpreted", "generated")
# Most queries that are split reach the GPU, and end without an error.
MAX_QUERIES_FOR_A_KERNEL = 10


def on_engine(case: Case, engine: str) -> Case:
    chosen = {"split_exec.device_share": 0} if engine == "host" else {}
    kernel = {"split_exec.device_kernel": "auto" if engine == "host" else engine}
    return replace(case, settings={**case.settings, **chosen, **kernel})


def compare_engines(judge: Judge, case: Case, totals: Counter[str]) -> str | None:
    """Returns the engine that failed, if any. Compiles only for what the interpreter has run."""
    for engine in ENGINES:
        verdict = judge.judge(on_engine(case, engine))
        if verdict.problem:
            report(judge, on_engine(case, engine), verdict.problem)
            return engine
        if engine == "interpreted" and not verdict.reached["interpreted"]:
            return None
    totals.update(verdict.reached)
    if verdict.reached["interpreted"] or not verdict.reached["generated"]:
        print(f"No generated kernel ran for\n{case}")
        return engine
    return None


def run(options: Namespace) -> bool:
    totals: Counter[str] = Counter()
    with open_judge("differential") as judge:
        cases = ((seed, case) for seed in count(options.seed) for case in cases_of(seed, options))
        for seed, case in cases:
            totals["queries"] += 1
            if failed := compare_engines(judge, case, totals):
                print(f"==== Seed {seed}, on the engine '{failed}', with {case.settings}")
                return False
            enough = totals["generated"] >= options.generated
            if enough or totals["queries"] > MAX_QUERIES_FOR_A_KERNEL * options.generated:
                break
    counts = ", ".join(f"{n} {k}" for k, n in totals.most_common())
    print(f"Seeds {options.seed} to {seed}: {counts}")
    return bool(enough)
