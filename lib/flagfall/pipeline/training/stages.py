"""Run a job's stages in order, using again each one whose inputs have not changed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from flagfall import __version__
from flagfall.dataset.problem import Problem
from flagfall.dataset.splits import split_rows
from flagfall.dataset.stored import Dataset
from flagfall.engine.options import Device
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener, Notice
from flagfall.ingest.stage import ingest
from flagfall.inputs.config import DataSettings
from flagfall.inputs.source import Input
from flagfall.models.clustering.prototypes import Clustering
from flagfall.models.contract import Model
from flagfall.models.placement import Placement, device_name
from flagfall.pipeline.config.job import Job
from flagfall.pipeline.saved_model import ModelCard
from flagfall.pipeline.training.results import publish, start_result
from flagfall.report.baseline import baseline_notes
from flagfall.store.files import is_local, link_tree, make_folder, remove, write_whole
from flagfall.store.fingerprints import builtins, fingerprint
from flagfall.store.run_folder import DATA, MODEL, REPORT, RunFolder
from flagfall.tasks.labelling import label_rows
from flagfall.taxi.centroids import zone_columns


@dataclass
class Stages:
    job: Job
    source: Input
    folder: RunFolder
    engine: Engine
    listener: Listener
    device: Device = "auto"
    seconds: dict[str, float] = field(default_factory=dict)
    reused: list[str] = field(default_factory=list)

    def run(self, report: bool, extra: dict[str, Any] | None = None) -> None:
        model = self.job.model
        with Placement(self.engine, self.device, model.gpu, f"The model kind {model.kind}") as placement:
            self._run(placement, report, extra)

    def _run(self, placement: Placement, report: bool, extra: dict[str, Any] | None) -> None:
        job = self.job
        with self.timed("ingest"):
            dataset = self.ingest(self.folder.staged / DATA)
        with self.timed("split" if job.data.target else "ingest"):
            train, test = split_rows(dataset, job.data, job.seed, self.engine)
            scratch = self.folder.scratch if is_local(self.folder.scratch) else None
            problem = Problem.of(train, job.data, job.model, job.seed, self.engine, self.listener, scratch)
        with self.timed("fit"):
            if earlier := self._earlier_fit():
                card, model = earlier
            else:
                problem = problem.on(placement.choose(job.model.estimate(problem.schema, problem.matrix)))
                card, model = self._fit(problem, placement.note())
        result = start_result(job, self.source, dataset, card, self.folder.fingerprint) | (extra or {})
        result |= {"seconds": self.seconds, "reused": self.reused}
        findings = None
        if isinstance(model, Clustering):
            with self.timed("label"):
                result["model"] |= label_rows(problem, model)
        else:
            from flagfall.tasks.evaluation import evaluate_run, giveaway_notes

            with self.timed("evaluate"):
                result["metrics"], notes, findings = evaluate_run(problem, test, model, report)
                result["rows"] |= {"train": train.size, "test": test.size}
                result["notes"] += notes + giveaway_notes(problem)
                metrics = result["metrics"]
                warning = baseline_notes(metrics["test"] or metrics["train"], metrics["baseline"])
                result["notes"] = warning + result["notes"]
        if report:
            from flagfall.report.page import run_page

            with self.timed("report"):
                page = run_page(result, dataset, job.report, findings, self.engine, self.listener)
                write_whole(self.folder.staged / REPORT, page.encode())
        self.source.check_unchanged()
        publish(self.folder, job, result)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        with self.engine.span(self.job.name, stage):
            yield
        self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - start, 3)

    @property
    def ingest_key(self) -> str:
        """Scaling and most of the split are applied as blocks are read, so ingest does not depend on them."""
        data = msgspec.structs.replace(self.job.data, scale="none", test_fraction=0, shuffle=False)
        return fingerprint(__version__, data, [table.file for table in self.source.tables], self._carried)

    def ingest(self, path: Path) -> Dataset:
        key, data = self.ingest_key, self.job.data
        for earlier in [path, *self.folder.earlier(DATA)]:
            with suppress(UserError):
                if (found := Dataset(earlier)).manifest.fingerprint == key and found.is_whole():
                    return Dataset(self._reuse("ingest", earlier, path))
        return ingest(
            self.source,
            data,
            self._carried,
            fingerprint=key,
            path=path,
            work_for=self.folder.work_for,
            engine=self.engine,
            listener=self.listener,
        )

    @property
    def _fit_key(self) -> str:
        return fingerprint(self.ingest_key, self.job.data, self.job.model, self.job.seed)

    def _earlier_fit(self) -> tuple[ModelCard, Model] | None:
        key = self._fit_key
        for earlier in self.folder.earlier(MODEL):
            with suppress(UserError):
                if (card := ModelCard.read(earlier)).fingerprint == key:
                    model = card.load_model(earlier, getattr(self.job.model, "module", None))
                    self._reuse("fit", earlier, self.folder.staged / MODEL)
                    return card, model
        return None

    def _fit(self, problem: Problem, device_note: str) -> tuple[ModelCard, Model]:
        if device_note:
            self.listener(Notice(device_note))
        job = self.job
        key = self._fit_key
        model, summary, notes = job.model.fit(replace(problem, work=self.folder.work_for("checkpoints", key)))
        path = self.folder.staged / MODEL
        remove(path)
        make_folder(path)
        model.save(path)
        card = ModelCard(
            key,
            builtins(job.model),
            self._as_read(job.data),
            problem.schema,
            problem.rows.dataset.manifest.dtype,
            builtins(summary),
            notes,
            device_name(problem.matrix.engine, summary.get("ranks") or summary.get("gpus")),
            device_note,
        )
        card.write(path)
        return card, model

    def _as_read(self, data: DataSettings) -> DataSettings:
        """With the layout that was recognised, because new input may have too few columns to tell."""
        return msgspec.structs.replace(data, layout=self.source.layout_name)

    @property
    def _carried(self) -> list[str]:
        data, report, source = self.job.data, self.job.report, self.source
        carried = [data.split_by] if data.target else [*(report.map or ()), report.mean]
        position = report.position(data.features or source.names)
        if not data.target:
            carried += zone_columns(source, position)
        return [name for name in carried if name]

    def _reuse(self, stage: str, earlier: Path, path: Path) -> Path:
        if earlier != path:
            remove(path)
            link_tree(earlier, path, without=("labels", "split"))
        if stage not in self.seconds:
            self.reused.append(stage)
            self.listener(Notice(f"The {stage} stage is unchanged, so its result is used again."))
        return path
