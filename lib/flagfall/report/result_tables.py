"""A run's result as tables."""

import json
from typing import Any

from flagfall.errors import counted
from flagfall.report.tables import Result, TextTable, input_name, number, quantity

MAX_ROWS, MAX_COLUMNS, MAX_COEFFICIENTS = 24, 7, 60
METRIC_NAMES = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "mean absolute error",
}


def headline(result: Result) -> str:
    rows = result["rows"]
    kept = f"kept {rows['kept']:,} of {rows['read']:,} rows from {input_name(result)}"
    return f"{result['job']}: {kept}; {result['model']['kind']} on {result['device']}"


def result_tables(result: Result) -> list[TextTable]:
    """What is shown when a run ends."""
    dropped = [dropped_table(result)] if result["rows"]["kept"] < result["rows"]["read"] else []
    if "task" in result:
        board = [leaderboard(result["tune"])] if "tune" in result else []
        return [*dropped, *board, *coefficient_tables(result["model"]), run_metrics(result)]
    choices = [candidate_table(result["model"]["candidates"])] if "candidates" in result["model"] else []
    return [*dropped, *choices, cluster_table(result)]


def candidate_table(candidates: list[dict[str, float]]) -> TextTable:
    rows = [[str(each["k"]), number(each["inertia"], 6), f"{each['silhouette']:.3f}"] for each in candidates]
    return TextTable("Choosing k", ["k", "Inertia", "Silhouette"], rows)


def dropped_table(result: Result) -> TextTable:
    read = result["rows"]["read"]
    rows = [
        [reason, f"{count:,}", f"{count / read:.2%}"] for reason, count in result["rows"]["dropped"].items()
    ]
    return TextTable("Rows dropped", ["First rule failed", "Rows", "Share"], rows)


def telling_columns(result: Result) -> list[int]:
    """The model's columns, or those on which its clusters differ most."""
    model = result["model"]
    spreads = []
    for column in zip(*model["scaled_centers"], strict=True):
        mean = sum(size * value for size, value in zip(model["sizes"], column, strict=True)) / sum(
            model["sizes"]
        )
        spreads.append(
            sum(size * (value - mean) ** 2 for size, value in zip(model["sizes"], column, strict=True))
        )
    return sorted(sorted(range(len(spreads)), key=lambda column: -spreads[column])[:MAX_COLUMNS])


def cluster_table(result: Result) -> TextTable:
    model, kept, shown = result["model"], result["rows"]["kept"], telling_columns(result)
    units = {feature["name"]: feature.get("unit", "") for feature in result["features"]}
    names = model["columns"]
    rows = [
        [
            str(cluster),
            f"{size:,}",
            f"{size / kept:.1%}",
            *(quantity(center[column], names[column], units.get(names[column], "")) for column in shown),
        ]
        for cluster, (size, center) in enumerate(
            zip(model["sizes"][:MAX_ROWS], model["centers"], strict=False)
        )
    ]
    footnote = f"Inertia {number(model['inertia'], 6)}"
    footnote += (
        f" after {counted(model['iterations'], 'step')} on all rows." if "iterations" in model else "."
    )
    if noise := model.get("noise"):
        footnote += f" {counted(noise, 'row')} ({noise / kept:.1%}) lie in no cluster, and have the label -1."
    if len(rows) < len(model["sizes"]) or len(shown) < len(names):
        footnote += f" result.json has all {len(model['sizes']):,} clusters and {len(names):,} columns."
    return TextTable(
        "Clusters", ["Cluster", "Rows", "Share", *(names[column] for column in shown)], rows, 1, footnote
    )


def metric_table(columns: dict[str, dict[str, float | None]], footnote: str) -> TextTable:
    names = next(iter(columns.values()))
    rows = [[name, *(_metric(name, each[name]) for each in columns.values())] for name in names]
    return TextTable("Metrics", ["", *columns], rows, 1, footnote)


def _metric(name: str, value: float | None) -> str:
    """R² has fixed decimals, because a baseline's is about 0."""
    return f"{round(value, 5) + 0:.5f}" if value is not None and name == "r2" else number(value, 5)


def run_metrics(result: Result) -> TextTable:
    metrics, rows = result["metrics"], result["rows"]
    guess = "commonest class" if result["task"] == "classification" else "mean"
    footnote = f"{rows['train']:,} training and {rows['test']:,} test rows. The baseline always predicts the {guess}."
    return metric_table(
        {part.title(): metrics[part] for part in ("train", "test", "baseline") if metrics[part]}, footnote
    )


def coefficient_tables(model: dict[str, Any]) -> list[TextTable]:
    if estimates := model.get("estimates"):
        keys = ("estimate", "std_error", "t", "p", "low", "high")
        rows = [
            [name, *(number(each[key], 3 if key in "tp" else 6) for key in keys)]
            for name, each in estimates.items()
        ]
        headers = ["", "Estimate", "Std. error", "t", "p", "2.5%", "97.5%"]
        footnote = (
            f"R² {number(model['r2'], 6)}, adjusted {number(model['adjusted_r2'], 6)}, on the training rows."
        )
    elif "coefficients" in model:
        outputs = model.get("outputs") or ["Estimate"]
        values = {"(intercept)": model["intercept"]} | model["coefficients"]
        rows = [
            [
                name,
                *(number(value, 5) for value in (each if isinstance(each, list) else [each])[:MAX_COLUMNS]),
            ]
            for name, each in values.items()
        ]
        headers, footnote = ["", *outputs[:MAX_COLUMNS]], "In the columns' own units."
        footnote += f" The penalty is alpha = {number(model['alpha'])}." if "alpha" in model else ""
    else:
        return []
    footnote += f" result.json has all {len(rows):,}." * (len(rows) > MAX_COEFFICIENTS)
    return [TextTable("Coefficients", headers, rows[:MAX_COEFFICIENTS], 1, footnote)]


def leaderboard(tune: dict[str, Any]) -> TextTable:
    rows, failed = [], [trial for trial in tune["trials"] if "error" in trial]
    for place, trial in enumerate(
        tune["trials"][: len(tune["trials"]) - len(failed)][:MAX_COEFFICIENTS] + failed[:MAX_ROWS], 1
    ):
        settings = ", ".join(
            f"{key.removeprefix('model.')} = {json.dumps(value)}" for key, value in trial["settings"].items()
        )
        if "error" in trial:
            rows.append(["failed", f"{settings}: {trial['error']}", "", "", f"{trial['seconds']:.2f}"])
        else:
            rows.append(
                [
                    str(place),
                    settings,
                    number(trial["score"]),
                    number(trial["spread"], 2),
                    f"{trial['seconds']:.2f}",
                ]
            )
    footnote = f"The mean and standard deviation over {counted(tune['folds'], 'fold')} of the training rows."
    if tune.get("ordered"):
        footnote += " Each fold was predicted from the rows before it."
    footnote += " The best was refitted."
    footnote += f" result.json has all {len(tune['trials']):,} trials." * (len(rows) < len(tune["trials"]))
    return TextTable(
        "Leaderboard", ["Rank", "Settings", tune["metric"], "Spread", "Seconds"], rows, 2, footnote
    )
