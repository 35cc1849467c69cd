"""The passes that count a clustering's rows into the pixels and zones of a map."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from flagfall.dataset.stored import Dataset
from flagfall.engine.passes import Engine
from flagfall.events import Advanced, Listener, PassStarted
from flagfall.io.outlines import Outline
from flagfall.kernels.arrays import Array
from flagfall.kernels.columns.raster import add_to_raster
from flagfall.report.colours import PALETTE
from flagfall.report.config import ReportSettings
from flagfall.report.map_data import MapData, MapFrame, Raster, ZoneCounts, ZoneData
from flagfall.report.outlines import outline_around
from flagfall.schema.features import Feature
from flagfall.taxi import zones
from flagfall.taxi.columns import zone_column
from flagfall.taxi.zones import ZONE_SLOTS

# A map's width in pixels grows with the rows, between these.
MIN_WIDTH = 240
MAX_WIDTH = 960

MAX_DEGREES = (360, 90)  # of longitude and latitude. Larger values are not a position.
ROOM_AROUND_LAND = 0.1  # a share of the outline's size. Rows farther out are left off the map.
MARGIN = 0.02  # a share of the rows' extent
MIN_MARGIN_DEGREES = 0.002
MIN_MARGIN_DEGREES_WITH_OUTLINE = 0.015  # enough to show some coast

CHUNKS_PER_TASK = 64  # a raster is larger than a chunk, so each task takes many
MAX_TASKS_PER_THREAD = 4
RASTER_BYTES_PER_PIXEL = 50  # roughly, over all its layers
MAX_CLUSTERS_BY_ZONE = 1000
ZONE_SECONDS_PER_ROW = 1e-8


def count_for_maps(
    dataset: Dataset, clusters: int, settings: ReportSettings, engine: Engine, listener: Listener
) -> MapData | None:
    """Count every row of a clustering by where it lies.

    Args:
        dataset: The run's stored rows, with their labels.
        clusters: How many clusters there are.
        settings: Which columns to map.
        engine: Where the passes run.
        listener: Called with each progress event.

    Returns:
        What the maps are drawn from, or None if the rows have no longitude and latitude.
    """
    schema = dataset.manifest.schema
    position = settings.position([feature.name for feature in schema.stored if feature.kind == "continuous"])
    if not position:
        return None
    columns = [schema.stored_names.index(name) for name in position]
    outline = outline_around(*(_typical_value(dataset, column) for column in columns))
    frame = _choose_frame(dataset, columns, outline)
    if frame is None:
        return None

    zone = _zone_to_count_by(dataset, clusters, longitude=position[0])
    raster = _Rasteriser(dataset, clusters, frame, position, settings.mean, zone).run(engine, listener)
    zone_data = _count_zones(dataset, clusters, zone, settings.mean, engine) if zone else None
    mean = _mean_feature(dataset, settings.mean)
    return MapData(position, frame, outline, dataset.size, raster, zone_data, mean)


def _typical_value(dataset: Dataset, column: int) -> float:
    """Each chunk's offset is a typical value of its own, so this needs no pass."""
    return float(np.median(dataset.offsets.of_column(column)[dataset.rows > 0]))


def _choose_frame(dataset: Dataset, columns: list[int], outline: Outline | None) -> MapFrame | None:
    low = dataset.moments.low[columns]
    high = dataset.moments.high[columns]
    if outline:
        land = np.concatenate(outline.rings)
        room = ROOM_AROUND_LAND * np.ptp(land, axis=0)
        low = np.maximum(low, land.min(0) - room)
        high = np.minimum(high, land.max(0) + room)
    are_degrees = np.all(high >= low) and np.all(np.maximum(-low, high) <= MAX_DEGREES)
    if not are_degrees:
        return None

    min_margin = MIN_MARGIN_DEGREES_WITH_OUTLINE if outline else MIN_MARGIN_DEGREES
    margin = np.maximum(MARGIN * (high - low), min_margin)
    west, south = low - margin
    east, north = high + margin
    width = int(np.clip(2 * np.sqrt(dataset.size), MIN_WIDTH, MAX_WIDTH))
    return MapFrame(west, east, south, north, width)


def _zone_to_count_by(dataset: Dataset, clusters: int, longitude: str) -> str | None:
    """The stored column of zones that goes with this position, if any rows have a value in it."""
    column = zone_column(longitude)
    if dataset.present(column) and clusters <= MAX_CLUSTERS_BY_ZONE:
        return column
    return None


