"""A run's input and its columns, in words."""

from pathlib import PurePosixPath

from flagfall.errors import some_of
from flagfall.formatting import number
from flagfall.report.tables import TextTable
from flagfall.schema.features import Feature
from flagfall.tasks.result import InputInfo

MAX_FEATURES = 200
SHORT_UNITS = {"miles": "mi", "minutes": "min"}


def input_title(info: InputInfo) -> str:
    """The last part of the name in `info`, with a warning if the data is generated."""
    name = PurePosixPath(info.name).name
    return f"{name} (synthetic data)" if info.synthetic else name


def quantity(value: float, column: str, unit: str) -> str:
    """A `value` of the named `column` as text with its `unit`, which may be empty."""
    if unit == "dollars":
        sign = "-" if round(value, 2) < 0 else ""
        return f"{sign}${abs(value):,.2f}"
    if unit:
        return f"{value:,.2f} {SHORT_UNITS.get(unit, unit)}"
    if column.lower().endswith(("longitude", "latitude")):
        return f"{value:.4f}"
    return number(value)


def kind_text(feature: Feature) -> str:
    """The kind of `feature`, with its shape, its number of categories or the reason why it is ignored."""
    if feature.kind == "ignored":
        return f"ignored: {feature.reason}"
    if feature.shape:
        return f"image, {' × '.join(map(str, feature.shape))}"
    if feature.hashed and feature.distinct:
        return f"categorical, about {feature.distinct:,}, hashed"
    if feature.hashed:
        return "categorical, hashed"
    if feature.max_words:
        return f"text, up to {feature.max_words:,} words"
    if feature.categories:
        return f"categorical, {len(feature.categories):,}"
    return feature.kind


def feature_table(features: list[Feature]) -> TextTable:
    """A table of the kinds and statistics of `features`."""
    rows = [
        [
            feature.name,
            kind_text(feature),
            number(feature.mean, 5),
            number(feature.std, 5),
            number(feature.missing),
        ]
        for feature in features[:MAX_FEATURES]
    ]
    footnote = f"result.json has all {len(features):,}." if len(rows) < len(features) else ""
    headers = ["Column", "Kind", "Mean", "Std. deviation", "Missing"]
    return TextTable("Columns", headers, rows, text_columns=2, footnote=footnote)


def ignored_columns(features: list[Feature]) -> list[str]:
    """A line for each reason why some of `features` were ignored."""
    names_by_reason: dict[str, list[str]] = {}
    for feature in features:
        if feature.kind == "ignored":
            names_by_reason.setdefault(feature.reason, []).append(feature.name)
    return [f"Ignored ({reason}): {some_of(names)}" for reason, names in names_by_reason.items()]
