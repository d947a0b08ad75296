"""Compares split plans with stock PostgreSQL on random input. Runs inside with-cluster."""

import argparse
import sys

from differential import kernels, operations, planted, queries, smith
from differential.surroundings import command as surroundings
from differential.trees import command as trees
from harness import db
from harness.server_settings import NO_EXTRA_MEMORY, server_settings


def main() -> int:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--seed", type=int, default=1, help="the first seed")
    # The emulator is slow, so the host alone gets half of the queries.
    shares = (*db.SHARES, -1, 0, 0, 0, 0)
    common.add_argument("--shares", nargs="+", type=float, default=shares)
    parser = argparse.ArgumentParser(prog="differential", description=__doc__)
    commands = parser.add_subparsers(required=True, dest="name")

    command = commands.add_parser("queries", parents=[common], help=queries.__doc__)
    command.add_argument("--split", type=int, default=3000, help="how many split queries")
    command.add_argument("--per-seed", type=int, default=100, help="queries on each schema")
    command.add_argument("--most-failures", type=int, default=3)
    command.set_defaults(run=queries.run)

    command = commands.add_parser("surroundings", parents=[common], help=surroundings.__doc__)
    surroundings.add_options(command)
    command.set_defaults(run=surroundings.run)

    command = commands.add_parser("trees", help=trees.__doc__)
    trees.add_options(command)
    command.set_defaults(run=trees.run)

    command = commands.add_parser("operations", parents=[common], help=operations.__doc__)
    command.add_argument("--thorough", action="store_true")
    command.add_argument("--matching", default="", metavar="TEXT", help="only templates with it")
    command.set_defaults(run=operations.run)

    command = commands.add_parser("kernels", help=kernels.__doc__)
    command.add_argument("--seed", type=int, default=1, help="the first seed")
    command.add_argument("--generated", type=int, default=12, help="how many queries on kernels")
    command.add_argument("--per-seed", type=int, default=10, help="queries on each schema")
    command.set_defaults(run=kernels.run, shares=(1, 1, 0.5))

    command = commands.add_parser("sqlsmith", parents=[common], help=smith.__doc__)
    command.add_argument("--count", type=int, default=1000)
    command.set_defaults(run=smith.run)

    command = commands.add_parser("planted", parents=[common], help=planted.__doc__)
    command.set_defaults(run=planted.run)

    options = parser.parse_args()
    # So that a query with a small work_mem spills.
    with server_settings(NO_EXTRA_MEMORY):
        passed = options.run(options)

    print(f"differential {options.name}: {int(passed)} passed, {int(not passed)} failed")
    return 0 if passed else 1


sys.exit(main())
