"""The training loop, which each rank runs."""

import gc
import time
import warnings
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from flagfall.engine.gang.rank import Rank
from flagfall.errors import UserError, counted
from flagfall.events import Advanced, Measured, PassStarted, Resumed
from flagfall.models.network import checkpoint, layers, torch_state
from flagfall.models.network.augmentation import Augmentation
from flagfall.models.network.batch_norm import synchronise_batch_norms
from flagfall.models.network.batches import BatchLoader, TrainingBatch
from flagfall.models.network.curves import Diverged, LearningCurves
from flagfall.models.network.gpus import useful_threads
from flagfall.models.network.heartbeat import Heartbeat
from flagfall.models.network.losses import Criterion, LossSums
from flagfall.models.network.optimisation import ScheduledOptimizer
from flagfall.models.network.plan import TrainingOutcome, TrainingPlan
from flagfall.models.network.rendezvous import from_rank_0, join_group
from flagfall.models.readers import assign_readers

SEED_LIMIT = 2**63  # torch's generators take a 64-bit seed


def train(rank: Rank, plan: TrainingPlan) -> TrainingOutcome:
    """Run `plan` as `rank`, from its checkpoint if there is one, and return the weights and the summary."""
    threads = int(useful_threads(plan.work_per_step / rank.count, rank.threads))
    try:
        with (
            torch_state.isolated_random_state(rank.gpu),
            torch_state.using_threads(threads),
            torch_state.flushing_denormals(),
            nullcontext() if rank.gpu is None else torch.cuda.device(rank.gpu),
        ):
            return _Trainer(rank, plan).run()
    finally:
        if rank.gpu is not None:  # give the memory back: the process may be the user's, and live on
            gc.collect()
            torch.cuda.empty_cache()


