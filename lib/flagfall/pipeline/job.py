"""A job: found by name or path, overridden by `--set`, and checked."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from flagfall.errors import UserError, suggest
from flagfall.features.settings import DataSettings, listed
from flagfall.models.contract import Settings
from flagfall.models.kinds import settings_type
from flagfall.pipeline.job_files import read_job_file
from flagfall.report.settings import ReportSettings
from flagfall.sources.locate import absolute

Section = TypeVar("Section", bound=Struct)


class Job(Struct, kw_only=True):
    name: str = "job"
    description: str = ""
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    data: DataSettings
    model: Settings
    report: ReportSettings

    def as_table(self) -> dict[str, Any]:
        """Every setting, as TOML holds it: what is unset is left out."""
        return _without_none(msgspec.to_builtins(self))


def load_job(job: str | Path | Mapping[str, Any], inputs: Sequence[str], overrides: Mapping[str, Any]) -> Job:
    if isinstance(job, Mapping):
        table, origin = deepcopy(dict(job)), "the job"
    else:
        table, origin = {"name": Path(job).stem} | read_job_file(str(job)), f"job {job}"
    if inputs:
        _assign(table, "data.input", list(inputs))
        table["data"].pop("test_input", None)
    if "model.kind" in overrides and isinstance(table.get("model"), dict):
        # The file's settings were for its own kind. Those that the new one shares still hold.
        shared = settings_type(str(overrides["model.kind"])).__struct_fields__
        table["model"] = {key: value for key, value in table["model"].items() if key in shared}
    for key, value in overrides.items():
        _assign(table, key, value)
    return _check(table, origin)


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise UserError(f"--set {text} is not KEY=VALUE. Write it like --set model.k=8.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError as error:
        if value.startswith(("[", "{", '"', "'")):
            raise UserError(f"The value in --set {text} is not TOML: {error}. Check its quotes.") from None
        return key, value  # the shell has taken the quotes off a plain word


def _assign(table: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise UserError(f"Cannot set {key}: {section} is a value and not a table. Check the key.")
    table[last] = value


def _check(table: dict[str, Any], origin: str) -> Job:
    model = table.get("model", {})
    kind = str(model.get("kind", "kmeans")) if isinstance(model, dict) else "kmeans"
    sections: dict[str, type[Struct]] = {
        "data": DataSettings,
        "model": settings_type(kind),
        "report": ReportSettings,
    }
    checked = {
        name: _convert(table.get(name, {}), type_, f"{name}.", origin) for name, type_ in sections.items()
    }
    job = msgspec.structs.replace(
        _convert(table | {name: {} for name in sections}, Job, "", origin), **checked
    )
    job.model.kind = kind
    job.data.input = [absolute(location) for location in listed(job.data.input)]
    if not job.data.input:
        raise UserError(f"There is no input in {origin}. Name one after the job, or set data.input.")
    return job


def _convert(table: Any, type_: type[Section], prefix: str, origin: str) -> Section:
    for key in table if isinstance(table, dict) else ():
        if key not in type_.__struct_fields__:
            advice = suggest(prefix + key, [prefix + field for field in type_.__struct_fields__])
            raise UserError(f"There is an unknown key {prefix + key!r} in {origin}. {advice}")
    try:
        return msgspec.convert(table, type_)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace("`", "").partition(" - at $.")
        key = re.split(r"[.\[]", place)[0]
        value = table[key] if key else table
        raise UserError(
            f"{(prefix + key).rstrip('.')} in {origin} cannot be {str(value)[:80]}. {cause}. Correct it."
        ) from None


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_none(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
