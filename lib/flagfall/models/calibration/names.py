"""What quantiles are called, in output columns and in metrics."""

from collections.abc import Sequence

from flagfall.schema.features import Schema


def quantile_name(quantile: float) -> str:
    """The `quantile` in percent: "q10" for 0.1, and "q2.5" for 0.025."""
    return f"q{100 * quantile:g}"


def quantile_columns(schema: Schema, quantiles: Sequence[float]) -> list[str]:
    """The output columns for these `quantiles` of the first target of `schema`, then of the next."""
    if len(schema.targets) == 1:
        return [f"prediction_{quantile_name(quantile)}" for quantile in quantiles]
    return [
        f"prediction_{target.name}_{quantile_name(quantile)}"
        for target in schema.targets
        for quantile in quantiles
    ]
