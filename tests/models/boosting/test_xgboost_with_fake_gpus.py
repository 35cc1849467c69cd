"""What XGBoost decides about GPUs, with fake worker slots and a fake GPU whose work the CPU does."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import xgboost

import flagfall
from flagfall.engine.gang.rank import Rank
from flagfall.engine.gpu import devices, gpu_memory
from flagfall.engine.worker_slots import WorkerSlot
from flagfall.models.boosting import cross_validation, gpus, ranks, training
from flagfall.models.boosting.storage import MatrixStorage, choose_storage
from tests.support.boosted import MODELS, boosted_trees, fit, table_with_gaps, tune_depth

GB = 10**9
EIGHT_CARDS = [WorkerSlot("worker", "127.0.0.1", threads=2, memory=GB, gpu=gpu) for gpu in range(8)]
TWO_MACHINES = [WorkerSlot(host, host, threads=2, memory=GB, gpu=gpu) for host in "ab" for gpu in range(2)]


@pytest.fixture(autouse=True)
def outside_address(monkeypatch):
    monkeypatch.setattr(ranks, "_has_outside_address", lambda: True)


@pytest.fixture
def fake_card(monkeypatch):
    """Records the devices that XGBoost is given, and keeps it on the CPU."""
    card = SimpleNamespace(free=GB, cupy=None, devices=[])
    set_param = xgboost.Booster.set_param

    def stay_on_the_cpu(booster, parameters):
        pairs = list(parameters.items() if isinstance(parameters, dict) else parameters)
        card.devices += [value for name, value in pairs if name == "device" and value != "cpu"]
        set_param(booster, [(name, value) for name, value in pairs if name != "device"])

    monkeypatch.setattr(xgboost.Booster, "set_param", stay_on_the_cpu)
    monkeypatch.setitem(sys.modules, "cupy", None)  # a real one would not know this card
    monkeypatch.setattr(gpus, "_fault", lambda gpu: "")
    monkeypatch.setattr(gpus, "working_cupy", lambda gpu: card.cupy)
    monkeypatch.setattr(devices, "free_gpu_bytes", lambda index: card.free)
    yield card
    gpu_memory.release("test")


@pytest.fixture
def ranks_on_card_3(fake_card, monkeypatch):
    """A job on the CPU whose training is told that it has a card."""

    def on_the_card(entry):
        return lambda rank, payload: entry(replace(rank, gpu=3), payload)

    monkeypatch.setattr(training, "train", on_the_card(training.train))
    monkeypatch.setattr(cross_validation, "cross_validate", on_the_card(cross_validation.cross_validate))
    return fake_card


def test_one_machine_trains_on_one_card_with_all_its_threads_and_says_so():
    assert ranks.choose_worker_slots(EIGHT_CARDS, None, blocks=20) == [
        WorkerSlot("worker", "127.0.0.1", 16, 8 * GB, 0)
    ]
    [note] = ranks.shortfall_notes(EIGHT_CARDS, None, blocks=20, ranks=1)
    assert "1 of the 8 GPUs" in note
    assert "every interface" in note


@pytest.mark.parametrize("asked", [None, 12])
def test_without_an_outside_address_each_card_has_one_rank(asked, monkeypatch):
    monkeypatch.setattr(ranks, "_has_outside_address", lambda: False)
    assert ranks.choose_worker_slots(EIGHT_CARDS, asked, blocks=20) == EIGHT_CARDS


@pytest.mark.parametrize(
    ("asked", "blocks", "rank_count", "notes"),
    [
        (None, 9, 4, []),
        (2, 9, 2, ["XGBoost trained on 2 of the 4 GPUs: model.ranks is 2."]),
        (None, 3, 3, ["XGBoost trained on 3 of the 4 GPUs: a rank needs a block of rows of its own."]),
        (6, 9, 4, ["XGBoost ran as 4 of the 6 ranks asked for: a rank needs a GPU of its own."]),
    ],
)
def test_a_cluster_uses_its_first_cards(asked, blocks, rank_count, notes):
    worker_slots = ranks.choose_worker_slots(TWO_MACHINES, asked, blocks)
    assert [(slot.host, slot.gpu) for slot in worker_slots] == [
        (slot.host, slot.gpu) for slot in TWO_MACHINES[:rank_count]
    ]
    assert ranks.shortfall_notes(TWO_MACHINES, asked, blocks, rank_count) == notes


def large_job(rows, columns=10):
    schema = SimpleNamespace(inputs=[SimpleNamespace(stored_names=range(columns))], classes=[], targets=["y"])
    blocks = [SimpleNamespace(size=rows)]
    return SimpleNamespace(schema=schema, blocks=blocks, validation=[], external_memory=None)


@pytest.mark.parametrize(
    ("card_bytes", "host_bytes", "storage"),
    [
        (80 * GB, GB, MatrixStorage(external=False)),
        (8 * GB, 500 * GB, MatrixStorage(external=True, on_host=True, page_bytes=GB // 2)),
        (8 * GB, GB, MatrixStorage(external=True, on_host=False, page_bytes=0)),
    ],
)
def test_the_cards_free_memory_decides_on_external_memory(card_bytes, host_bytes, storage, fake_card):
    fake_card.free = card_bytes
    assert choose_storage(Rank(gpu=0, memory=host_bytes), large_job(100_000_000), has_cupy=True) == storage


@pytest.mark.parametrize(("external", "cause"), [({}, "GB free"), ({"external_memory": True}, "is set")])
def test_external_memory_without_cupy_is_refused(external, cause, ranks_on_card_3):
    ranks_on_card_3.free = 1000
    with pytest.raises(flagfall.UserError, match=rf"{cause}.*needs CuPy.*\[cuda13]"):
        fit("amount", "cpu", rounds=1, **external)


def test_rows_and_labels_go_to_the_ranks_card_and_its_memory_is_given_back(ranks_on_card_3):
    cupy = ranks_on_card_3.cupy = MagicMock()
    cupy.asarray.side_effect = lambda array: array
    fit("amount", "cpu", rounds=1)
    cupy.cuda.Device.assert_called_once_with(3)
    assert set(ranks_on_card_3.devices) == {"cuda:3"}
    assert {call.args[0].shape[1] for call in cupy.asarray.call_args_list} == {3, 1}
    cupy.get_default_memory_pool().free_all_blocks.assert_called_once()


@pytest.fixture
def eight_cards(fake_card, monkeypatch):
    monkeypatch.setattr("flagfall.engine.gpu.on_gpus.installed_gpus", lambda: 8)
    monkeypatch.setattr(devices, "gpu_names", lambda: [f"card {gpu}" for gpu in range(8)])
    return fake_card


def test_a_job_names_only_the_card_that_trained_and_predicts_there(eight_cards):
    run = fit("amount", "gpu", rounds=2)
    assert run.result["device"] == "gpu (card 0)"
    assert any("on 1 of the 8 GPUs" in note for note in run.result["notes"])
    eight_cards.devices.clear()
    on_gpu = run.predict(table_with_gaps(), device="gpu")
    assert eight_cards.devices == ["cuda:0"]
    on_cpu = run.predict(table_with_gaps(), device="cpu")
    np.testing.assert_allclose(on_gpu.prediction, on_cpu.prediction, rtol=1e-6)  # XGBoost adds in float32


def test_a_search_shares_its_fits_among_the_cards(eight_cards):
    on_gpus = tune_depth("gpu")
    assert set(eight_cards.devices) == {f"cuda:{gpu}" for gpu in range(4)}
    assert on_gpus["device"] == "gpu (card 0, card 1, card 2, card 3)"
    assert [trial["score"] for trial in on_gpus["trials"]] == pytest.approx(
        [trial["score"] for trial in tune_depth("cpu")["trials"]], rel=1e-5
    )


def test_the_advice_for_a_build_without_cuda_names_an_extra_that_has_it(monkeypatch):
    monkeypatch.setattr("flagfall.engine.gpu.on_gpus.installed_gpus", lambda: 1)
    monkeypatch.setattr(xgboost, "build_info", lambda: {"USE_CUDA": False})
    with pytest.raises(
        flagfall.UserError, match=r"this build of XGBoost.*pip uninstall xgboost-cpu.*\[cuda13]"
    ):
        fit("amount", "gpu")


def test_the_probe_gives_the_cards_names(fake_card, monkeypatch):
    monkeypatch.setattr(devices, "installed_gpus", lambda: 2)
    monkeypatch.setattr(devices, "gpu_names", lambda: ["first", "second"])
    assert gpus.xgboost_gpus() == ["first", "second"]


@pytest.mark.skipif(devices.installed_gpus() > 0, reason="XGBoost would find the real card")
@pytest.mark.parametrize(("has_cuda", "fault"), [(False, "this build"), (True, "driver for CUDA 13")])
def test_a_fall_back_to_the_cpu_is_not_a_gpu_run(has_cuda, fault, monkeypatch, recwarn):
    monkeypatch.setattr(devices, "installed_gpus", lambda: 1)
    monkeypatch.setattr(xgboost, "build_info", lambda: {"USE_CUDA": has_cuda, "CUDA_VERSION": [13, 0]})
    assert fault in gpus.xgboost_gpus()
    with pytest.raises(flagfall.UserError, match=fault), gpus.training_on(0):
        pass
    assert not recwarn.list


def predict_on_card(trees, block):
    with gpu_memory.using_gpu("test", 3):
        return trees.predict(block)


def test_each_model_is_parsed_once_for_the_tasks_card(fake_card):
    models = [boosted_trees(model) for model in MODELS] * 3
    with ThreadPoolExecutor(4) as threads:
        predictions = list(threads.map(lambda each: predict_on_card(*each), models))
    assert fake_card.devices == ["cuda:3"] * len(MODELS)
    for (trees, block), predicted in zip(models, predictions, strict=True):
        np.testing.assert_allclose(predicted, trees.predict(block), rtol=1e-6, atol=1e-6)


def test_the_thread_that_holds_xgboosts_buffers_ends_with_the_job(fake_card):
    before = set(threading.enumerate())
    predict_on_card(*boosted_trees("one target"))
    [thread] = [each for each in set(threading.enumerate()) - before if "xgboost" in each.name]
    gpu_memory.release("test")
    thread.join(5)
    assert not thread.is_alive()