def _mean_feature(dataset: Dataset, name: str | None) -> Feature | None:
    if not name or not dataset.present(name):
        return None
    return next(feature for feature in dataset.manifest.schema.stored if feature.name == name)


@dataclass(frozen=True)
class _Rasteriser:
    """The pass over the rows that have an exact position."""

    dataset: Dataset
    clusters: int
    frame: MapFrame
    position: tuple[str, ...]
    mean: str | None
    zone: str | None  # rows with a value in this column are left to the map of zones

    def run(self, engine: Engine, listener: Listener) -> Raster:
        chunks = np.arange(len(self.dataset.rows))
        tasks = np.clip(len(chunks) // CHUNKS_PER_TASK, engine.threads, MAX_TASKS_PER_THREAD * engine.threads)
        groups = np.array_split(chunks, min(len(chunks), tasks))

        def advanced(indices: range) -> None:
            for index in indices:
                listener(Advanced(int(self.dataset.rows[groups[index]].sum())))

        listener(PassStarted("report", self.dataset.size))
        return engine.reduce(
            "report",
            self,
            Raster.merge,
            groups,
            seconds=len(groups),  # a guess that makes each group a task of its own
            advanced=advanced,
            result_bytes=self.frame.height * self.frame.width * RASTER_BYTES_PER_PIXEL,
            pinned=self.dataset.is_cached,
        )

    def __call__(self, chunks: Array) -> Raster:
        shape = (self.frame.height, self.frame.width)
        colours = min(self.clusters, len(PALETTE))
        counts = np.zeros((colours + 1, *shape), np.uint32)
        sums = np.zeros((2 if self.mean else 0, *shape))
        # The label of noise is -1, which picks the last entry.
        layer_of_label = np.append(np.arange(self.clusters) % colours, colours).astype(np.uint8)
        outside = 0
        for chunk in chunks.tolist():
            x, y, labels, values = self._read(chunk)
            outside += add_to_raster(x, y, layer_of_label[labels], values, counts, sums)
        return Raster(counts, sums, outside)

    def _read(self, chunk: int) -> tuple[Array, Array, Array, Array]:
        """The x, y and label of each row to draw, and its value if a mean is mapped."""
        dataset = self.dataset
        x, y = self.frame.pixels(*(dataset.column(chunk, name) for name in self.position))
        labels = dataset.labels(self.clusters).read(chunk)[: len(x)]
        values = dataset.column(chunk, self.mean) if self.mean else np.empty(0)
        if not self.zone:
            return x, y, labels, values
        # A zone with no shape gives no position either. Its rows stay, to be counted as off the map.
        is_drawn = np.isnan(dataset.column(chunk, self.zone)) | np.isnan(x)
        if self.mean:
            values = values[is_drawn]
        return x[is_drawn], y[is_drawn], labels[is_drawn], values


def _count_zones(dataset: Dataset, clusters: int, column: str, mean: str | None, engine: Engine) -> ZoneData:
    count_chunk = partial(_count_chunk_zones, dataset, clusters, column, mean)
    chunks = range(len(dataset.rows))
    seconds = dataset.size * ZONE_SECONDS_PER_ROW
    counts = engine.reduce("report", count_chunk, ZoneCounts.merge, chunks, seconds, pinned=dataset.is_cached)
    return ZoneData(counts, zones.taxi_zones().rings, zones.CREDIT)


def _count_chunk_zones(
    dataset: Dataset, clusters: int, column: str, mean: str | None, chunk: int
) -> ZoneCounts:
    # Missing and unknown zones go to the first and the last slot, which have no shape.
    row_zones = np.fmax(dataset.column(chunk, column), 0).clip(max=ZONE_SLOTS - 1).astype(np.int32)
    labels = dataset.labels(clusters).read(chunk)[: len(row_zones)].astype(np.int32)
    labels %= clusters + 1  # noise, which is -1, comes last
    rows = np.bincount(labels * ZONE_SLOTS + row_zones, minlength=(clusters + 1) * ZONE_SLOTS)

    sums = np.zeros((2, ZONE_SLOTS))
    if mean:
        values = dataset.column(chunk, mean)
        is_known = ~np.isnan(values)
        sums[0] = np.bincount(row_zones[is_known], values[is_known], ZONE_SLOTS)
        sums[1] = np.bincount(row_zones[is_known], minlength=ZONE_SLOTS)
    return ZoneCounts(rows.reshape(-1, ZONE_SLOTS), sums)
