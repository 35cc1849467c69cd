"""`compare`: read runs, and make the passes that cross and map their clusters."""

import tomllib
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from flagfall.dataset.stored import DROPPED, ArrayStream, Dataset
from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.kernels.arrays import Array
from flagfall.pipeline.map_passes import count_for_maps
from flagfall.report.comparison import RunComparison, cross_table, facts_table
from flagfall.report.config import ReportSettings
from flagfall.report.maps import draw_maps
from flagfall.report.views.clustering import ClusteringView
from flagfall.report.views.selection import view_for
from flagfall.store.run_folder import DATA, JOB
from flagfall.tasks.result import Result

ROWS_AT_ONCE = 1 << 20
MAX_CLUSTERS_CROSSED = 1000
CROSSING_SECONDS_PER_ROW = 2e-8


class _LabelledRows(NamedTuple):
    """The stored rows of a clustering. It is sent to the workers."""

    name: str
    dataset: Dataset
    clusters: int

    def source_labels(self, partition: int) -> ArrayStream:
        return self.dataset.source_labels(self.dataset.labels(self.clusters), partition)


def compare_runs(paths: list[Path], with_maps: bool, engine: Engine, listener: Listener) -> RunComparison:
    """Put runs side by side.

    Args:
        paths: The run folders.
        with_maps: Whether to map the clusterings, which only the HTML page shows.
        engine: Where the passes run.
        listener: Called with each progress event.

    Returns:
        The runs' figures, a cross-table for each pair of clusterings of the same rows, and any maps.
    """
    names = _distinct_names(paths)
    views = [view_for(Result.read(path)) for path in paths]
    compared = RunComparison([facts_table(names, views)])

    clusterings = []
    for name, path, view in zip(names, paths, views, strict=True):
        if not isinstance(view, ClusteringView):
            continue
        dataset = Dataset(path / DATA)
        clusters = view.summary.count
        clusterings.append(_LabelledRows(name, dataset, clusters))
        if with_maps:
            map_data = count_for_maps(dataset, clusters, _report_settings(path), engine, listener)
            if map_data:
                compared.maps.append((name, draw_maps(map_data, view.summary)))

    for first, second in combinations(clusterings, 2):
        if note := _why_not_crossed(first, second):
            compared.notes.append(note)
        else:
            compared.tables.append(cross_table(first.name, second.name, _cross(first, second, engine)))
    return compared


def _distinct_names(paths: list[Path]) -> list[str]:
    """The folders' names, or their whole paths if two have the same name."""
    names = [path.name for path in paths]
    if len(set(names)) == len(names):
        return names
    return [str(path) for path in paths]


def _report_settings(run_folder: Path) -> ReportSettings:
    job = tomllib.loads((run_folder / JOB).read_text("utf-8"))
    return msgspec.convert(job["report"], ReportSettings)


def _why_not_crossed(first: _LabelledRows, second: _LabelledRows) -> str:
    both = f"{first.name} and {second.name}"
    manifest = first.dataset.manifest
    other_manifest = second.dataset.manifest
    if manifest.files != other_manifest.files or manifest.plan != other_manifest.plan:
        return f"{both} read different files, so their rows cannot be matched."
    if max(first.clusters, second.clusters) > MAX_CLUSTERS_CROSSED:
        return f"{both} are not crossed: the limit is {MAX_CLUSTERS_CROSSED:,} clusters."
    return ""


def _cross(first: _LabelledRows, second: _LabelledRows, engine: Engine) -> Array:
    """Count the source rows by their label in each run: dropped, noise, and then the clusters."""
    partitions = range(len(first.dataset.manifest.partition_blocks))
    seconds = first.dataset.size * CROSSING_SECONDS_PER_ROW
    return engine.reduce("compare", partial(_cross_partition, first, second), np.add, partitions, seconds)


def _cross_partition(first: _LabelledRows, second: _LabelledRows, partition: int) -> Array:
    # `DROPPED` is the lowest label, so subtracting it turns a label into an index.
    height = first.clusters - DROPPED
    width = second.clusters - DROPPED
    counts = np.zeros((height, width), int)
    first_labels = first.source_labels(partition)
    second_labels = second.source_labels(partition)
    while len(rows := first_labels.take(ROWS_AT_ONCE) - DROPPED):
        columns = second_labels.take(ROWS_AT_ONCE) - DROPPED
        counts += np.bincount(rows * width + columns, minlength=counts.size).reshape(counts.shape)
    return counts
