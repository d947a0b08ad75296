"""The table of counts that a tester prints at the end of its run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence


def tally_lines(
    heading: str,
    columns: Sequence[str],
    rows: Iterable[tuple[str, Counter[str]]],
    seconds: Mapping[str, float],
    widths: tuple[int, int],
) -> list[str]:
    """The row named "all" gets the sum of `seconds`. `widths` are of a name and of a cell."""

    def line(name: str, cells: Sequence[object]) -> str:
        return f"{name:{widths[0]}}" + "".join(f"{cell:>{widths[1]}}" for cell in cells)

    times = {**seconds, "all": sum(seconds.values())}
    return [line(heading, [*columns, "seconds"])] + [
        line(name, [*(int(counts[column]) for column in columns), f"{times[name]:.1f}"])
        for name, counts in rows
    ]
