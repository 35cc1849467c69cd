"""A job: found by name or path, overridden by `--set`, and checked. Checking reads no input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from flagfall.errors import UserError
from flagfall.inputs.config import DataSettings, listed
from flagfall.inputs.source import Input
from flagfall.io import arrays
from flagfall.models.calibration.checks import check_calibration
from flagfall.models.contract import Count, Settings
from flagfall.models.kinds import KINDS, default_kind, settings_type
from flagfall.models.supervised import SupervisedSettings
from flagfall.pipeline.config.job_files import read_job_file
from flagfall.pipeline.config.overrides import assign
from flagfall.pipeline.config.validation import check_data, convert
from flagfall.report.config import ReportSettings
from flagfall.store.fingerprints import to_builtins

JobSource = str | Path | Mapping[str, Any]  # a built-in job's name, a job file, or a job's table
TuneMetric = Literal[
    "accuracy", "log_loss", "auc", "average_precision", "f1", "balanced_accuracy", "r2", "rmse", "mae"
]


class TuneSettings(Struct, kw_only=True):
    """The `[tune]` table of a job."""

    grid: dict[str, Any] | list[dict[str, Any]] = {}
    folds: Annotated[int, Meta(ge=2, le=100)] = 5
    trials: Count | None = None
    metric: TuneMetric | None = None


class Job(Struct, kw_only=True):
    """A checked job, with every default filled in. `docs/jobs.md` describes the fields."""

    name: str = "job"
    description: str = ""
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    data: DataSettings
    model: Settings
    report: ReportSettings
    tune: TuneSettings

    @property
    def user_module(self) -> Any:
        """The user's own torch module, if the job has one. A run folder never holds it."""
        return getattr(self.model, "module", None)

    def as_table(self, keep_objects: bool = False) -> dict[str, Any]:
        """Every setting that is set, as TOML holds it. Python objects become names, unless `keep_objects`."""
        table = to_builtins(self)
        if keep_objects:
            table["model"] = msgspec.structs.asdict(self.model)
        if not self.tune.grid:
            del table["tune"]
        return _without_none(table)


@dataclass(frozen=True)
class JobDraft:
    """A job that is checked as far as it can be without its input.

    If it has a target and names no kind of model, the kind depends on whether the input holds images.
    """

    job: Job  # its `model` is only a placeholder while `pending_model` is set
    pending_model: dict[str, Any] | None  # the `[model]` table, if it is still to be checked
    origin: str  # of the job, for messages

    def for_input(self, source: Input) -> Job:
        """The whole job, given `source`, the input that it names."""
        if self.pending_model is None:
            return self.job
        has_images = any(arrays.is_image(type_) for type_ in source.tables[0].columns.values())
        kind = default_kind(self.job.data, has_images)
        _refuse_settings_of_other_kinds(self.pending_model, kind, self.origin)
        return _with_model(self.job, kind, self.pending_model, self.origin)


def check_job(job: JobSource, inputs: Sequence[str], overrides: Mapping[str, Any]) -> JobDraft:
    """Read a job and check it. No input is opened, and no argument is changed.

    Args:
        job: A built-in job's name, a job file, or a job's table.
        inputs: These replace the job's own input and test input, if there are any.
        overrides: Values by dotted key, like `{"model.k": 8}`.

    Returns:
        The draft, which `for_input` completes.

    Raises:
        UserError: A key is unknown, or a value cannot work.
    """
    if isinstance(job, Mapping):
        table = _copy_tables(job)
        origin = "the job"
    else:
        table = {"name": Path(job).stem} | read_job_file(str(job))
        origin = f"job {job}"
    if inputs:
        assign(table, "data.input", list(inputs))
        table["data"].pop("test_input", None)
    if "model.kind" in overrides:
        _drop_settings_of_other_kind(table, str(overrides["model.kind"]))
    for key, value in _copy_tables(overrides).items():
        assign(table, key, value)
    return _check_table(table, origin)


