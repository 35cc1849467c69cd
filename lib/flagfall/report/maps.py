"""Draw the maps of a clustering: all clusters together, each alone, and a column's mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.report.colours import GREY, PALETTE, heat, rgb
from flagfall.report.inputs import quantity
from flagfall.report.map_data import MapData, MapFrame
from flagfall.report.pictures import png_uri
from flagfall.report.zone_maps import Shade, cluster_shades, mean_shades
from flagfall.schema.features import Feature
from flagfall.tasks.summaries import ClusterSummary

SMALL_MAP_WIDTH = 240  # pixels, roughly
MEAN_MAP_WIDTH = 320  # a mean needs larger pixels than a count, or it is mostly noise
SHAPE_DETAIL = 700  # steps across the frame; a shape's points are merged down to this
FAINTEST_PIXEL = 0.3
EXTREME_PERCENT = 3  # of the pixels lie beyond each end of a scale, so that outliers do not flatten it


class MapLayer(NamedTuple):
    """What one map shows: the rows with a position as a picture, over shaded zones for the others."""

    image: str  # a URI, or empty
    shades: Sequence[Shade] = ()


class MeanMap(NamedTuple):
    """The map of a column's mean."""

    name: str
    layer: MapLayer
    low: str  # the ends of its colour scale
    high: str


@dataclass(frozen=True)
class Maps:
    """The maps of one run, which share a frame and its shapes."""

    frame: MapFrame
    land: str  # an SVG path
    zones: dict[int, str]  # an SVG path for each
    credit: str  # for those shapes
    shown: int  # rows
    outside: int  # rows that lie off the map or have no position
    together: MapLayer
    by_cluster: list[MapLayer]  # empty if there are more clusters than colours
    centers: list[tuple[float, float]]  # in pixels. Empty likewise, or if the position is not a feature.
    mean: MeanMap | None


def draw_maps(data: MapData, summary: ClusterSummary) -> Maps:
    """Draw the maps of the rows counted in `data`, with the centres in `summary`."""
    frame = data.frame
    counts = data.raster.counts
    layer_colours = rgb([*PALETTE[: len(counts) - 1], GREY])
    together = MapLayer(_picture(layer_colours[counts.argmax(0)], counts.sum(0)), _shades(data))

    by_cluster = []
    centers = []
    if summary.count <= len(PALETTE):
        for cluster in range(summary.count):
            picture = _picture(layer_colours[cluster], _shrink(counts[cluster], SMALL_MAP_WIDTH))
            by_cluster.append(MapLayer(picture, _shades(data, cluster)))
        centers = _center_pixels(data, summary)

    zone_rings = data.zones.rings if data.zones else {}
    return Maps(
        frame=frame,
        land=_svg_path(data.outline.rings, frame) if data.outline else "",
        zones={zone: _svg_path(rings, frame) for zone, rings in zone_rings.items()},
        credit=_credit(data),
        shown=data.rows - data.raster.outside,
        outside=data.raster.outside,
        together=together,
        by_cluster=by_cluster,
        centers=centers,
        mean=_mean_map(data, data.mean) if data.mean else None,
    )


def _shades(data: MapData, cluster: int | None = None) -> list[Shade]:
    return cluster_shades(data.zones, cluster) if data.zones else []


def _credit(data: MapData) -> str:
    return ". ".join(shapes.credit for shapes in (data.outline, data.zones) if shapes)


def _center_pixels(data: MapData, summary: ClusterSummary) -> list[tuple[float, float]]:
    if not set(data.position) <= set(summary.columns):
        return []
    columns = [summary.columns.index(name) for name in data.position]
    longitudes, latitudes = np.array(summary.centers)[:, columns].T
    xs, ys = data.frame.pixels(longitudes, latitudes)
    return list(zip(xs, ys, strict=True))


def _svg_path(rings: list[Doubles], frame: MapFrame) -> str:
    step = frame.width / SHAPE_DETAIL
    paths = []
    for ring in rings:
        points = np.round(np.column_stack(frame.pixels(*ring.T)) / step) * step
        has_moved = np.append(True, np.diff(points, axis=0).any(1))
        paths.append("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points[has_moved].tolist()) + "Z")
    return "".join(paths)


def _picture(colours: Array, counts: Array) -> str:
    """One colour, or one for each pixel. More rows make a pixel more opaque, on a log scale."""
    has_rows = counts > 0
    if not has_rows.any():
        return ""
    strength = np.log1p(counts) / np.log1p(np.percentile(counts[has_rows], 100 - EXTREME_PERCENT))
    opacity = np.clip(FAINTEST_PIXEL + (1 - FAINTEST_PIXEL) * strength, 0, 1)
    alpha = np.where(has_rows, 255 * opacity, 0)
    channels = np.where(has_rows[..., None], colours, 0)  # empty pixels compress best if they are all alike
    return png_uri(np.dstack([channels, alpha]))


def _shrink(layer: Array, width: int) -> Array:
    """Sum squares of pixels, so that about `width` are left across."""
    factor = max(1, round(layer.shape[1] / width))
    for axis in (0, 1):
        layer = np.add.reduceat(layer, np.arange(0, layer.shape[axis], factor), axis)
    return layer


def _mean_map(data: MapData, column: Feature) -> MeanMap | None:
    totals, counts = (_shrink(layer, MEAN_MAP_WIDTH) for layer in data.raster.sums)
    means = _known_means(totals, counts)
    if data.zones:
        zone_totals, zone_counts = data.zones.counts.sums[:, list(data.zones.rings)]
        means = np.concatenate([means, _known_means(zone_totals, zone_counts)])
    if not len(means):
        return None

    low, high = np.percentile(means, [EXTREME_PERCENT, 100 - EXTREME_PERCENT])
    pixel_means = totals / np.maximum(counts, 1)
    image = _picture(heat((pixel_means - low) / (high - low or 1)), counts)
    shades = mean_shades(data.zones, low, high) if data.zones else []
    return MeanMap(
        column.name,
        MapLayer(image, shades),
        low=quantity(low, column.name, column.unit),
        high=quantity(high, column.name, column.unit),
    )


def _known_means(totals: Doubles, counts: Doubles) -> Doubles:
    has_rows = counts > 0
    return totals[has_rows] / counts[has_rows]
