"""result.json, and the other small files of a run."""

import sys
from pathlib import Path
from typing import Any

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
from flagfall.taxi.centroids import centroid_notes


def start_result(
    job: Job, source: Input, dataset: Dataset, card: ModelCard, fingerprint: str
) -> dict[str, Any]:
    manifest, schema = dataset.manifest, card.schema
    targets = {
        "task": "classification" if schema.classes else "regression",
        "targets": msgspec.to_builtins(schema.targets),
    }
    return {
        "format": run_folder.FORMAT,
        "version": __version__,
        "fingerprint": fingerprint,
        "job": job.name,
        "description": job.description,
        "input": source.about,
        "device": card.device,
        **({"device_note": card.device_note} if card.device_note else {}),
        "rows": {"read": sum(manifest.file_rows), "kept": dataset.size, "dropped": manifest.dropped},
        "features": msgspec.to_builtins(schema.features),
        **(targets if schema.targets else {}),
        "model": {"kind": job.model.kind, **card.summary},
        "metrics": {"train": {}, "test": {}},
        "notes": [
            *manifest.notes,
            *centroid_notes(source, dataset),
            *outlier_notes(manifest.schema, dataset.moments),
            *_absent_class_notes(schema),
            *_pooled_level_notes(job, schema),
            *card.notes,
        ],
    }


def publish(folder: RunFolder, job: Job, result: dict[str, Any]) -> None:
    table = job.as_table()
    if "ranks" in result["model"]:
        table["model"]["ranks"] = result["model"]["ranks"]  # the weights repeat only at the same count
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
    most = schema.most_indicators
    return [
        f"{feature.name} has {len(feature.categories):,} categories. The {most:,} commonest have an indicator "
        f"each, and the other {len(feature.categories) - most:,} share one, so the model cannot tell them apart."
        for feature in schema.inputs
        if len(feature.categories) > most + 1
    ]


def _installed_packages() -> str:
    """From folder names, which is a hundred times faster than reading each package's metadata."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        for entry in Path(folder).glob("*.dist-info"):
            name, _, version = entry.stem.partition("-")
            versions.setdefault(name.lower().replace("_", "-"), version)
    return "".join(f"{name}=={version}\n" for name, version in sorted(versions.items()))
