"""Put a run's result together, and write it with the run's other small files."""

import sys
from pathlib import Path

import msgspec
import tomli_w

from flagfall import __version__
from flagfall.dataset.statistics import outlier_notes
from flagfall.dataset.stored import Dataset
from flagfall.errors import some_of
from flagfall.inputs.source import Input
from flagfall.pipeline.config.job import Job
from flagfall.pipeline.saved_model import ModelCard
from flagfall.schema.features import Schema
from flagfall.store import run_folder
from flagfall.store.files import write_json, write_whole
from flagfall.store.run_folder import RunFolder
from flagfall.tasks.result import InputInfo, Result, RowCounts, TaskName
from flagfall.tasks.task import Outcome
from flagfall.taxi.centroids import centroid_notes


def build_result(
    job: Job,
    source: Input,
    dataset: Dataset,
    card: ModelCard,
    task: TaskName,
    outcome: Outcome,
    fingerprint: str,
) -> Result:
    """Gather what the stages found.

    Args:
        job: What was run.
        source: Its input.
        dataset: What the ingest stage stored.
        card: What the fit stage stored.
        task: The name of the model's task.
        outcome: What the task found after the fit.
        fingerprint: The digest of the job and its input.

    Returns:
        The result, still without its timings and any leaderboard.
    """
    manifest = dataset.manifest
    rows = RowCounts(
        read=sum(manifest.file_rows),
        kept=dataset.size,
        dropped=manifest.dropped,
        train=outcome.train_rows,
        test=outcome.test_rows,
    )
    notes = [
        *outcome.warnings,
        *manifest.notes,
        *centroid_notes(source, dataset),
        *outlier_notes(manifest.schema, dataset.moments),
        *_absent_class_notes(card.schema),
        *_pooled_level_notes(job, card.schema),
        *_encodable_notes(card.schema),
        *card.notes,
        *outcome.notes,
    ]
    return Result(
        format=run_folder.FORMAT,
        version=__version__,
        fingerprint=fingerprint,
        job=job.name,
        description=job.description,
        input=msgspec.convert(source.about, InputInfo),
        device=card.device,
        device_note=card.device_note,
        rows=rows,
        features=card.schema.features,
        task=task,
        targets=card.schema.targets,
        model={"kind": job.model.kind, **card.summary, **outcome.summary},
        metrics=outcome.metrics,
        notes=notes,
        seconds={},
        reused=[],
    )


def publish(folder: RunFolder, job: Job, result: Result) -> None:
    """Write the `job` and its `result`, and make the staged run the one that `folder` holds."""
    table = job.as_table()
    if "ranks" in result.model and "ranks" in job.model.__struct_fields__:
        table["model"]["ranks"] = result.model["ranks"]  # the weights repeat only at the same count
    write_whole(folder.staged / run_folder.JOB, tomli_w.dumps(table).encode())
    write_whole(folder.staged / run_folder.REQUIREMENTS, _installed_packages().encode())
    write_json(folder.staged / run_folder.RESULT, result)
    folder.publish()


def _absent_class_notes(schema: Schema) -> list[str]:
    """An ordered split, or a test input, can leave all rows of a class out of training."""
    if not schema.classes:
        return []
    target = schema.targets[0]
    absent = [name for name, count in zip(schema.classes, target.counts, strict=True) if not count]
    if not absent:
        return []
    return [
        f"No training row has {target.name} = {some_of(absent)}, so the model cannot learn to predict that."
    ]


def _pooled_level_notes(job: Job, schema: Schema) -> list[str]:
    if not job.model.pools_levels:
        return []
    notes = []
    for feature in schema.inputs:
        levels = len(feature.categories)
        pooled = levels - schema.max_indicators
        if pooled > 1:
            notes.append(
                f"{feature.name} has {levels:,} categories. The {schema.max_indicators:,} commonest have an "
                f"indicator each, and the other {pooled:,} share one, so the model cannot tell them apart."
            )
    return notes


def _encodable_notes(schema: Schema) -> list[str]:
    names = [feature.name for feature in schema.features if feature.encodable and feature.kind == "ignored"]
    if not (names and schema.targets):
        return []
    return [
        f"This model leaves out {some_of(names)}. The model kind auto can learn from free text, and from "
        "codes with many values."
    ]


def _installed_packages() -> str:
    """From folder names, which is a hundred times faster than reading each package's metadata."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        for entry in Path(folder).glob("*.dist-info"):
            name, _, version = entry.stem.partition("-")
            versions.setdefault(name.lower().replace("_", "-"), version)
    return "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))
