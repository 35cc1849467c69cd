"""XGBoost on a real card. `test_xgboost_with_fake_gpus.py` checks the decisions without one."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xgboost

from flagfall.engine.gpu import devices, gpu_memory
from flagfall.models.boosting import gpus
from tests.support.boosted import MODELS, boosted_trees, booster_device, fit, table_with_gaps, tune_depth

pytestmark = pytest.mark.card


@pytest.fixture(autouse=True)
def xgboost_for_cuda(recwarn):
    """XGBoost warns from a C callback, where a filter that raises would go unnoticed."""
    if not xgboost.build_info()["USE_CUDA"]:
        pytest.skip("this build of XGBoost has no CUDA")
    yield
    assert not [str(each.message) for each in recwarn if "WARNING:" in str(each.message)]


@pytest.fixture(params=["with CuPy", "without CuPy"])
def cupy_or_none(request, monkeypatch):
    if request.param == "without CuPy":
        monkeypatch.setitem(sys.modules, "cupy", None)
    else:
        pytest.importorskip("cupy")
        assert gpus.working_cupy(0)


def assert_as_good_as_on_the_cpu(target, **settings):
    on_gpu = fit(target, "gpu", **settings).result
    on_cpu = fit(target, "cpu", **settings).result
    assert devices.gpu_names()[0] in json.dumps(on_gpu)
    score = "accuracy" if target == "grade" else "r2"
    assert on_gpu["metrics"]["test"][score] == pytest.approx(on_cpu["metrics"]["test"][score], abs=0.03)
    return on_gpu


def test_the_driver_names_the_cards_and_their_free_memory():
    runtime = pytest.importorskip("cupy").cuda.runtime
    names = [runtime.getDeviceProperties(each)["name"].decode() for each in range(runtime.getDeviceCount())]
    assert gpus.xgboost_gpus() == names
    assert devices.free_gpu_bytes(0) == pytest.approx(runtime.memGetInfo()[0], rel=0.1)


@pytest.mark.parametrize("target", ["amount", "grade", ["amount", "b"]], ids=str)
def test_training_matches_the_cpu(target, cupy_or_none, small_blocks):
    result = assert_as_good_as_on_the_cpu(target, rounds=20, patience=5)
    assert not result["model"]["external_memory"]


def test_the_default_rounds_are_cross_validated(cupy_or_none):
    result = assert_as_good_as_on_the_cpu("amount", max_depth=3, learning_rate=0.3)
    assert any("5 folds" in note for note in result["notes"])


@pytest.mark.parametrize("pages", ["joined on the host", "apart on the host", "on disk"])
def test_external_memory(pages, small_blocks, monkeypatch):
    pytest.importorskip("cupy")
    monkeypatch.setattr("flagfall.models.boosting.matrices.PAGE_ROWS", 512)
    if pages == "apart on the host":
        monkeypatch.setattr(devices, "free_gpu_bytes", lambda index: 1000)
    if pages == "on disk":
        monkeypatch.setattr("flagfall.models.boosting.storage.MEMORY_SHARE", 0)
    result = assert_as_good_as_on_the_cpu("grade", rounds=10, patience=5, external_memory=True)
    assert result["model"]["external_memory"]


def test_a_search_on_the_card_scores_as_on_the_cpu():
    on_gpu, on_cpu = tune_depth("gpu"), tune_depth("cpu")
    assert on_gpu["device"].startswith("gpu (")
    for ours, expected in zip(on_gpu["trials"], on_cpu["trials"], strict=True):
        assert ours["score"] == pytest.approx(expected["score"], rel=0.05)


def test_training_gives_back_cupys_memory():
    pool = pytest.importorskip("cupy").get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    fit("amount", "gpu", rounds=2)
    assert pool.total_bytes() <= before


def test_the_model_predicts_on_a_machine_without_a_gpu():
    run = fit("grade", "gpu", rounds=5)
    assert booster_device(run.model) == "cpu"
    table_with_gaps().to_parquet("new.parquet")
    script = "import flagfall, sys; flagfall.open_run(sys.argv[1]).predict('new.parquet').to_parquet('out.parquet')"
    command = [sys.executable, "-c", script, str(run.path)]
    done = subprocess.run(
        command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "UserWarning" not in done.stderr
    predicted = pd.read_parquet("out.parquet").prediction
    assert list(predicted) == list(run.predict("new.parquet").prediction)


@pytest.mark.parametrize("model", MODELS)
def test_predictions_match_the_cpu(model, cupy_or_none):
    trees, block = boosted_trees(model)

    def predict_on_card(_):
        with gpu_memory.using_gpu("test", 0):
            return trees.predict(block)

    try:
        with ThreadPoolExecutor(4) as threads:
            predictions = list(threads.map(predict_on_card, range(8)))
        with gpu_memory.using_gpu("test", 0):
            predictor = gpu_memory.keep(("xgboost", trees.raw), pytest.fail)
        assert booster_device(predictor.booster) == "cuda:0"
    finally:
        gpu_memory.release("test")
    for each in predictions:
        np.testing.assert_allclose(each, trees.predict(block), rtol=1e-4, atol=1e-5)
