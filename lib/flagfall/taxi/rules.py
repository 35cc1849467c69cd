"""The keep rules that trips get without asking, and the waiver for trips that have only a zone."""

from dataclasses import replace

import numpy as np

from flagfall.expressions.rules import Rule, parse_rule
from flagfall.inputs.layout import FindColumn
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.taxi.columns import ZONE_IDS, zone_column

_DEFAULT_RULES = {"fare_amount": "0 <= fare_amount < 1000", "trip_distance": "0 <= trip_distance < 200"}
_CITY_BOX = {"longitude": (-74.1, -73.7), "latitude": (40.6, 40.9)}
_BOX_MARGIN = 1e-6  # degrees, so that a rule with < passes at the box's edges
_BOX_POINTS = 1000  # tested across the box, because a rule with `or` can pass both edges and not the middle


def keep_rules(job_rules: list[Rule], find: FindColumn) -> list[Rule]:
    """`job_rules`, and the default rule of each column that they do not test. `find` looks up the columns."""
    tested = {find(name) for rule in job_rules for name in rule.columns}
    defaults = [
        parse_rule(text) for name, text in _DEFAULT_RULES.items() if name not in tested and find(name)
    ]
    return [_with_zone_waiver(rule, find) for rule in [*job_rules, *defaults]]


def _with_zone_waiver(rule: Rule, find: FindColumn) -> Rule:
    """A box round the whole city is there to catch bad GPS fixes, so a zone's centroid need not be in it."""
    if len(rule.columns) > 1:
        return rule
    [position] = rule.columns
    end, _, axis = position.rpartition("_")
    if end not in ZONE_IDS or axis not in _CITY_BOX or not find(zone_column(position)):
        return rule
    if not _keeps_whole_city(rule, position, axis):
        return rule
    return replace(rule, waiver=zone_column(position))


def _keeps_whole_city(rule: Rule, position: str, axis: str) -> bool:
    low, high = _CITY_BOX[axis]
    points = np.linspace(low + _BOX_MARGIN, high - _BOX_MARGIN, _BOX_POINTS)
    kept = np.ones(len(points), bool)
    rule.narrow(Batch("the city", len(points), {position: arrays.from_numpy(points)}), kept)
    return bool(kept.all())
