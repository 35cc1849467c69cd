"""Decide what each column is."""

from collections.abc import Sequence

from flagfall.errors import UserError
from flagfall.features.schema import Feature, Schema
from flagfall.features.settings import DataSettings
from flagfall.sources import arrays, tlc
from flagfall.sources.plan import Input


def infer_schema(source: Input, data: DataSettings, carried: Sequence[str]) -> Schema:
    names = data.features or [name for name in source.names if all(map(arrays.is_number, source.types(name)))]
    source.require([*names, *carried])
    if not names:
        raise UserError(f"{source.label} has no numeric column. Give an input that has some.")
    features = [Feature(name, "continuous", unit=tlc.UNITS.get(name, "")) for name in dict.fromkeys(names)]
    return Schema(
        features, carried=[Feature(n, "continuous") for n in carried if n not in names], scale=data.scale
    )
