"""Check the workers of a cluster that Flagfall did not start, before any work."""

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec

from flagfall import __version__
from flagfall.engine.membership import Membership
from flagfall.errors import UserError, first_line


def check_workers(
    membership: Membership, extra: str, packages: Sequence[str], checks: Sequence[Callable[[], str]]
) -> None:
    """Make sure that every worker has this version of Flagfall, and can do a job.

    Args:
        membership: The cluster's workers.
        extra: The extra of Flagfall that installs `packages`, for the message.
        packages: The modules that every worker must be able to import.
        checks: Each runs on every worker, and returns what is wrong there, or an empty string.

    Raises:
        UserError: For the first worker that fails a check.
    """
    _check_installations(membership, extra, packages)
    faults = membership.run_on_all(_first_fault, list(checks))
    for worker, fault in sorted(faults.items()):
        if fault:
            raise UserError(f"Worker {worker} {fault}")


def _check_installations(membership: Membership, extra: str, packages: Sequence[str]) -> None:
    # A nested function is pickled as code and not by name, so it runs even on a worker that lacks Flagfall.
    def inspect_installation(names: list[str]) -> tuple[str | None, list[str]]:
        version = import_module("flagfall").__version__ if find_spec("flagfall") else None
        missing = [name for name in names if not find_spec(name)]
        return version, missing

    installations = membership.run_on_all(inspect_installation, list(packages))
    for worker, (version, missing) in sorted(installations.items()):
        if version != __version__:
            fault = f"has Flagfall {version}" if version else "does not have Flagfall"
            raise UserError(f"Worker {worker} {fault}. Install Flagfall {__version__} there, and restart it.")
        if missing:
            package = f"Flagfall's [{extra}] extra" if extra else "it"
            raise UserError(f"Worker {worker} does not have {missing[0]}. Install {package} there.")


def _first_fault(checks: list[Callable[[], str]]) -> str:
    """This runs on a worker. The fault completes a sentence that begins with the worker's name."""
    try:
        for check in checks:
            if fault := check():
                return fault
    except Exception as error:
        return (
            f"cannot reach the data: {first_line(error)}. "
            "Give it the same access and credentials as this command."
        )
    return ""
