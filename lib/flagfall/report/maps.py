"""The maps of a clustering: all clusters together, each alone, and a column's mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flagfall.dataset.stored import Dataset
from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.io.outlines import Outline
from flagfall.kernels.arrays import Array, Doubles
from flagfall.report.colours import GREY, PALETTE, heat, png_uri, rgb
from flagfall.report.config import ReportSettings
from flagfall.report.outlines import outline_around
from flagfall.report.raster import Frame, Rasteriser
from flagfall.report.tables import Result, quantity
from flagfall.report.zone_maps import Shade, cluster_shades, count_zones, mean_shades
from flagfall.taxi import columns as tlc
from flagfall.taxi import zones

NARROWEST, WIDEST = 240, 960
SMALL_MAP_WIDTH = 240
MARGIN = 0.02
MAX_CLUSTERS_BY_ZONE = 1000
DETAIL = 700  # steps across the frame; a shape's points are merged down to this


class Layer(NamedTuple):
    """What one map shows: rows with a position as a picture, over shaded zones for the others."""

    image: str
    shades: Sequence[Shade] = ()


class MeanMap(NamedTuple):
    name: str
    layer: Layer
    low: str
    high: str


@dataclass
class Maps:
    frame: Frame
    land: str  # an SVG path
    zones: dict[int, str]
    credit: str
    shown: int
    outside: int
    together: Layer
    centers: list[tuple[float, float]] = field(default_factory=list)
    each: list[Layer] = field(default_factory=list)
    mean: MeanMap | None = None


def draw_maps(
    result: Result, dataset: Dataset, settings: ReportSettings, engine: Engine, listener: Listener
) -> Maps | None:
    schema, model, clusters = dataset.manifest.schema, result["model"], len(result["model"]["sizes"])
    position = settings.position([each.name for each in schema.stored if each.kind == "continuous"])
    if not position:
        return None
    columns = [schema.stored_names.index(name) for name in position]
    outline = outline_around(
        *(np.median(dataset.offsets.of_column(each)[dataset.rows > 0]) for each in columns)
    )
    if (frame := _frame(dataset, columns, outline)) is None:
        return None
    zone_column = tlc.zone_column(position[0])
    zone = zone_column if dataset.present(zone_column) and clusters <= MAX_CLUSTERS_BY_ZONE else None
    counts, sums, outside = Rasteriser(dataset, clusters, frame, position, settings.mean, zone).run(
        engine, listener
    )
    by_zone = count_zones(dataset, clusters, zone, settings.mean, engine) if zone else None
    shapes = (
        {number: svg_path(rings, frame) for number, rings in zones.taxi_zones().rings.items()} if zone else {}
    )
    colours = rgb([*PALETTE[: len(counts) - 1], GREY])

    def shades(cluster: int | None) -> list[Shade]:
        return cluster_shades(by_zone.trips, list(shapes), cluster) if by_zone else []

    credit = ". ".join([outline.credit] * bool(outline) + [zones.CREDIT] * bool(zone)) if outline else ""
    together = Layer(_picture(colours[counts.argmax(0)], counts.sum(0)), shades(None))
    maps = Maps(
        frame,
        svg_path(outline.rings, frame) if outline else "",
        shapes,
        credit,
        dataset.size - outside,
        outside,
        together,
    )
    if clusters <= len(PALETTE):
        small = (_shrunk(counts[cluster], SMALL_MAP_WIDTH) for cluster in range(clusters))
        maps.each = [
            Layer(_picture(colours[cluster], each), shades(cluster)) for cluster, each in enumerate(small)
        ]
        if set(position) <= set(model["columns"]):
            centers = np.array(model["centers"])[:, [model["columns"].index(name) for name in position]]
            maps.centers = list(zip(*frame.pixels(*centers.T), strict=True))
    if settings.mean and dataset.present(settings.mean):
        unit = next(each.unit for each in schema.stored if each.name == settings.mean)
        pixel_sums = np.array([_shrunk(layer, WIDEST // 3) for layer in sums])
        maps.mean = _mean_map(
            settings.mean, unit, pixel_sums, by_zone.sums if by_zone else None, list(shapes)
        )
    return maps


def svg_path(rings: list[Doubles], frame: Frame) -> str:
    paths, step = [], frame.width / DETAIL
    for ring in rings:
        points = np.round(np.column_stack(frame.pixels(*ring.T)) / step) * step
        points = points[np.append(True, np.diff(points, axis=0).any(1))]
        paths.append("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points.tolist()) + "Z")
    return "".join(paths)


def _frame(dataset: Dataset, columns: list[int], outline: Outline | None) -> Frame | None:
    low, high = dataset.moments.low[columns], dataset.moments.high[columns]
    if outline:
        land = np.concatenate(outline.rings)
        room = 0.1 * np.ptp(land, axis=0)
        low, high = np.maximum(low, land.min(0) - room), np.minimum(high, land.max(0) + room)
    if not (np.all(high >= low) and np.all(np.maximum(-low, high) <= [360, 90])):
        return None  # these are not degrees
    margin = np.maximum(MARGIN * (high - low), 0.015 if outline else 0.002)
    (west, south), (east, north) = low - margin, high + margin
    return Frame(west, east, south, north, int(np.clip(2 * np.sqrt(dataset.size), NARROWEST, WIDEST)))


def _picture(colours: Array, counts: Array) -> str:
    """More rows make a pixel more opaque, on a log scale."""
    if not counts.any():
        return ""
    opacity = np.log1p(counts) / np.log1p(np.percentile(counts[counts > 0], 97))
    alpha = np.where(counts > 0, 255 * np.clip(0.3 + 0.7 * opacity, 0, 1), 0)
    return png_uri(np.dstack([np.broadcast_to(colours, (*counts.shape, 3)) * (counts > 0)[..., None], alpha]))


def _shrunk(layer: Array, width: int) -> Array:
    factor = max(1, round(layer.shape[1] / width))
    for axis in (0, 1):
        layer = np.add.reduceat(layer, np.arange(0, layer.shape[axis], factor), axis)
    return layer


def _mean_map(
    name: str, unit: str, by_pixel: Doubles, by_zone: Doubles | None, numbers: list[int]
) -> MeanMap | None:
    places = [by_pixel, *([] if by_zone is None else [by_zone[:, numbers]])]
    means = np.concatenate([totals[counts > 0] / counts[counts > 0] for totals, counts in places])
    if not len(means):
        return None
    low, high = np.percentile(means, [3, 97])
    image = _picture(heat((by_pixel[0] / np.maximum(by_pixel[1], 1) - low) / (high - low or 1)), by_pixel[1])
    shades = [] if by_zone is None else mean_shades(by_zone, numbers, low, high)
    return MeanMap(name, Layer(image, shades), quantity(low, name, unit), quantity(high, name, unit))
