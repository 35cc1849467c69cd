"""Another package adds kinds of model, one of them the manual's example."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import flagfall
from tests.support.tables import make_table

MANUAL = (Path(__file__).parents[2] / "docs/extending.md").read_text()
OTHER_KINDS = """
import numpy as np
from flagfall.plugin import Clustering, ClusteringSettings, Fitted, Model, Settings, load_arrays, save_arrays

class Constant(Model):
    def __init__(self, value):
        self.value = value
    def predict(self, block):
        return np.full((block.size, 1), self.value)
    def save(self, folder):
        save_arrays(folder, value=self.value)

def largest_target(block):
    return block.targets().max()

class LargestSettings(Settings):
    def fit(self, problem):
        largest = max(problem.matrix.map("fit", largest_target, 1))
        return Fitted(Constant(largest), {"largest": largest}, ["It is <b>large</b>."])
    def load(self, folder, schema):
        return Constant(**load_arrays(folder))

class HalvesSettings(ClusteringSettings):
    def fit(self, problem):
        return Fitted(Clustering.of(np.array([[-1.0], [1.0]])), {}, [])

class AimlessSettings(Settings):
    supervised = False
    def fit(self, problem):
        return Fitted(Constant(0), {}, [])
"""
OTHER_ENTRY_POINTS = """
largest = other_kinds:LargestSettings
halves = other_kinds:HalvesSettings
aimless = other_kinds:AimlessSettings
ridge = other_kinds:LargestSettings
broken = no_such_module:Settings
mistaken = other_kinds:Constant
"""


@pytest.fixture(scope="module", autouse=True)
def outside_package(tmp_path_factory):
    """A wheel, installed by pip into a folder that is on the path while these tests run."""
    folder = tmp_path_factory.mktemp("outside")
    example_entry_point = re.search(r"^outliers = .*", MANUAL, re.M)[0].replace('"', "")
    files = {
        "flagfall_outliers.py": re.search(r"```python\n(.*?)```", MANUAL, re.S)[1],
        "other_kinds.py": OTHER_KINDS,
        "outside-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: outside\nVersion: 1\n",
        "outside-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "outside-1.dist-info/entry_points.txt": f"[flagfall.models]\n{example_entry_point}{OTHER_ENTRY_POINTS}",
        "outside-1.dist-info/RECORD": "",
    }
    wheel = folder / "outside-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--disable-pip-version-check"]
    subprocess.run([*pip, "--target", folder / "site", wheel], check=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(folder / "site")
        yield


@pytest.fixture
def table(small_blocks):
    table = make_table(1500)[["a", "b", "amount"]]
    table.to_parquet("table.parquet", row_group_size=500)
    return table


def test_the_manuals_transformer_works_with_every_command(table, cli, refusal):
    assert "outliers" in cli(
        "fit", "table.parquet", "--model=outliers", "--set=model.shrinkage=0", "--out=run"
    )
    cli("predict", "run", "table.parquet", "--out=predicted.csv")
    cli("export", "run", "--out=exported.csv")

    precision = np.linalg.inv(table.cov(ddof=0))
    expected = cdist(table, [table.mean()], "mahalanobis", VI=precision)[:, 0]
    run = flagfall.open_run("run")
    for rows in (pd.read_csv("predicted.csv"), pd.read_csv("exported.csv"), run.to_dask().compute()):
        np.testing.assert_allclose(rows.distance, expected, atol=1e-3)
    assert run.result["task"] == "transform"
    assert run.result["model"]["outputs"] == ["distance"]
    assert run.result["model"]["total_variance"] == pytest.approx(3, rel=1e-3)
    assert "distance" in run.report.read_text()
    assert "has no metrics" in refusal("evaluate", "run", "table.parquet")

    made = (run.path / "result.json").stat().st_mtime_ns
    cli("fit", "table.parquet", "--model=outliers", "--set=model.shrinkage=0", "--out=run")
    assert (run.path / "result.json").stat().st_mtime_ns == made


def test_a_supervised_kind_gets_metrics_and_a_report(table):
    run = flagfall.fit("table.parquet", target="amount", model="largest", set={"data.shuffle": False})
    largest = table.amount[:1200].max()
    assert run.predict(table).prediction.tolist() == pytest.approx([largest] * 1500)
    assert run.result["metrics"]["test"]["mae"] == pytest.approx((table.amount[1200:] - largest).abs().mean())
    assert "It is &lt;b&gt;large" in run.report.read_text()


def test_a_clustering_kind_gets_labels_and_a_report(table):
    run = flagfall.fit("table.parquet", features=["a"], model="halves")
    is_above = table.a > table.a.mean()
    assert run.predict(table).prediction.tolist() == is_above.astype(int).tolist()
    assert run.result["model"]["sizes"] == [(~is_above).sum(), is_above.sum()]
    assert "halves" in run.report.read_text()


def test_a_package_cannot_replace_a_built_in_kind(table):
    run = flagfall.fit("table.parquet", target="amount", model="ridge", report=False)
    assert run.result["metrics"]["test"]["r2"] > 0.7


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("outlier", "Did you mean 'outliers'"),
        ("broken", "cannot be loaded from no_such_module:Settings"),
        ("mistaken", "not a subclass of flagfall.plugin.Settings"),
        ("aimless", "must be a Clustering or a Transformer"),
    ],
)
def test_a_faulty_kind_gets_one_message(kind, message, table, refusal):
    assert message in refusal("fit", "table.parquet", "--model", kind)


def test_workers_are_asked_for_the_kinds_package():
    from other_kinds import LargestSettings

    assert LargestSettings().worker_packages() == ("other_kinds",)