class _Trainer:
    """One rank's module, optimiser and position in the data."""

    def __init__(self, rank: Rank, plan: TrainingPlan) -> None:
        self.rank = rank
        self.plan = plan
        self.config = plan.config
        self.device = torch_state.device_of(rank.gpu)
        self.notes: list[str] = []

        readers = assign_readers(plan.blocks, plan.validation, rank.count)
        self.loader = BatchLoader(plan.blocks, readers.train, plan, rank)
        validation = None
        if plan.validation:
            validation = BatchLoader(plan.validation, readers.validation, plan, rank)
        self.total_rows = plan.epochs * self.loader.size

        torch_state.seed_generators(plan.seed, self.device)
        self.module = layers.build(plan.architecture).to(self.device).train()
        synchronise_batch_norms(self.module, rank.count)
        self.criterion = Criterion(plan, self.device)
        self.optimizer = ScheduledOptimizer(self.module, self.config, self._count_steps)

        self.checkpoint_path = None
        if plan.checkpoint_folder:
            self.checkpoint_path = plan.checkpoint_folder / checkpoint.CHECKPOINT_FILE
        self.state, recent = checkpoint.resume(self.checkpoint_path, self.module, self.optimizer)
        self.curves = LearningCurves(rank, plan, self.module, self.criterion, validation, self.state, recent)
        self.parallel_module = self.module if rank.count == 1 else self._wrap_in_ddp()
        self.heartbeat = Heartbeat(rank, self.state.steps, self.config.checkpoint_seconds)
        self.reported_rows = self.state.rows
        self.last_checkpoint = time.monotonic()

    @property
    def finished_epochs(self) -> int:
        return self.state.rows // self.loader.size

    def run(self) -> TrainingOutcome:
        start = time.perf_counter()
        first_step = self.state.steps
        try:
            self._train()
        except Diverged:
            raise UserError(self._divergence_message()) from None
        summary = self._summary(time.perf_counter() - start, first_step)
        weights = layers.serialise(self.module) if self.rank.index == 0 else b""
        return TrainingOutcome(weights, summary, self.notes + self._closing_notes())

    def _train(self) -> None:
        state = self.state
        self._report(PassStarted("fit", self.total_rows, counted(self.rank.count, "rank")))
        self._report(Resumed(state.rows))
        if not state.history:
            self.curves.add_first_point(self.loader)
        while state.rows < self.total_rows and not self._should_stop_early():
            self._train_epoch()
        if state.best_weights:
            self.module.load_state_dict(state.best_weights)
        if not all(parameter.isfinite().all() for parameter in self.module.parameters()):
            raise Diverged
        self._report_rows()

    def _wrap_in_ddp(self) -> nn.Module:
        join_group(self.rank)
        warnings.filterwarnings("ignore", ".*find_unused_parameters=True was specified")
        # Searching for unused parameters costs time in each step, and the built-in layers have none.
        is_users_module = self.config.module is not None
        return DistributedDataParallel(
            self.module, find_unused_parameters=is_users_module, gradient_as_bucket_view=True
        )

    def _count_steps(self) -> int:
        return sum(self.loader.count_steps(epoch, self.plan.batch_size) for epoch in range(self.plan.epochs))

    def _train_epoch(self) -> None:
        """Train to the end of the current epoch. A resumed run starts in the middle of one."""
        state = self.state
        epoch_rows = self.loader.size
        epoch, rows_done = divmod(state.rows, epoch_rows)
        # A full batch may still come a pool at a time. Its gradients then add up until the epoch ends.
        is_full_batch = self.plan.batch_size >= epoch_rows
        for batch in self.loader.batches(epoch, self.plan.batch_size, rows_done, self._augmentation()):
            step_rows = epoch_rows if is_full_batch else batch.global_size
            loss = self._backward(batch, step_rows)
            state.rows += batch.global_size
            ends_epoch = state.rows % epoch_rows == 0
            if is_full_batch and not ends_epoch:
                continue
            self._step(step_rows)
            if ends_epoch:
                self._end_epoch()
            if state.steps == self.heartbeat.next_step:
                self._on_heartbeat(batch, loss)

    def _augmentation(self) -> Augmentation | None:
        if not (self.config.flip or self.config.crop_padding):
            return None
        image_shape = self.plan.architecture.schema.image_shape
        return Augmentation(image_shape, self.config.flip, self.config.crop_padding)

    def _backward(self, batch: TrainingBatch, step_rows: int) -> Tensor:
        """Add a batch's gradients to those of a step of `step_rows` rows, and return its loss."""
        if self.config.dropout or self.config.module is not None:
            # Seeded by the position in the data, so that a resumed run draws the same numbers.
            position = (self.plan.seed, self.state.rows, self.rank.index)
            torch_state.seed_generators(hash(position) % SEED_LIMIT, self.device)
        loss = self.criterion.loss(self.parallel_module, batch, self.curves.accumulator)
        # DDP takes a plain average over the ranks, whose slices of a batch can differ in size.
        weight = self.rank.count * len(batch.rows) / step_rows
        weighted_loss = loss if weight == 1 else loss * weight
        weighted_loss.backward()
        return loss

    def _step(self, step_rows: int) -> None:
        """Apply the gradients of the last `step_rows` rows."""
        state = self.state
        rows_before = state.rows - step_rows
        self.optimizer.step(rows_before / self.total_rows, state.rows / self.total_rows)
        state.steps += 1
        self.curves.after_step(step_rows)

    def _end_epoch(self) -> None:
        figures = self.curves.end_epoch()
        figures["learning rate"] = self.optimizer.learning_rate
        self.optimizer.end_epoch(figures.get("validation loss", figures["train loss"]))
        if self.config.callback is None:
            return
        wants_to_stop = False
        if self.rank.index == 0:
            wants_to_stop = bool(self.config.callback(figures))
        self.state.stopped_by_callback = bool(from_rank_0(self.rank, wants_to_stop))

    def _should_stop_early(self) -> bool:
        if self.state.stopped_by_callback:
            return True
        if not self.config.patience:
            return False
        return self.finished_epochs - self.state.best_epoch >= self.config.patience

    def _on_heartbeat(self, batch: TrainingBatch, loss: Tensor) -> None:
        """Report the last batch's loss, and write a checkpoint if one is due."""
        recent = self.curves.recent_sums()  # this and the beat need every rank
        self.heartbeat.beat()
        if self.rank.index != 0:
            return
        if len(batch.rows):
            self._report(Measured("loss", self.state.steps, loss.item()))
        self._report_rows()
        if time.monotonic() >= self.last_checkpoint + self.config.checkpoint_seconds:
            self._save_checkpoint(recent)

    def _save_checkpoint(self, recent: LossSums) -> None:
        if self.checkpoint_path is None:
            return
        try:
            checkpoint.save(self.checkpoint_path, self.module, self.optimizer, self.state, recent)
        except checkpoint.NotPlainData as error:
            self.checkpoint_path = None
            self.notes.append(
                f"Training had no checkpoints, because the state of its optimiser or scheduler holds a {error}. "
                "Only tensors and plain data are stored."
            )
        self.last_checkpoint = time.monotonic()

    def _divergence_message(self) -> str:
        rate = "your optimiser's learning rate" if callable(self.config.optimizer) else "model.learning_rate"
        return (
            f"The loss became NaN or infinite by step {self.state.steps:,}. Lower {rate} from "
            f'{self.optimizer.base_rates[0]:g}, set model.max_grad_norm, keep data.scale = "standard", '
            "or drop wild rows with a keep rule."
        )

    def _summary(self, seconds: float, first_step: int) -> dict[str, Any]:
        summary = {
            "epochs": self.finished_epochs,
            "steps": self.state.steps,
            "ranks": self.rank.count,
            "parameters": sum(parameter.numel() for parameter in self.module.parameters()),
            "training_seconds": seconds,
            "history": self.state.history,
        }
        if self.plan.validation:
            summary["best_epoch"] = self.state.best_epoch
        if first_step:
            summary["resumed_at_step"] = first_step
        return summary

    def _closing_notes(self) -> list[str]:
        notes = []
        if self.config.precision == "bfloat16" and not self.criterion.uses_bfloat16:
            hardware = "CPU" if self.rank.gpu is None else "GPU"
            notes.append(f"Training used float32, because this {hardware} has no bfloat16 instructions.")
        if self.state.stopped_by_callback:
            notes.append(f"The callback stopped training after epoch {self.finished_epochs:,}.")
        return notes

    def _report_rows(self) -> None:
        self._report(Advanced(self.state.rows - self.reported_rows))
        self.reported_rows = self.state.rows

    def _report(self, event: Any) -> None:
        if self.rank.index == 0:
            self.rank.report(event)
