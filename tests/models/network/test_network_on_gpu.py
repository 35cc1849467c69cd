"""Networks on a card, against the CPU."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import flagfall
from flagfall.dataset.matrix import Block
from flagfall.engine.gpu import gpu_memory
from flagfall.engine.gpu.devices import installed_gpus
from flagfall.models.network.model import Network
from flagfall.pipeline.saved_model import ModelCard
from tests.support.networks import fit, fit_images, interrupt_and_resume, plain_training, save_images, weights
from tests.support.tables import make_table

pytestmark = pytest.mark.card
GPU, CPU = {"device": "gpu"}, {"device": "cpu"}
TABLE = make_table(300)


def network_of(run):
    return ModelCard.read(run.path / "model").load_model(run.path / "model")


def test_training_matches_a_plain_loop_on_the_cpu():
    model = {"optimizer": "sgd", "learning_rate": 0.5, "momentum": 0.9, "max_grad_norm": 0.1}
    run = fit(TABLE, options=GPU, batch_size="full", schedule="constant", **model)
    expected = plain_training(run, TABLE, partial(torch.optim.SGD, lr=0.5, momentum=0.9), max_grad_norm=0.1)
    torch.testing.assert_close(weights(run), expected, atol=1e-4, rtol=1e-4)


def test_flips_crops_and_batch_norm_match_the_cpu():
    save_images(81)  # the last batch has one row
    model = {"hidden": [8], "batch_norm": True, "flip": True, "crop_padding": 1, "optimizer": "sgd"}
    torch.testing.assert_close(
        weights(fit_images(GPU, **model)), weights(fit_images(CPU, **model)), atol=1e-4, rtol=1e-3
    )


def test_bfloat16_is_used_and_learns():
    class Checked(nn.Linear):
        def forward(self, rows):
            outputs = super().forward(rows)
            assert outputs.dtype == torch.bfloat16 or not self.training
            return outputs

    model = {"module": Checked(5, 3), "optimizer": "adamw", "learning_rate": 0.1, "epochs": 20}
    run = fit(TABLE, options=GPU, precision="bfloat16", **model)
    assert run.result["metrics"]["train"]["accuracy"] > 0.8
    assert weights(run)["weight"].dtype == torch.float32


def test_dropout_resumes_exactly_whatever_the_callers_random_state():
    save_images()
    model = {"hidden": [8], "dropout": 0.5, "patience": 9}
    torch.cuda.manual_seed(1)
    resumed = interrupt_and_resume(fit_images, 10, GPU, **model)
    torch.cuda.manual_seed(2)
    calm = fit_images(GPU, **model)
    assert resumed.result["model"]["resumed_at_step"] == 9
    torch.testing.assert_close(weights(resumed), weights(calm), atol=1e-7, rtol=0)


@pytest.mark.parametrize("options", [GPU, CPU])
def test_the_callers_random_state_is_kept(options):
    torch.cuda.manual_seed(123)
    torch.rand(3, device="cuda")
    before = torch.cuda.get_rng_state()
    fit(TABLE, options=options, dropout=0.5)
    assert torch.equal(torch.cuda.get_rng_state(), before)


@pytest.mark.parametrize("options", [GPU, CPU])
def test_a_module_and_loss_on_the_card_are_used_and_left_there(options):
    module = nn.Linear(5, 3).cuda()
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 1.0])).cuda()
    before = module.weight.clone()
    run = fit(TABLE, options=options, module=module, loss=loss)
    reopened = flagfall.open_run(run.path, module)
    assert reopened.predict(TABLE).prediction.equals(run.predict(TABLE).prediction)
    assert module.weight.is_cuda
    assert loss.weight.is_cuda
    assert torch.equal(module.weight, before)
    sent = ModelCard.read(run.path / "model").load_model(run.path / "model", module)
    assert not sent.architecture.module.weight.is_cuda


def test_the_cards_memory_is_given_back():
    fit(TABLE, options=GPU)  # cuBLAS keeps a workspace from its first use
    before = torch.cuda.memory_reserved()
    torch.cuda.reset_peak_memory_stats()
    fit(TABLE, options=GPU, hidden=[6000, 6000], epochs=1)
    assert torch.cuda.max_memory_reserved() > before + 400e6
    assert torch.cuda.memory_reserved() < before + 200e6


def test_a_step_does_not_wait_for_the_card():
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            run = fit(make_table(20_000), options=GPU, batch_size=16, epochs=2, dropout=0.1, max_grad_norm=1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    waits = sum("synchroniz" in str(each.message) for each in caught)
    assert 0 < waits < run.result["model"]["steps"] / 5


def test_threads_predict_with_two_models_that_are_each_built_once(monkeypatch):
    save_images(200, (16, 16, 3))
    networks = [network_of(fit_images(CPU, convolutions=[64, 64], epochs=count)) for count in (1, 2)]
    block = Block.of(np.random.default_rng(0).random((3000, 768), np.float32))
    expected = [network.predict(block) for network in networks]
    assert not np.allclose(*expected, atol=1e-4)
    built = []
    native = Network.native
    monkeypatch.setattr(Network, "native", lambda self: built.append(native(self)) or built[-1])

    def predict(number):
        with gpu_memory.using_gpu("test", 0):
            return pickle.loads(pickle.dumps(networks[number % 2])).predict(block)

    try:
        with ThreadPoolExecutor(4) as threads:
            found = list(threads.map(predict, range(8)))
    finally:
        gpu_memory.release("test")
    for number, probabilities in enumerate(found):
        np.testing.assert_allclose(probabilities, expected[number % 2], atol=5e-6)
    assert [module[0].weight.is_cuda for module in built] == [True, True]
    assert torch.backends.cudnn.allow_tf32


NCCL_RANK = """
import torch
from flagfall.engine.gang.rank import Rank
from flagfall.models.network.rendezvous import join_group
from flagfall.models.network.row_exchange import all_to_all
join_group(Rank(gpu=0))
rows = all_to_all(torch.ones(3, 2, device="cuda"), [3], [3])
module = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda())
module(rows).sum().backward()
print(torch.distributed.get_backend(), module.module.weight.grad.tolist())
torch.distributed.destroy_process_group()
"""


def test_a_rank_joins_an_nccl_group_and_exchanges_rows_and_gradients():
    """A group of one, because NCCL refuses two ranks on one card."""
    process = subprocess.run([sys.executable, "-c", NCCL_RANK], capture_output=True, text=True)
    assert process.stdout.splitlines()[-1:] == ["nccl [[3.0, 3.0]]"], process.stderr


def test_ranks_in_worker_processes_take_a_card_each_and_match_the_cpu():
    """With two cards, this trains over NCCL."""
    model = {"optimizer": "sgd", "batch_norm": True}
    run = fit(TABLE, options=GPU | {"workers": 2}, ranks=2, **model)
    assert run.result["model"]["ranks"] == min(installed_gpus(), 2)
    assert any("needs a GPU of its own" in note for note in run.result["notes"]) == (installed_gpus() == 1)
    torch.testing.assert_close(weights(run), weights(fit(TABLE, options=CPU, **model)), atol=1e-4, rtol=1e-3)


def test_a_search_and_predictions_on_the_card_match_the_cpu():
    job = {
        "data": {"target": "amount", "features": ["a", "b"]},
        "model": {"kind": "network", "epochs": 3},
        "tune": {"grid": {"model.learning_rate": [1e-5, 1e-2]}, "folds": 2},
    }
    on_gpu, on_cpu = (flagfall.tune(job, TABLE, report=False, **options) for options in (GPU, CPU))
    assert on_gpu.result["tune"]["device"].startswith("gpu (")
    for ours, expected in zip(on_gpu.result["tune"]["trials"], on_cpu.result["tune"]["trials"], strict=True):
        assert ours["score"] == pytest.approx(expected["score"], rel=1e-2)
    predicted = on_gpu.predict(TABLE, **GPU).prediction
    np.testing.assert_allclose(predicted, on_gpu.predict(TABLE, **CPU).prediction, rtol=1e-4, atol=1e-4)
