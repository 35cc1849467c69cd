"""Job files: the built-in ones by name, and the user's by path."""

import tomllib
from pathlib import Path
from typing import Any

from flagfall.errors import UserError, first_line, suggest

PACKAGE = Path(__file__).parents[2]


def built_in_jobs() -> dict[str, Path]:
    """The file of each built-in job, by name."""
    # The wheel holds the jobs inside the package, and a checkout holds them beside `lib`.
    folder = PACKAGE / "jobs" if (PACKAGE / "jobs").is_dir() else PACKAGE.parents[1] / "jobs"
    return dict(sorted((path.stem, path) for path in folder.glob("*.toml")))


def find_job_file(job: str) -> Path:
    """The file of `job`, which is a built-in job's name or a path."""
    built_in = built_in_jobs()
    if job in built_in:
        return built_in[job]
    path = Path(job).expanduser()
    if path.is_file():
        return path
    advice = "Check the path." if job.endswith(".toml") else suggest(job, built_in)
    raise UserError(f"{job} is neither a built-in job nor a file. {advice}")


def read_job_file(job: str) -> dict[str, Any]:
    """The table of `job`, which is a built-in job's name or a path. It is not checked."""
    path = find_job_file(job)
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot read {path} as a TOML job: {first_line(error)}. `flagfall jobs taxi` prints an example."
        ) from error
