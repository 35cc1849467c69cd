"""Maps of trips that are known only by their taxi zone."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from flagfall.dataset.stored import Dataset
from flagfall.engine.passes import Engine
from flagfall.kernels.arrays import Array, Doubles
from flagfall.report.colours import GREY, colour, heat
from flagfall.taxi.zones import ZONE_SLOTS


class Shade(NamedTuple):
    zone: int
    colour: str
    opacity: float
    title: str


class ZoneCounts(NamedTuple):
    trips: Array  # (cluster, zone), with the rows in no cluster last
    sums: Doubles  # of the mapped column: (total or count, zone)


def count_zones(dataset: Dataset, clusters: int, column: str, mean: str | None, engine: Engine) -> ZoneCounts:
    count = partial(_count_chunk, dataset, clusters, column, mean)
    found = engine.map("report", count, range(len(dataset.rows)), dataset.size * 1e-8)
    return reduce(lambda some, more: ZoneCounts(some.trips + more.trips, some.sums + more.sums), found)


def _count_chunk(dataset: Dataset, clusters: int, column: str, mean: str | None, chunk: int) -> ZoneCounts:
    zones = np.fmax(dataset.column(chunk, column), 0).clip(max=ZONE_SLOTS - 1).astype(np.int32)
    labels = dataset.labels(clusters).read(chunk)[: len(zones)].astype(np.int32) % (clusters + 1)
    trips = np.bincount(labels * ZONE_SLOTS + zones, minlength=(clusters + 1) * ZONE_SLOTS)
    values = dataset.column(chunk, mean) if mean else np.full(len(zones), np.nan)
    known = ~np.isnan(values)
    sums = [np.bincount(zones[known], weights, ZONE_SLOTS) for weights in (values[known], None)]
    return ZoneCounts(trips.reshape(-1, ZONE_SLOTS), np.array(sums))


def cluster_shades(trips: Array, zones: list[int], cluster: int | None = None) -> list[Shade]:
    """One cluster's zones, or all zones in the colour of their commonest cluster."""
    totals, commonest = trips.sum(0) if cluster is None else trips[cluster], trips.argmax(0)
    strength = np.sqrt(totals / max(totals[zones].max(), 1)) ** 0.7
    leaders = commonest if cluster is None else np.full(ZONE_SLOTS, cluster)
    return [
        Shade(
            zone,
            colour(leaders[zone]) if leaders[zone] < len(trips) - 1 else GREY,
            0.1 + 0.9 * strength[zone],
            f"Zone {zone}: {totals[zone]:,} trips",
        )
        for zone in zones
        if totals[zone]
    ]


def mean_shades(sums: Doubles, zones: list[int], low: float, high: float) -> list[Shade]:
    means = sums[0] / np.maximum(sums[1], 1)
    colours = heat((means - low) / (high - low or 1))
    return [
        Shade(
            zone,
            f"#{bytes(colours[zone]).hex()}",
            min(1, 0.3 + sums[1, zone] / 30),
            f"Zone {zone}: {means[zone]:,.2f} over {sums[1, zone]:,.0f} trips",
        )
        for zone in zones
        if sums[1, zone]
    ]
