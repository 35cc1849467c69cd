"""A job: found by name or path, overridden by `--set`, and checked."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from flagfall.errors import UserError
from flagfall.inputs.config import DataSettings
from flagfall.io import arrays
from flagfall.models.contract import Count, Settings
from flagfall.models.kinds import default_kind, settings_type
from flagfall.pipeline.config.job_files import read_job_file
from flagfall.pipeline.config.validation import assign, convert
from flagfall.pipeline.opening.job_input import open_input, with_absolute_paths
from flagfall.report.config import ReportSettings
from flagfall.store.fingerprints import builtins


class TuneSettings(Struct, kw_only=True):
    grid: dict[str, Any] | list[dict[str, Any]] = {}
    folds: Annotated[int, Meta(ge=2, le=100)] = 5
    trials: Count | None = None
    metric: Literal["accuracy", "log_loss", "r2", "rmse", "mae"] | None = None


class Job(Struct, kw_only=True):
    name: str = "job"
    description: str = ""
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    data: DataSettings
    model: Settings
    report: ReportSettings
    tune: TuneSettings

    def as_table(self, keep_objects: bool = False) -> dict[str, Any]:
        """Every setting, as TOML holds it: what is unset is left out. Objects from Python become names."""
        table = builtins(self) | ({"model": msgspec.structs.asdict(self.model)} if keep_objects else {})
        return _without_none(table if self.tune.grid else table | {"tune": None})


def load_job(job: str | Path | Mapping[str, Any], inputs: Sequence[str], overrides: Mapping[str, Any]) -> Job:
    if isinstance(job, Mapping):
        table, origin = _copied(job), "the job"
    else:
        table, origin = {"name": Path(job).stem} | read_job_file(str(job)), f"job {job}"
    if inputs:
        assign(table, "data.input", list(inputs))
        table["data"].pop("test_input", None)
    if isinstance(model := table.get("model"), dict) and overrides.get(
        "model.kind", model.get("kind")
    ) != model.get("kind"):
        # The file's settings were for its own kind. Of another's, only k means the same.
        fields = settings_type(str(overrides["model.kind"])).__struct_fields__
        shares_k = "k" in fields and not table.get("data", {}).get("target")
        table["model"] = {
            key: value for key, value in model.items() if "kind" not in model or (key == "k" and shares_k)
        }
    for key, value in overrides.items():
        assign(table, key, value)
    return _check(table, origin)


def _check(table: dict[str, Any], origin: str) -> Job:
    model = table.get("model", {})
    data = with_absolute_paths(convert(table.get("data", {}), DataSettings, "data.", origin), origin)
    kind = (
        str(model["kind"])
        if isinstance(model, dict) and "kind" in model
        else default_kind(
            data, bool(data.target) and any(map(arrays.is_image, open_input(data).tables[0].columns.values()))
        )
    )
    sections: dict[str, type[Struct]] = {
        "data": DataSettings,
        "model": settings_type(kind),
        "report": ReportSettings,
        "tune": TuneSettings,
    }
    checked = {
        name: convert(table.get(name, {}), type_, f"{name}.", origin) for name, type_ in sections.items()
    }
    job = msgspec.structs.replace(
        convert(table | {name: {} for name in sections}, Job, "", origin), **checked
    )
    job.model.kind = kind
    job.data = data = job.model.data_for(data)
    job.model.check(data)
    if data.test_input and (data.split_by or not data.target):
        raise UserError(
            f"data.test_input in {origin} needs a target, and cannot go with data.split_by. Leave one out."
        )
    return job


def _copied(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _copied(value) if isinstance(value, Mapping) else value for key, value in table.items()}


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_none(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
