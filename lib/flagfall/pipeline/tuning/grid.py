"""The settings that a search tries."""

from math import prod
from random import Random
from typing import Any

import numpy as np

from flagfall.errors import UserError
from flagfall.pipeline.config.job import Job

MAX_TRIALS = 5000
MAX_GRID_POINTS = 1e15

Grid = dict[str, list[Any]]  # the values to try, by dotted key


def grid_points(job: Job) -> list[dict[str, Any]]:
    """The overrides for each trial of `job`: every point of its grids, or `tune.trials` of them at random."""
    tables = job.tune.grid if isinstance(job.tune.grid, list) else [job.tune.grid]
    grids = [_flatten(table) for table in tables]
    if not job.data.target or not any(grids):
        lacking = "[tune] grid" if job.data.target else "target"
        raise UserError(
            f"The job {job.name} has no {lacking} to tune. `flagfall jobs iris` prints an example."
        )

    total = sum(map(_size, grids))
    count = min(job.tune.trials or total, total)
    if not 1 <= count <= MAX_TRIALS or total > MAX_GRID_POINTS:
        raise UserError(f"tune.grid has {total:,} points; 1 to {MAX_TRIALS:,} can be tried. Set tune.trials.")
    indices = sorted(Random(job.seed).sample(range(total), count))
    return [_point_at(grids, index) for index in indices]


def _size(grid: Grid) -> int:
    return prod(len(values) for values in grid.values())


def _point_at(grids: list[Grid], index: int) -> dict[str, Any]:
    """The points are numbered through one grid after another, so that none has to be listed."""
    for grid in grids:
        if index < _size(grid):
            break
        index -= _size(grid)
    choices = np.unravel_index(index, [len(values) for values in grid.values()])
    return {key: values[choice] for (key, values), choice in zip(grid.items(), choices, strict=True)}


def _flatten(table: dict[str, Any], prefix: str = "") -> Grid:
    """TOML reads an unquoted `model.k` as a table in a table."""
    grid: Grid = {}
    for key, values in table.items():
        if isinstance(values, dict):
            grid |= _flatten(values, f"{prefix}{key}.")
        elif isinstance(values, list):
            grid[prefix + key] = values
        else:
            grid[prefix + key] = [values]
    return grid