def _drop_settings_of_other_kind(table: dict[str, Any], new_kind: str) -> None:
    """A job's model settings are for its own kind. Among clusterings, k means the same."""
    model = table.get("model")
    if not isinstance(model, dict) or model.get("kind") in (None, new_kind):
        return
    is_clustering = not table.get("data", {}).get("target")
    keeps_k = is_clustering and "k" in model and "k" in settings_type(new_kind).__struct_fields__
    table["model"] = {"k": model["k"]} if keeps_k else {}


def _refuse_settings_of_other_kinds(table: Any, default: str, origin: str) -> None:
    """A job that names no kind, but sets a key of some other than the `default`, has most likely forgotten it."""
    for key in table if isinstance(table, dict) else ():
        if key in settings_type(default).__struct_fields__:
            continue
        kinds = [
            kind
            for kind in KINDS
            if settings_type(kind).supervised and key in settings_type(kind).__struct_fields__
        ]
        if kinds:
            options = " or ".join(f"--model {kind}" for kind in kinds)
            raise UserError(
                f"model.{key} in {origin} is not a setting of the default kind, {default}. "
                f"Choose a kind that has it, with model.kind or {options}."
            )


def _check_table(table: dict[str, Any], origin: str) -> JobDraft:
    data = check_data(table.get("data", {}), origin)
    report = convert(table.get("report", {}), ReportSettings, "report.", origin)
    tune = convert(table.get("tune", {}), TuneSettings, "tune.", origin)
    top_level = convert(table | {"data": {}, "model": {}, "report": {}, "tune": {}}, Job, "", origin)
    job = msgspec.structs.replace(top_level, data=data, report=report, tune=tune)

    model = table.get("model", {})
    if isinstance(model, dict) and "kind" in model:
        return JobDraft(_with_model(job, str(model["kind"]), model, origin), None, origin)
    if not data.target:
        return JobDraft(_with_model(job, default_kind(data, has_images=False), model, origin), None, origin)
    _check_split(data, origin)
    return JobDraft(job, model, origin)


def _with_model(job: Job, kind: str, table: Any, origin: str) -> Job:
    model = convert(_with_class_names_as_text(table), settings_type(kind), "model.", origin)
    model = msgspec.structs.replace(model, kind=kind)
    data = model.data_for(job.data)
    model.check(data)
    check_calibration(model, data)
    _check_split(data, origin)
    if data.weight and not isinstance(model, SupervisedSettings):
        raise UserError(
            f"The model kind {kind} cannot weight its rows. Leave data.weight out of {origin}, or choose another kind."
        )
    return msgspec.structs.replace(job, data=data, model=model)


def _with_class_names_as_text(table: Any) -> Any:
    """From Python, the keys of `class_weight` can be numbers or booleans, and its values NumPy's."""
    if not (isinstance(table, dict) and isinstance(table.get("class_weight"), dict)):
        return table
    weights = {
        str(name): float(weight) if isinstance(weight, np.number) else weight
        for name, weight in table["class_weight"].items()
    }
    return table | {"class_weight": weights}


def _check_split(data: DataSettings, origin: str) -> None:
    if data.test_input and (data.split_by or not data.target):
        raise UserError(
            f"data.test_input in {origin} needs a target, and cannot go with data.split_by. Leave one out."
        )
    if not data.group_by:
        return
    if not data.target:
        raise UserError(f"data.group_by in {origin} needs a target, or no rows are held out. Leave it out.")
    if data.group_by in listed(data.target):
        raise UserError(
            f"data.group_by in {origin} is the target. Name a column like a customer's identifier."
        )
    if data.split_by or not data.shuffle:
        ordering = "data.split_by" if data.split_by else "data.shuffle = false"
        raise UserError(
            f"data.group_by in {origin} cannot go with {ordering}, because a group can have both early and late "
            "rows. Leave one out."
        )


def _copy_tables(table: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the nested tables and not their values, which may be objects such as a torch module."""
    return {key: _copy_tables(value) if isinstance(value, Mapping) else value for key, value in table.items()}


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_none(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
