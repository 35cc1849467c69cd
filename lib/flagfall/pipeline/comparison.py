"""Runs side by side."""

import tomllib
from functools import partial
from itertools import combinations
from pathlib import Path

import msgspec
import numpy as np

from flagfall.dataset.stored import DROPPED, Dataset
from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.kernels.arrays import Array
from flagfall.report import comparison
from flagfall.report.comparison import Comparison
from flagfall.report.config import ReportSettings
from flagfall.report.maps import draw_maps
from flagfall.store.run_folder import DATA, JOB, read_result

STEP_ROWS = 1 << 20
MAX_CROSSED = 1000


def compare_runs(paths: list[Path], with_maps: bool, engine: Engine, listener: Listener) -> Comparison:
    names = [path.name for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    results = [read_result(path) for path in paths]
    compared = Comparison([comparison.metric_table(names, results)])
    clusterings = [
        (name, path, result, Dataset(path / DATA))
        for name, path, result in zip(names, paths, results, strict=True)
        if "sizes" in result["model"]
    ]
    for (name, _, result, dataset), (other_name, _, other_result, other) in combinations(clusterings, 2):
        ks = len(result["model"]["sizes"]), len(other_result["model"]["sizes"])
        if dataset.manifest.files != other.manifest.files or dataset.manifest.plan != other.manifest.plan:
            compared.notes.append(
                f"{name} and {other_name} read different files, so their rows cannot be matched."
            )
        elif max(ks) > MAX_CROSSED:
            compared.notes.append(
                f"{name} and {other_name} are not crossed: the limit is {MAX_CROSSED:,} clusters."
            )
        else:
            partitions = range(len(dataset.manifest.partition_blocks))
            counts = sum(
                engine.map("compare", partial(_cross, dataset, other, ks), partitions, dataset.size * 2e-8)
            )
            compared.tables.append(comparison.cross_table(name, other_name, np.asarray(counts)))
    for name, path, result, dataset in clusterings if with_maps else []:
        if maps := draw_maps(
            result,
            dataset,
            msgspec.convert(tomllib.loads((path / JOB).read_text("utf-8"))["report"], ReportSettings),
            engine,
            listener,
        ):
            compared.maps.append((name, maps))
    return compared


def _cross(one: Dataset, other: Dataset, ks: tuple[int, int], partition: int) -> Array:
    """Source rows by their label in each run. Places 0 and 1 count dropped rows and noise."""
    shape = (ks[0] - DROPPED, ks[1] - DROPPED)
    counts = np.zeros(shape, int)
    left, right = (
        each.source_labels(each.labels(k), partition) for each, k in zip((one, other), ks, strict=True)
    )
    while len(labels := left.take(STEP_ROWS)):
        pairs = (labels - DROPPED) * shape[1] + (right.take(STEP_ROWS) - DROPPED)
        counts += np.bincount(pairs, minlength=counts.size).reshape(shape)
    return counts
