"""What each rank runs."""

import gc
import time
import warnings
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from flagfall.engine.gang.rank import Rank
from flagfall.errors import UserError
from flagfall.events import Advanced, Measured, PassStarted
from flagfall.models.network import checkpoint, layers, torch_state
from flagfall.models.network.augmentation import Augmentation
from flagfall.models.network.batch_norm import share_batch_norms
from flagfall.models.network.batches import Batch, Batches
from flagfall.models.network.curves import Curves, Diverged
from flagfall.models.network.estimator import Training
from flagfall.models.network.gpus import WORK_PER_THREAD
from flagfall.models.network.heartbeat import Heartbeat
from flagfall.models.network.losses import Objective
from flagfall.models.network.optimisation import Optimisation
from flagfall.models.network.rendezvous import from_rank_0, join_group


class Trained(NamedTuple):
    weights: bytes
    summary: dict[str, Any]
    notes: list[str]


def train(rank: Rank, training: Training) -> tuple[Any, ...]:
    """A `Trained`, as a plain tuple: a worker passes it on, and need not import torch for that."""
    threads = max(1, min(rank.threads, int(training.work_per_step / rank.count / WORK_PER_THREAD)))
    try:
        with (
            torch_state.own_random_state(rank.gpu),
            torch_state.using_threads(threads),
            torch_state.flushing_denormals(),
            nullcontext() if rank.gpu is None else torch.cuda.device(rank.gpu),
        ):
            return tuple(Trainer(rank, training).run())
    finally:
        if rank.gpu is not None:  # the process may be the user's, and live on
            gc.collect()
            torch.cuda.empty_cache()


