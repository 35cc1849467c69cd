"""What each rank runs."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from io import BytesIO
from math import cos, isfinite, pi
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from flagfall.engine.rank import Rank
from flagfall.errors import UserError
from flagfall.events import Advanced, Measured, PassStarted
from flagfall.features.matrix import BlockHandle
from flagfall.models.network import layers
from flagfall.models.network.batches import Batch, Batches
from flagfall.models.network.optimiser import Optimiser
from flagfall.models.network.rendezvous import join_group
from flagfall.models.network.settings import Training
from flagfall.store.files import make_folder, write_whole

REPORT_SECONDS = 0.25
CURVE_POINTS = 40  # at least, so short trainings are also measured within an epoch
FIRST_POINT_ROWS, MEASURE_ROWS = 8192, 1024
WORK_PER_THREAD = 2e6
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + cos(pi * done)) / 2,
}


@dataclass
class Progress:
    """With the weights and the optimiser, this is a checkpoint."""

    rows: int = 0  # seen in all epochs, which is the position in the data
    steps: int = 0
    history: dict[str, list[float | None]] = field(default_factory=dict)
    best_loss: float = float("inf")
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def train(rank: Rank, training: Training) -> tuple[bytes, dict[str, Any]]:
    with layers.RANDOM_STATE, torch.random.fork_rng(devices=[]):
        threads = torch.get_num_threads()
        torch.set_num_threads(
            max(1, min(rank.threads, int(training.work_per_step / rank.count / WORK_PER_THREAD)))
        )
        torch.set_flush_denormal(True)  # Adam's averages decay into denormals, which are very slow
        try:
            return Trainer(rank, training).run()
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(threads)


class Trainer:
    def __init__(self, rank: Rank, training: Training) -> None:
        self.rank, self.training, self.settings = rank, training, training.settings
        self.device = torch.device("cpu" if rank.gpu is None else f"cuda:{rank.gpu}")
        torch.manual_seed(training.seed)
        self.module = layers.build(self.settings, training.schema, training.width).to(self.device).train()
        layers.share_batch_norms(self.module)
        self.optimiser = Optimiser(self.module, self.settings)
        self.checkpoint = training.checkpoints / "network.pt" if training.checkpoints else None
        self.progress = self._resume()
        self.parallel = self.module
        if rank.count > 1:
            join_group(rank)
            self.parallel = DistributedDataParallel(self.module, gradient_as_bucket_view=True)
        self.batches = self._batches(training.blocks)
        self.validation = self._batches(training.validation) if training.validation else None
        self.sums = torch.zeros(3, dtype=torch.float64, device=self.device)  # loss, right answers and rows
        self.reported_rows, self.reported, self.saved = self.progress.rows, 0.0, time.monotonic()

    def run(self) -> tuple[bytes, dict[str, Any]]:
        training, progress, size, start = self.training, self.progress, self.batches.size, time.perf_counter()
        self._report(
            PassStarted("fit", training.epochs * size, f"{self.rank.count} rank{'s' * (self.rank.count > 1)}")
        )
        self._report(Advanced(progress.rows))
        resumed = progress.steps
        if not progress.history:
            self._record(self._measure(self.batches, FIRST_POINT_ROWS))
        while progress.rows < training.epochs * size and not self._is_stale():
            self._epoch(*divmod(progress.rows, size))
        if progress.best_weights:
            self.module.load_state_dict(progress.best_weights)
        if not all(each.isfinite().all() for each in self.module.parameters()):
            self._require_finite(float("nan"))
        self._report(Advanced(progress.rows - self.reported_rows))
        summary = {
            "epochs": progress.rows // size,
            "steps": progress.steps,
            "parameters": sum(each.numel() for each in self.module.parameters()),
            "training_seconds": time.perf_counter() - start,
            "history": progress.history,
        }
        summary |= {"best_epoch": progress.best_epoch} if self.validation else {}
        return layers.serialise(self.module) if self.rank.index == 0 else b"", summary | (
            {"resumed_at_step": resumed} if resumed else {}
        )

    def _epoch(self, epoch: int, skip: int) -> None:
        training, progress, size = self.training, self.progress, self.batches.size
        points = max(1, min(CURVE_POINTS // training.epochs, size // (10 * training.batch_size)))
        is_full = training.batch_size >= size  # it may still come in pools, whose gradients add up
        is_random = self.settings.dropout or self.settings.module is not None
        for batch in self.batches.epoch((training.seed, epoch), training.batch_size, skip):
            if is_random:  # by position, so that a resumed run draws the same
                torch.default_generator.manual_seed(
                    hash((training.seed, progress.rows, self.rank.index)) % 2**63
                )
            loss = self._loss(self.parallel, batch, self.sums)
            # DDP averages over ranks, whose parts of a batch can differ in size.
            (loss * (self.rank.count / (size if is_full else batch.size))).backward()
            before, progress.rows = progress.rows, progress.rows + batch.size
            if is_full and progress.rows % size:
                continue
            done = (epoch * size if is_full else before) / (training.epochs * size)
            self.optimiser.step(self.settings.learning_rate * SCHEDULES[self.settings.schedule](done))
            progress.steps += 1
            if progress.rows * points // size > before * points // size:
                self._record(self.sums)
            self._keep_in_touch(loss, len(batch.rows))

    def _loss(self, module: torch.nn.Module, batch: Batch, sums: Tensor) -> Tensor:
        """Summed over this rank's rows, of which there may be none."""
        schema, chosen, targets = self.training.schema, self.settings.loss, batch.targets
        outputs = layers.forward(module, self.settings, schema, batch.rows)
        if not len(targets):
            return outputs.sum()
        if callable(chosen):
            loss = chosen(outputs, targets) * len(targets)
        elif not schema.classes:
            loss = functional.mse_loss(outputs, targets, reduction="sum") / outputs.shape[1]
        elif chosen == "mse":
            loss = functional.mse_loss(
                outputs.softmax(1), functional.one_hot(targets, outputs.shape[1]).float(), reduction="sum"
            )
        else:
            loss = functional.cross_entropy(outputs, targets, reduction="sum")
        losses, right, rows = sums.unbind()
        losses += loss.detach()
        rows += len(targets)
        if schema.classes:
            right += (outputs.detach().argmax(1) == targets).count_nonzero()
        return loss

    def _measure(self, batches: Batches, most_rows: int) -> Tensor:
        sums, seen = torch.zeros_like(self.sums), 0
        self.module.eval()
        with torch.no_grad():
            for batch in batches.epoch((self.training.seed, 0), MEASURE_ROWS):
                self._loss(self.module, batch, sums)
                if (seen := seen + batch.size) >= most_rows:
                    break
        self.module.train()
        return sums

    def _record(self, sums: Tensor) -> None:
        """A point of the curves: the training rows since the last one, and after an epoch the held-out rows."""
        progress, (epoch, within) = self.progress, divmod(self.progress.rows, self.batches.size)
        point: dict[str, float | None] = {
            "epoch": progress.rows / self.batches.size,
            **self._means("train", sums),
        }
        if self.validation:
            point |= self._means(
                "validation", None if within else self._measure(self.validation, self.validation.size)
            )
            if (loss := point["validation loss"]) is not None and loss < progress.best_loss:
                progress.best_loss, progress.best_epoch = loss, epoch
                progress.best_weights = deepcopy(self.module.state_dict())
        for name, value in point.items():
            progress.history.setdefault(name, []).append(value)

    def _means(self, part: str, sums: Tensor | None) -> dict[str, float | None]:
        names = [f"{part} loss", f"{part} accuracy"][: 1 + bool(self.training.schema.classes)]
        if sums is None:
            return dict.fromkeys(names)
        if self.rank.count > 1:
            distributed.all_reduce(sums)
        loss, right, rows = sums.tolist()
        sums.zero_()
        self._require_finite(loss)
        return dict(zip(names, (loss / rows, right / rows), strict=False))

    def _is_stale(self) -> bool:
        patience = self.settings.patience
        return bool(
            patience and self.progress.rows // self.batches.size - self.progress.best_epoch >= patience
        )

    def _keep_in_touch(self, loss: Tensor, rows: int) -> None:
        now, progress = time.monotonic(), self.progress
        if self.rank.index:
            return
        if now > self.reported + REPORT_SECONDS and rows:
            self._require_finite(mean := float(loss.detach()) / rows)
            self._report(Measured("loss", progress.steps, mean))
            self._report(Advanced(progress.rows - self.reported_rows))
            self.reported, self.reported_rows = now, progress.rows
        if self.checkpoint and now > self.saved + self.settings.checkpoint_seconds:
            state = {
                "module": self.module.state_dict(),
                "optimiser": self.optimiser.state,
                "progress": vars(progress),
            }
            torch.save(state, content := BytesIO())
            make_folder(self.checkpoint.parent)
            write_whole(self.checkpoint, content.getvalue())
            self.saved = time.monotonic()

    def _resume(self) -> Progress:
        if not (self.checkpoint and self.checkpoint.exists()):
            return Progress()
        try:
            state = torch.load(BytesIO(self.checkpoint.read_bytes()), self.device, weights_only=True)
        except Exception:  # a damaged checkpoint costs only the time to train again
            return Progress()
        self.module.load_state_dict(state["module"])
        self.optimiser.state = state["optimiser"]
        return Progress(**state["progress"])

    def _require_finite(self, loss: float) -> None:
        if not isfinite(loss):
            raise UserError(
                f"The loss became NaN or infinite by step {self.progress.steps:,}. Lower model.learning_rate from "
                f'{self.settings.learning_rate:g}, keep data.scale = "standard", or drop wild rows with a keep rule.'
            )

    def _batches(self, blocks: list[BlockHandle]) -> Batches:
        return Batches(
            blocks, self.training.schema, self.training.width, self.rank.index, self.rank.count, self.device
        )

    def _report(self, event: Any) -> None:
        if self.rank.index == 0:
            self.rank.report(event)
