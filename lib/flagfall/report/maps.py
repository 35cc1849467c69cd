"""The maps of a clustering: all clusters together, each alone, and a column's mean."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.features.dataset import Dataset
from flagfall.kernels.arrays import Array, Doubles
from flagfall.report.colours import GREY, PALETTE, heat, png_uri, rgb
from flagfall.report.raster import Frame, Rasteriser
from flagfall.report.settings import ReportSettings
from flagfall.report.tables import Result, quantity
from flagfall.sources.outlines import Outline, outline_around

NARROWEST, WIDEST = 240, 960
SMALL_MAP_WIDTH = 240
MARGIN = 0.02


class MeanMap(NamedTuple):
    name: str
    image: str
    low: str
    high: str


@dataclass
class Maps:
    frame: Frame
    land: str  # an SVG path
    credit: str
    shown: int
    outside: int
    image: str
    centers: list[tuple[float, float]] = field(default_factory=list)
    each: list[str] = field(default_factory=list)
    mean: MeanMap | None = None


def draw_maps(
    result: Result, dataset: Dataset, settings: ReportSettings, engine: Engine, listener: Listener
) -> Maps | None:
    schema, model = dataset.manifest.schema, result["model"]
    position = settings.position([each.name for each in schema.stored if each.kind == "continuous"])
    if not position:
        return None
    columns = [schema.stored_names.index(name) for name in position]
    outline = outline_around(*np.median(dataset.offsets[dataset.rows > 0][:, columns], axis=0))
    frame = _frame(dataset, columns, outline)
    if frame is None:
        return None
    clusters = len(model["sizes"])
    counts, sums, outside = Rasteriser(dataset, clusters, frame, position, settings.mean).run(
        engine, listener
    )
    colours = rgb([*PALETTE[: len(counts) - 1], GREY])
    maps = Maps(
        frame,
        svg_path(outline.rings, frame) if outline else "",
        outline.credit if outline else "",
        dataset.size - int(outside),
        int(outside),
        _picture(colours[counts.argmax(0)], counts.sum(0)),
    )
    if clusters <= len(PALETTE):
        maps.each = [
            _picture(colours[cluster], _shrunk(counts[cluster], SMALL_MAP_WIDTH))
            for cluster in range(clusters)
        ]
        if set(position) <= set(model["columns"]):
            centers = np.array(model["centers"])[:, [model["columns"].index(name) for name in position]]
            maps.centers = list(zip(*frame.pixels(*centers.T), strict=True))
    if settings.mean and sums[1].any():
        unit = next(each.unit for each in schema.stored if each.name == settings.mean)
        maps.mean = _mean_map(settings.mean, unit, *(_shrunk(layer, WIDEST // 3) for layer in sums))
    return maps


def svg_path(rings: list[Doubles], frame: Frame) -> str:
    points = (zip(*frame.pixels(*ring.T), strict=True) for ring in rings)
    return "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in ring) + "Z" for ring in points)


def _frame(dataset: Dataset, columns: list[int], outline: Outline | None) -> Frame | None:
    low, high = dataset.moments.low[columns], dataset.moments.high[columns]
    if outline:
        land = np.concatenate(outline.rings)
        room = 0.1 * np.ptp(land, axis=0)
        low, high = np.maximum(low, land.min(0) - room), np.minimum(high, land.max(0) + room)
    if not (np.all(high >= low) and np.all(np.maximum(-low, high) <= [360, 90])):
        return None  # these are not degrees
    margin = np.maximum(MARGIN * (high - low), 0.002)
    (west, south), (east, north) = low - margin, high + margin
    width = int(np.clip(2 * np.sqrt(dataset.size), NARROWEST, WIDEST))
    return Frame(west, east, south, north, width)


def _picture(colours: Array, counts: Array) -> str:
    """More rows make a pixel more opaque, on a log scale."""
    opacity = np.log1p(counts) / np.log1p(
        max(np.percentile(counts[counts > 0], 97) if counts.any() else 1, 1)
    )
    alpha = np.where(counts > 0, 255 * np.clip(0.3 + 0.7 * opacity, 0, 1), 0)
    return png_uri(np.dstack([np.broadcast_to(colours, (*counts.shape, 3)) * (counts > 0)[..., None], alpha]))


def _shrunk(layer: Array, width: int) -> Array:
    factor = max(1, round(layer.shape[1] / width))
    for axis in (0, 1):
        layer = np.add.reduceat(layer, np.arange(0, layer.shape[axis], factor), axis)
    return layer


def _mean_map(name: str, unit: str, totals: Doubles, counts: Doubles) -> MeanMap:
    means = totals / np.maximum(counts, 1)
    low, high = np.percentile(means[counts > 0], [3, 97])
    image = _picture(heat((means - low) / (high - low or 1)), counts)
    return MeanMap(name, image, quantity(low, name, unit), quantity(high, name, unit))
