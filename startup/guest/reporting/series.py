"""Keeps a run's numbers in a fixed amount of memory, however many points it has."""

import math
from operator import itemgetter

Point = tuple[float, float]
MOST_BUCKETS = 200
_value = itemgetter(1)


def _extremes(points: list[Point]) -> list[Point]:
    """The lowest and the highest, and one that is not finite, since that is where a run diverged."""
    finite = [point for point in points if math.isfinite(point[1])]
    other = [point for point in points if not math.isfinite(point[1])]
    return ([min(finite, key=_value), max(finite, key=_value)] if finite else []) + other[:1]


class Series:
    """Groups points into buckets, which double in size as the run grows. A spike survives, since extremes are kept."""

    def __init__(self) -> None:
        self._buckets: list[list[Point]] = []
        self._open: list[Point] = []
        self._bucket_size = 1
        self._count = 0
        self._ends: list[Point] = []

    def add(self, point: Point) -> None:
        self._ends = [self._ends[0] if self._ends else point, point]
        self._open.append(point)
        self._count += 1
        if self._count < self._bucket_size:
            if len(self._open) > MOST_BUCKETS:
                self._open = _extremes(self._open)
            return
        buckets = self._buckets
        buckets.append(_extremes(self._open))
        self._open, self._count = [], 0
        if len(buckets) == MOST_BUCKETS:
            self._buckets = [_extremes(a + b) for a, b in zip(buckets[::2], buckets[1::2], strict=True)]
            self._bucket_size *= 2

    def points(self) -> list[list[float | None]]:
        """By step. JSON has no NaN, so a value that is not finite is None."""
        kept = dict(point for bucket in (*self._buckets, _extremes(self._open), self._ends) for point in bucket)
        return [[step, kept[step] if math.isfinite(kept[step]) else None] for step in sorted(kept)]


class Averages:
    """Rows of numbers, of which ever more are averaged into one as the run grows."""

    def __init__(self) -> None:
        self._rows: list[list[float]] = []
        self._open: list[list[float]] = []
        self._size = 1

    def add(self, row: list[float]) -> None:
        self._open.append(row)
        if len(self._open) < self._size:
            return
        rows = [*self._rows, _mean(self._open)]
        self._open = []
        if len(rows) == 2 * MOST_BUCKETS:
            rows = [_mean(rows[at : at + 2]) for at in range(0, len(rows), 2)]
            self._size *= 2
        self._rows = rows

    def rows(self) -> list[list[float]]:
        return self._rows


def _mean(rows: list[list[float]]) -> list[float]:
    # A GPU that has dropped off the bus makes a row shorter.
    return [round(sum(column) / len(rows), 1) for column in zip(*rows, strict=False)]
