"""Peak memory on inputs whose rows are large, or whose outputs are. The inputs are synthetic."""

import numpy as np
import pandas as pd

from benchmarks.inputs import FOLDER, made
from benchmarks.measure import flagfall, fresh_run


def long_text(board):
    """500 MB of ignored text, in cells of 50 KB."""

    def make(folder):
        rng = np.random.default_rng(0)
        words = " ".join(f"word{each}" for each in rng.integers(5000, size=8000))
        table = pd.DataFrame({"text": [words[start : start + 50_000] for start in range(10_000)]})
        table["x"] = rng.random(len(table))
        table["y"] = 2 * table.x
        table.to_csv(folder / "table.csv", index=False)
        table.to_parquet(folder / "table.parquet")

    for file in sorted(made("long-text", make).iterdir()):
        case = f"long text as {file.suffix}"
        row = board.row(case, "Flagfall", [fresh_run("fit", file, "--target=y", "--model=linear")])
        board.at_most(f"{case}: peak MB", row.megabytes, 600)


def many_classes(board):
    """A forest of ten trees. More take longer, and add only their own size."""

    def make(folder):
        rng = np.random.default_rng(0)
        classes = rng.integers(1000, size=100_000)
        rows = rng.normal(size=(1000, 10))[classes] + rng.normal(0, 0.3, (len(classes), 10))
        table = pd.DataFrame(rows).add_prefix("x")
        table.assign(y=np.char.add("c", classes.astype(str))).to_parquet(folder / "table.parquet")

    folder, out = made("many-classes", make), FOLDER / "probabilities.parquet"
    timings = {"fit": fresh_run("fit", folder, "--target=y", "--model=forest", "--set=model.trees=10")}
    timings["predict"] = flagfall("predict", FOLDER / "run", folder, "--out", out, "--overwrite")
    out.unlink()
    for command, timing in timings.items():
        case = f"forest with 1,000 classes, {command}"
        board.at_most(f"{case}: peak MB", board.row(case, "Flagfall", [timing]).megabytes, 1000)


CASES = [long_text, many_classes]
