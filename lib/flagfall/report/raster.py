"""Rasterise every row of a run, on the workers."""

from dataclasses import dataclass
from math import cos, radians
from typing import NamedTuple

import numpy as np

from flagfall.dataset.stored import Dataset
from flagfall.engine.passes import Engine
from flagfall.events import Advanced, Listener, PassStarted
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.columns.raster import add_to_raster
from flagfall.report.colours import PALETTE

MAX_CHUNKS_PER_TASK = 64  # a raster is larger than a chunk, so each takes many
NOISE_LAYER = len(PALETTE)


@dataclass(frozen=True)
class Frame:
    """The part of the world that a map shows, and its width in pixels."""

    west: float
    east: float
    south: float
    north: float
    width: int

    @property
    def height(self) -> int:
        shape = (
            (self.north - self.south) / (self.east - self.west) / cos(radians((self.north + self.south) / 2))
        )
        return round(self.width * min(max(shape, 0.3), 2))

    def pixels(self, longitude: Array, latitude: Array) -> tuple[Doubles, Doubles]:
        x = (longitude - self.west) * (self.width / (self.east - self.west))
        return x, (self.north - latitude) * (self.height / (self.north - self.south))


class Raster(NamedTuple):
    counts: Array  # (layer, y, x): a layer for each colour, then one for rows in no cluster
    sums: Doubles
    outside: int

    def merge(self, other: "Raster") -> "Raster":
        return Raster(self.counts + other.counts, self.sums + other.sums, self.outside + other.outside)


@dataclass(frozen=True)
class Rasteriser:
    dataset: Dataset
    clusters: int
    frame: Frame
    position: tuple[str, ...]
    mean: str | None
    zone: str | None  # rows with a value here are left to the map of zones

    def run(self, engine: Engine, listener: Listener) -> Raster:
        chunks = np.arange(len(self.dataset.rows))
        groups = np.array_split(
            chunks, min(len(chunks), max(engine.threads, len(chunks) // MAX_CHUNKS_PER_TASK))
        )
        listener(PassStarted("report", self.dataset.size))
        total: Raster | None = None
        for group, raster in zip(groups, engine.map("report", self, groups, len(groups)), strict=True):
            listener(Advanced(int(self.dataset.rows[group].sum())))
            total = total.merge(raster) if total else raster
        assert total
        return total

    def __call__(self, chunks: Array) -> Raster:
        dataset = self.dataset
        shape = (self.frame.height, self.frame.width)
        colours = min(self.clusters, NOISE_LAYER)
        counts = np.zeros((colours + 1, *shape), np.uint32)
        sums = np.zeros((2 * bool(self.mean), *shape))
        outside = 0
        layer_of = np.append(np.arange(self.clusters) % colours, colours).astype(np.uint8)
        for chunk in chunks.tolist():
            x, y = self.frame.pixels(*(dataset.column(chunk, name) for name in self.position))
            layers = layer_of[dataset.labels(self.clusters).read(chunk)[: len(x)]]
            values = dataset.column(chunk, self.mean) if self.mean else np.empty(0)
            if self.zone:
                exact = np.isnan(dataset.column(chunk, self.zone)) | np.isnan(x)
                x, y, layers, values = x[exact], y[exact], layers[exact], values[exact[: len(values)]]
            outside += add_to_raster(x, y, layers, values, counts, sums)
        return Raster(counts, sums, outside)
