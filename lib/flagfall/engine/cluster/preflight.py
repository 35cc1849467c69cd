"""Check the workers of a cluster that Flagfall did not start, before any work."""

from collections.abc import Callable, Sequence

from distributed import Client

from flagfall import __version__
from flagfall.errors import UserError, first_line


def check_workers(
    client: Client, extra: str, packages: Sequence[str], checks: Sequence[Callable[[], str]]
) -> None:
    """Each of `checks` runs on every worker, and returns what is wrong there, if anything."""

    # Defined here, it is sent as code, and so runs on a worker that lacks Flagfall.
    def survey(wanted: list[str]) -> tuple[str | None, list[str]]:
        from importlib import import_module
        from importlib.util import find_spec

        version = import_module("flagfall").__version__ if find_spec("flagfall") else None
        return version, [package for package in wanted if not find_spec(package)]

    for worker, (version, lacking) in sorted(client.run(survey, list(packages), on_error="ignore").items()):
        if version != __version__:
            has = f"has Flagfall {version}" if version else "does not have Flagfall"
            raise UserError(f"Worker {worker} {has}. Install Flagfall {__version__} there, and restart it.")
        if lacking:
            raise UserError(
                f"Worker {worker} does not have {lacking[0]}. Install Flagfall's [{extra}] extra there."
            )
    for worker, fault in sorted(client.run(_first_fault, list(checks), on_error="ignore").items()):
        if fault:
            raise UserError(f"Worker {worker} {fault}")


def _first_fault(checks: list[Callable[[], str]]) -> str:
    try:
        return next(filter(None, (check() for check in checks)), "")
    except Exception as error:
        return f"cannot reach the data: {first_line(error)}. Give it the same access and credentials as this command."
