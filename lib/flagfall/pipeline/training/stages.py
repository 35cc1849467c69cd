"""Run a job's stages in order, using again each one whose inputs have not changed."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from flagfall import __version__
from flagfall.dataset.problem import Problem
from flagfall.dataset.splits import split_rows
from flagfall.dataset.stored import BlockArrays, Dataset, Manifest
from flagfall.engine.options import Device
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener, Notice
from flagfall.ingest.stage import ingest
from flagfall.inputs.source import Input
from flagfall.models.encoders.fitting import fit_encoded, uses_encoders
from flagfall.models.placement import Placement, device_name
from flagfall.pipeline.config.job import Job
from flagfall.pipeline.reporting import run_report
from flagfall.pipeline.saved_model import ModelCard, SavedModel
from flagfall.pipeline.training.results import build_result, publish
from flagfall.store.caches import SharedCache, WorkerCache
from flagfall.store.files import is_local, link_tree, remove, write_whole
from flagfall.store.fingerprints import fingerprint, to_builtins
from flagfall.store.run_folder import DATA, MARKS, MODEL, REPORT, RunFolder
from flagfall.tasks.result import SearchResult
from flagfall.taxi.centroids import zone_columns

REMOVAL_SECONDS = 0.001  # for a file of a few megabytes


@dataclass
class Stages:
    """One job on its way from the input to a run folder: ingest, split, fit, the task's stage, report."""

    job: Job
    source: Input
    folder: RunFolder
    engine: Engine
    listener: Listener
    device: Device = "auto"
    seconds: dict[str, float] = field(default_factory=dict)  # by stage, so far
    reused: list[str] = field(default_factory=list)  # the stages that an earlier run had already done

    def run(self, report: bool, search: SearchResult | None = None) -> None:
        """Run every stage, and publish the run.

        Args:
            report: Whether to write the report.
            search: The leaderboard of the search that chose this job, if one did.
        """
        settings = self.job.model
        subject = f"The model kind {settings.kind}"
        with self.caching(), Placement(self.engine, self.device, settings.gpu, subject) as placement:
            self._run(placement, report, search)

    def _run(self, placement: Placement, report: bool, search: SearchResult | None) -> None:
        job = self.job
        with self.timed("ingest"):
            dataset = self.ingest(self.folder.data)

        with self.timed("split" if job.data.target else "ingest"):
            train, test = split_rows(dataset, job.data, job.seed, self.engine)
            scratch = self._worker_cache or SharedCache(self.folder.scratch)
            problem = Problem.of(train, job.data, job.model, job.seed, self.engine, self.listener, scratch)

        with self.timed("fit"):
            saved = self._earlier_fit()
            if saved is None:
                estimate = job.model.estimate(problem.schema, problem.matrix)
                problem = problem.on(placement.choose(estimate))
                saved = self._fit(problem, placement.note())

        task = saved.task()
        with self.timed(task.stage):
            outcome = task.finish(problem, test, for_report=report)
            self._remove_shared_scratch()

        result = build_result(
            job, self.source, dataset, saved.card, task.name, outcome, self.folder.fingerprint
        )
        result.tune = search
        result.seconds = self.seconds  # not a copy, so that the report's own time is added
        result.reused = self.reused
        if report:
            with self.timed("report"):
                page = run_report(result, outcome.findings, dataset, job.report, self.engine, self.listener)
                write_whole(self.folder.staged / REPORT, page.encode())

        self.source.check_unchanged()
        publish(self.folder, job, result)

    @property
    def _worker_cache(self) -> WorkerCache | None:
        """For a run in an object store, what the workers keep on their own disks."""
        return None if is_local(self.folder.path) else WorkerCache(self.folder.scratch.name)

    @contextmanager
    def caching(self) -> Iterator[None]:
        """A context after which the workers remove what they have kept of this run."""
        try:
            yield
        finally:
            if cache := self._worker_cache:
                with suppress(Exception):  # on a worker that cannot be reached, it goes with the worker
                    self.engine.on_each_worker(cache.clear)

    def _remove_shared_scratch(self) -> None:
        """There is a large file for each block, so the workers do it."""
        scratch = self.folder.scratch
        if is_local(scratch):
            names = [entry.name for entry in os.scandir(scratch) if entry.is_file()]
            self.engine.gather("tidy", SharedCache(scratch).discard, names, len(names) * REMOVAL_SECONDS)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Add the block's time to that of `stage`, and group its tasks under that name on the dashboard."""
        start = time.perf_counter()
        with self.engine.span(self.job.name, stage):
            yield
        elapsed = time.perf_counter() - start
        self.seconds[stage] = round(self.seconds.get(stage, 0) + elapsed, 3)

    @property
    def ingest_key(self) -> str:
        """A digest of all that the ingest stage depends on."""
        return self._ingest_key(uses_encoders(self.job.model))

    def _ingest_key(self, with_encoders: bool) -> str:
        # Scaling and most of the split are applied as blocks are read, so ingest does not depend on them.
        data = msgspec.structs.replace(self.job.data, scale="none", test_fraction=0, shuffle=False)
        files = [table.file for table in self.source.tables]
        return fingerprint(__version__, data, files, self._carried_columns(), with_encoders)

    def ingest(self, path: Path) -> Dataset:
        """Store the input's rows at `path`, or link to those of an earlier run. Returns the dataset."""
        for earlier in dict.fromkeys([path, *self.folder.earlier(DATA)]):
            with suppress(UserError):
                dataset = Dataset(earlier)
                if self._can_reuse(dataset.manifest) and dataset.is_whole():
                    return self._reuse_rows(earlier, path)
        if path == self.folder.data:
            self.folder.set_shares_chunks(False)
        ingest(
            self.source,
            self.job.data,
            self._carried_columns(),
            with_encoders=uses_encoders(self.job.model),
            fingerprint=self.ingest_key,
            path=path,
            work_for=self.folder.work_for,
            engine=self.engine,
            listener=self.listener,
        )
        return Dataset(path, self._worker_cache, scratch=self.folder.scratch)

    def _can_reuse(self, manifest: Manifest) -> bool:
        """Kinds with and without encoders store the same rows, unless a column is one that only the first can use."""
        if manifest.fingerprint == self.ingest_key:
            return True
        other_key = self._ingest_key(not uses_encoders(self.job.model))
        features = manifest.schema.features
        return manifest.fingerprint == other_key and not any(
            feature.needs_encoder or feature.encodable for feature in features
        )

    def _reuse_rows(self, earlier: Path, path: Path) -> Dataset:
        """An object store has no links, so the features in the run folder are left there, and not copied."""
        is_shared = not is_local(path) and earlier != path and earlier == self.folder.path / DATA
        if path == self.folder.data:
            self.folder.set_shares_chunks(is_shared)
        left_out = [f"{array}/*" for array in MARKS]
        if is_shared:
            left_out += [f"{array}/c.*" for array in BlockArrays._fields]
        self._reuse("ingest", earlier, path, left_out)
        return Dataset(path, self._worker_cache, earlier if is_shared else None, self.folder.scratch)

    def _carried_columns(self) -> list[str]:
        """The columns that are stored for the split or the report's map, whether or not they are features."""
        data = self.job.data
        if data.target:
            return [data.split_by] if data.split_by else []
        report = self.job.report
        carried = list(report.map or ())
        if report.mean:
            carried.append(report.mean)
        position = report.position(data.features or self.source.names)
        return carried + zone_columns(self.source, position)

    @property
    def _fit_key(self) -> str:
        return fingerprint(self.ingest_key, self.job.data, self.job.model, self.job.seed)

    def _earlier_fit(self) -> SavedModel | None:
        key = self._fit_key
        for earlier in self.folder.earlier(MODEL):
            with suppress(UserError):
                card = ModelCard.read(earlier)
                if card.fingerprint == key:
                    model = card.load_model(earlier, self.job.user_module)
                    self._reuse("fit", earlier, self.folder.staged / MODEL)
                    return SavedModel(card, model)
        return None

    def _fit(self, problem: Problem, device_note: str) -> SavedModel:
        if device_note:
            self.listener(Notice(device_note))
        key = self._fit_key
        checkpoints = self.folder.work_for("checkpoints", key)
        model, summary, notes, _ = fit_encoded(self.job.model, replace(problem, work=checkpoints))

        gpus_used = summary.get("ranks") or summary.get("gpus")
        card = ModelCard(
            fingerprint=key,
            settings=to_builtins(self.job.model),
            # New input may have too few columns to recognise the layout by.
            data=msgspec.structs.replace(self.job.data, layout=self.source.layout_name),
            schema=problem.schema,
            dtype=problem.rows.dataset.manifest.dtype,
            summary=to_builtins(summary),
            notes=notes,
            device=device_name(problem.matrix.engine, gpus_used),
            device_note=device_note,
        )
        saved = SavedModel(card, model)
        saved.write(self.folder.staged / MODEL)
        return saved

    def _reuse(self, stage: str, earlier: Path, path: Path, without: Sequence[str] = ()) -> None:
        if earlier != path:
            remove(path)
            link_tree(earlier, path, without)
        is_first_time = stage not in self.seconds  # a search ingests before the best trial does
        if is_first_time:
            self.reused.append(stage)
            self.listener(Notice(f"The {stage} stage is unchanged, so its result is used again."))
