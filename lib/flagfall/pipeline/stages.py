"""Run a job's stages in order, using again each one whose inputs have not changed."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from flagfall import __version__
from flagfall.engine.options import Device
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener, Notice
from flagfall.features.dataset import Dataset
from flagfall.features.encoding import Encoding
from flagfall.features.inference import infer_schema
from flagfall.features.ingest import ingest
from flagfall.features.matrix import Matrix
from flagfall.features.rules import parse_rule
from flagfall.features.screen import Screen
from flagfall.features.statistics import outlier_notes, with_statistics
from flagfall.models.clustering.prototypes import Clustering
from flagfall.models.contract import Model, Problem
from flagfall.models.placement import device_name
from flagfall.pipeline.job import Job
from flagfall.pipeline.labelling import label_rows
from flagfall.pipeline.saved_model import ModelCard
from flagfall.sources.plan import Input
from flagfall.store import run_folder
from flagfall.store.files import fingerprint, link_tree, move, remove, write_json, write_whole
from flagfall.store.run_folder import DATA, MODEL, RunFolder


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

    def run(self, report: bool) -> None:
        placed = self.job.model.place(self.engine, self.device)
        with self.timed("ingest"):
            dataset = self.ingest()
        schema = with_statistics(dataset.manifest.schema, dataset.moments, dataset.size)
        schema.scale = self.job.data.scale
        encoding = Encoding.of(schema)
        chunks = dataset.windows(encoding, self.folder.scratch)
        matrix = Matrix([block for windows in chunks for block in windows], encoding, placed, self.listener)
        with self.timed("fit"):
            card, model = self.fit(Problem(matrix, schema, self.job.seed))
        result = self._result(dataset, card)
        assert isinstance(model, Clustering)
        with self.timed("label"):
            result["model"] |= label_rows(dataset, chunks, matrix, model)
        if report:
            from flagfall.report.page import run_page

            with self.timed("report"):
                page = run_page(result, dataset, self.job.report, self.engine, self.listener)
                write_whole(self.folder.staged / run_folder.REPORT, page.encode())
        self._publish(result)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = round(time.perf_counter() - start, 3)

    def ingest(self) -> Dataset:
        data, report, path = self.job.data, self.job.report, self.folder.staged / DATA
        carried = [*(report.map or ()), *([report.mean] if report.mean else [])]
        read_settings = msgspec.structs.replace(data, scale="none")
        files = [table.file for table in self.source.tables]
        key = fingerprint(__version__, read_settings, files, carried, self.job.model.dtype)
        for earlier in self.folder.earlier(DATA):
            with suppress(UserError):
                if (found := Dataset(earlier)).manifest.fingerprint == key and found.is_whole():
                    return Dataset(self._reuse("ingest", earlier, path))
        rules = [parse_rule(text) for text in dict.fromkeys(data.keep)]
        schema = infer_schema(self.source, data, carried)
        required = [feature.name for feature in schema.inputs] if data.missing == "drop" else []
        return ingest(
            self.source,
            schema,
            Screen(required, rules),
            dtype=self.job.model.dtype,
            fingerprint=key,
            path=path,
            parts=self.folder.parts(key),
            engine=self.engine,
            listener=self.listener,
        )

    def fit(self, problem: Problem) -> tuple[ModelCard, Model]:
        job, path = self.job, self.folder.staged / MODEL
        key = fingerprint(
            __version__, job.data, [table.file for table in self.source.tables], job.model, job.seed
        )
        for earlier in self.folder.earlier(MODEL):
            with suppress(UserError):
                if (card := ModelCard.read(earlier)).fingerprint == key:
                    model = card.load_model(earlier)
                    self._reuse("fit", earlier, path)
                    return card, model
        model, summary, notes = job.model.fit(problem)
        remove(path)
        path.mkdir()
        model.save(path)
        card = ModelCard(
            key,
            msgspec.to_builtins(job.model),
            job.data,
            problem.schema,
            summary,
            notes,
            device_name(problem.matrix.engine),
        )
        card.write(path)
        return card, model

    def _reuse(self, stage: str, earlier: Path, path: Path) -> Path:
        if earlier != path:
            # Linked under another name first, so that a kill cannot leave half a stage that looks whole.
            linked = self.folder.scratch / path.name
            link_tree(earlier, linked)
            remove(path)
            move(linked, path)
        self.reused.append(stage)
        self.listener(Notice(f"The {stage} stage is unchanged, so its result is used again."))
        return path

    def _result(self, dataset: Dataset, card: ModelCard) -> dict[str, Any]:
        manifest = dataset.manifest
        return {
            "format": run_folder.FORMAT,
            "version": __version__,
            "fingerprint": self.folder.fingerprint,
            "job": self.job.name,
            "description": self.job.description,
            "input": {
                "name": self.source.label,
                "synthetic": any(each.synthetic for each in self.source.tables),
            },
            "device": card.device,
            "rows": {"read": sum(manifest.file_rows), "kept": dataset.size, "dropped": manifest.dropped},
            "features": msgspec.to_builtins(card.schema.features),
            "model": {"kind": self.job.model.kind, **card.summary},
            "metrics": {"train": {}, "test": {}},
            "seconds": self.seconds,
            "reused": self.reused,
            "notes": [*manifest.notes, *outlier_notes(manifest.schema, dataset.moments), *card.notes],
        }

    def _publish(self, result: dict[str, Any]) -> None:
        staged = self.folder.staged
        write_whole(staged / run_folder.JOB, tomli_w.dumps(self.job.as_table()).encode())
        write_whole(staged / run_folder.REQUIREMENTS, _installed_packages().encode())
        write_json(staged / run_folder.RESULT, result)
        self.folder.publish()


def _installed_packages() -> str:
    """From folder names, which is a hundred times faster than reading each package's metadata."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        for entry in Path(folder).glob("*.dist-info"):
            name, _, version = entry.stem.partition("-")
            versions.setdefault(name.lower().replace("_", "-"), version)
    return "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))
