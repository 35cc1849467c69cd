"""Store small runs of every model kind, on synthetic data, with what the installed release makes of them.

Run it once for each released format, with that release installed:

    python -m tests.stored.make_runs tests/stored/format-1.zip
"""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

import flagfall
from tests.support.trips import make_trips

ROOT = Path("/tmp/flagfall-stored")  # runs record their inputs' paths
FEW = ["area", "town", "lift"]
SMALL_NETWORK = {"model.hidden": [8], "model.epochs": 3}
# name: input, target, kind, features, settings
RUNS = {
    "kmeans": ("homes.csv", None, "kmeans", [], {"model.k": 3}),
    "kmedoids": ("homes.csv", None, "kmedoids", FEW, {"model.k": 3}),
    "hierarchical": ("homes.csv", None, "hierarchical", FEW, {"model.k": 3}),
    "dbscan": ("homes.csv", None, "dbscan", FEW, {}),
    "linear": ("homes.csv", "price", "linear", [], {"data.keep": ["area < 190"]}),
    "formula": ("homes.csv", "price", "linear", [], {"model.formula": "price ~ log(area) + town:lift"}),
    "ridge": ("homes.parquet", "price", "ridge", [], {"model.alpha": 1}),
    "lasso": ("homes.parquet", "grade", "lasso", [], {"model.alpha": 0.01}),
    "elasticnet": ("homes.parquet", ["price", "area"], "elasticnet", [], {"model.alpha": 0.01}),
    "logistic": ("homes.csv", "lift", "logistic", [], {}),
    "tree": ("homes.csv", "grade", "tree", [], {"model.max_depth": 4}),
    "forest": ("homes.parquet", "price", "forest", [], {"model.trees": 3, "model.max_depth": 4}),
    "forest-classes": ("homes.parquet", "grade", "forest", FEW, {"model.trees": 3, "model.max_depth": 4}),
    "knn": ("homes.csv", "grade", "knn", FEW, {}),
    "svm": ("homes.csv", "grade", "svm", FEW, {}),
    "xgboost": ("homes.csv", "price", "xgboost", [], {"model.rounds": 8}),
    "xgboost-classes": ("homes.parquet", "grade", "xgboost", [], {"model.rounds": 4}),
    "network": ("homes.csv", "price", "network", [], SMALL_NETWORK),
    "images": ("images.npy", "label", "network", [], SMALL_NETWORK | {"data.labels": "labels.npy"}),
    "linear-wide": ("wide.parquet", "y", "linear", [], {}),
    "ridge-wide": ("wide.parquet", "y", "ridge", [], {"model.alpha": 1}),
    "logistic-wide": ("wide.parquet", "high", "logistic", ["code"], {}),
    "taxi": ("trips.csv", None, "kmeans", ["pickup_longitude", "pickup_latitude", "fare_amount"], {}),
    "taxi-tips": ("trips.csv", "tip_amount", "linear", ["duration", "hour", "payment_type"], {}),
}


def make_homes(size, seed):
    rng = np.random.default_rng(seed)
    homes = pd.DataFrame(
        {
            "home_id": rng.permutation(size) + 5000,
            "area": rng.uniform(30, 200, size).round(1),
            "age": np.where(rng.random(size) < 0.1, np.nan, rng.integers(80, size=size)),
            "town": rng.choice(["north", "North", "south", "east", None], size),
            "wing": rng.choice(["a", "b"] if seed == 0 else ["a", "B", "c"], size),
            "agent_id": rng.integers(1, 5, size),
            "lift": rng.random(size) < 0.5,
            "sold": pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(20_000, size=size), "h"),
        }
    )
    price = 3 * homes.area + 40 * (homes.town == "south") + 25 * (homes.wing == "b") + 30 * homes.lift
    homes["price"] = (price + 2 * homes.sold.dt.month + rng.normal(0, 5, size)).round(2)
    homes["grade"] = np.array(["low", "middle", "top"])[np.digitize(homes.price, [300, 500])]
    return homes


def make_wide(size, seed):
    """More levels than get an indicator each."""
    rng = np.random.default_rng(seed)
    code = rng.integers(560, size=size)
    y = np.sin(code) + rng.normal(0, 0.1, size)
    return pd.DataFrame({"code": [f"k{each}" for each in code], "y": y, "high": y > 0})


def write_inputs(folder, seed, size):
    folder.mkdir()
    homes = make_homes(size, seed)
    homes.to_csv(folder / "homes.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    homes.to_parquet(folder / "homes.parquet")
    make_wide(12 * size if seed == 0 else size, seed).to_parquet(folder / "wide.parquet")
    make_trips(size, seed).to_csv(folder / "trips.csv", index=False)
    rng = np.random.default_rng(seed)
    np.save(folder / "images.npy", rng.integers(256, size=(size, 4, 4), dtype=np.uint8))
    np.save(folder / "labels.npy", rng.integers(3, size=size))
    for file in folder.iterdir():
        os.utime(file, ns=(0, 0))


def store_run(name, source, target, kind, features, settings):
    os.chdir(ROOT / "train")
    out = ROOT / "runs" / name
    run = flagfall.fit(
        source, target=target, features=features, model=kind, set=settings, out=out, report=False
    )
    (out / "requirements.txt").write_text(f"flagfall=={flagfall.__version__}\n")
    os.chdir(ROOT / "new")
    reading = {key: value for key, value in settings.items() if key == "data.labels"}
    run.predict(source, set=reading, out=ROOT / "expected" / f"{name}.predict.parquet")
    run.export(ROOT / "expected" / f"{name}.export.parquet")
    return {"input": source, "set": reading, "metrics": run.evaluate(source, set=reading)["metrics"]}


def main(archive):
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    write_inputs(ROOT / "train", seed=0, size=200)
    write_inputs(ROOT / "new", seed=1, size=60)
    index = {name: store_run(name, *job) for name, job in RUNS.items()}
    (ROOT / "index.json").write_text(json.dumps(index))
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as stored:
        for path in sorted(ROOT.rglob("*")):
            stored.write(path, path.relative_to(ROOT))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