class Trainer:
    def __init__(self, rank: Rank, training: Training) -> None:
        self.rank = rank
        self.training = training
        self.settings = training.settings
        self.device = torch_state.device_of(rank.gpu)
        self.notes: list[str] = []

        self.batches = Batches(training.blocks, training.schema, training.width, rank)

        torch_state.seed_generators(training.seed, self.device)
        self.module = layers.build(self.settings, training.schema, training.width).to(self.device).train()
        share_batch_norms(self.module, rank.count)
        self.objective = Objective(self.settings, training.schema, self.device)
        self.optimisation = Optimisation(self.module, self.settings, self._count_steps)

        self.checkpoint = training.checkpoints / "network.pt" if training.checkpoints else None
        self.progress, recent = checkpoint.resume(self.checkpoint, self.module, self.optimisation)
        self.curves = Curves(rank, training, self.module, self.objective, self.progress, recent)
        self.parallel = self.module if rank.count == 1 else self._distributed_module()
        self.heartbeat = Heartbeat(rank, self.progress.steps, self.settings.checkpoint_seconds)
        self.reported_rows = 0
        self.last_checkpoint = time.monotonic()

    def run(self) -> Trained:
        start = time.perf_counter()
        first_step = self.progress.steps
        try:
            self._train()
        except Diverged:
            raise UserError(self._advice_on_divergence()) from None
        summary = self._summary(time.perf_counter() - start, first_step)
        weights = layers.serialise(self.module) if self.rank.index == 0 else b""
        return Trained(weights, summary, self.notes + self._closing_notes())

    def _train(self) -> None:
        progress = self.progress
        all_rows = self.training.epochs * self.batches.size
        ranks = "1 rank" if self.rank.count == 1 else f"{self.rank.count} ranks"
        self._report(PassStarted("fit", all_rows, ranks))
        self._report_rows()
        if not progress.history:
            self.curves.add_first_point(self.batches)
        while progress.rows < all_rows and not self._should_stop():
            self._epoch(*divmod(progress.rows, self.batches.size))
        if progress.best_weights:
            self.module.load_state_dict(progress.best_weights)
        if not all(each.isfinite().all() for each in self.module.parameters()):
            raise Diverged
        self._report_rows()

    def _distributed_module(self) -> nn.Module:
        join_group(self.rank)
        warnings.filterwarnings("ignore", ".*find_unused_parameters=True was specified")
        # Searching for unused parameters costs time in each step, and the built-in layers use all their parameters.
        is_users = self.settings.module is not None
        return DistributedDataParallel(
            self.module, find_unused_parameters=is_users, gradient_as_bucket_view=True
        )

    def _count_steps(self) -> int:
        training = self.training
        return sum(
            self.batches.steps((training.seed, epoch), training.batch_size)
            for epoch in range(training.epochs)
        )

    def _epoch(self, epoch: int, skip: int) -> None:
        training = self.training
        progress = self.progress
        size = self.batches.size
        all_rows = training.epochs * size
        is_full = training.batch_size >= size  # it may still come in pools, whose gradients add up
        for batch in self.batches.epoch(
            (training.seed, epoch), training.batch_size, skip, self._augmentation()
        ):
            step_rows = size if is_full else batch.size
            loss = self._backward(batch, step_rows)
            progress.rows += batch.size
            ends_epoch = progress.rows % size == 0
            if is_full and not ends_epoch:
                continue
            before = progress.rows - step_rows
            self.optimisation.step(before / all_rows, progress.rows / all_rows)
            progress.steps += 1
            self.curves.after_step(step_rows)
            if ends_epoch:
                self._end_epoch()
            if progress.steps == self.heartbeat.next_step:
                self._keep_in_touch(loss if len(batch.rows) else None)

    def _augmentation(self) -> Augmentation | None:
        if not (self.settings.flip or self.settings.crop_padding):
            return None
        return Augmentation(self.training.schema.image_shape, self.settings.flip, self.settings.crop_padding)

    def _backward(self, batch: Batch, step_rows: int) -> Tensor:
        """Add a batch's gradients to those of a step of `step_rows`, and return its loss."""
        if self.settings.dropout or self.settings.module is not None:
            # By position, so that a resumed run draws the same.
            position = (self.training.seed, self.progress.rows, self.rank.index)
            torch_state.seed_generators(hash(position) % 2**63, self.device)
        loss = self.objective.loss(self.parallel, batch, self.curves.tally)
        # DDP averages over ranks, whose parts of a batch can differ in size.
        weight = self.rank.count * len(batch.rows) / step_rows
        (loss if weight == 1 else loss * weight).backward()
        return loss

    def _end_epoch(self) -> None:
        figures = self.curves.end_epoch() | {"learning rate": self.optimisation.learning_rate}
        self.optimisation.end_epoch(figures.get("validation loss", figures["train loss"]))
        if self.settings.callback is not None:
            wants_to_stop = self.rank.index == 0 and bool(self.settings.callback(figures))
            self.progress.stopped_by_callback = bool(from_rank_0(self.rank, wants_to_stop))

    def _should_stop(self) -> bool:
        patience = self.settings.patience
        epochs_without_gain = self.progress.rows // self.batches.size - self.progress.best_epoch
        return self.progress.stopped_by_callback or bool(patience and epochs_without_gain >= patience)

    def _keep_in_touch(self, loss: Tensor | None) -> None:
        recent = self.curves.recent()
        self.heartbeat.beat()
        if self.rank.index:
            return
        if loss is not None:
            self._report(Measured("loss", self.progress.steps, loss.item()))
        self._report_rows()
        if self.checkpoint and time.monotonic() >= self.last_checkpoint + self.settings.checkpoint_seconds:
            try:
                checkpoint.save(self.checkpoint, self.module, self.optimisation, self.progress, recent)
            except checkpoint.NotPlainData as error:
                self.checkpoint = None
                self.notes.append(
                    f"Training had no checkpoints, because the state of its optimiser or scheduler holds a {error}. "
                    "Only tensors and plain data are stored."
                )
            self.last_checkpoint = time.monotonic()

    def _advice_on_divergence(self) -> str:
        rate = (
            "your optimiser's learning rate" if callable(self.settings.optimizer) else "model.learning_rate"
        )
        return (
            f"The loss became NaN or infinite by step {self.progress.steps:,}. Lower {rate} from "
            f'{self.optimisation.full_rates[0]:g}, set model.max_grad_norm, keep data.scale = "standard", '
            "or drop wild rows with a keep rule."
        )

    def _summary(self, seconds: float, first_step: int) -> dict[str, Any]:
        summary = {
            "epochs": self.progress.rows // self.batches.size,
            "steps": self.progress.steps,
            "ranks": self.rank.count,
            "parameters": sum(each.numel() for each in self.module.parameters()),
            "training_seconds": seconds,
            "history": self.progress.history,
        }
        if self.training.validation:
            summary["best_epoch"] = self.progress.best_epoch
        if first_step:
            summary["resumed_at_step"] = first_step
        return summary

    def _closing_notes(self) -> list[str]:
        notes = []
        if self.settings.precision == "bfloat16" and not self.objective.in_bfloat16:
            hardware = "CPU" if self.rank.gpu is None else "GPU"
            notes.append(f"Training used float32, because this {hardware} has no bfloat16 instructions.")
        if self.progress.stopped_by_callback:
            notes.append(
                f"The callback stopped training after epoch {self.progress.rows // self.batches.size:,}."
            )
        return notes

    def _report_rows(self) -> None:
        self._report(Advanced(self.progress.rows - self.reported_rows))
        self.reported_rows = self.progress.rows

    def _report(self, event: Any) -> None:
        if self.rank.index == 0:
            self.rank.report(event)
