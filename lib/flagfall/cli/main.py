"""The `flagfall` command."""

import gc
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import TextIOWrapper
from pkgutil import resolve_name
from typing import NoReturn

from flagfall.cli.parser import parse_arguments
from flagfall.cli.terminal import printable
from flagfall.engine.dask_logging import quieten_dask
from flagfall.errors import UserError

# Exit statuses
BROKEN_PIPE = 1
USER_FAULT = 2
INTERRUPTED = 130

# A command is the function of its name in one of these modules. Only that module is imported, because each
# needs different slow packages.
COMMANDS_BY_MODULE = {
    "run_commands": ("run", "fit", "tune", "predict", "evaluate", "export", "compare"),
    "input_commands": ("describe", "prepare", "fetch"),
    "job_commands": ("jobs",),
    "cluster_commands": ("cluster", "submit", "status", "logs", "cancel"),
}

COLLECT_EVERY = 1_000_000  # new objects. Imports make 300,000, and collecting among them wastes 0.2 s.
IDLE_BLAS_SPIN = "18"  # log2 of cycles. By default an idle thread holds a core for 0.1 s, which tasks need.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, which by default are the process's own. Returns the exit status."""
    options = parse_arguments(arguments)
    try:
        command = _import_command(options.command)
        command(options)
    except UserError as error:
        print(f"flagfall: {printable(str(error))}", file=sys.stderr)
        return USER_FAULT
    except KeyboardInterrupt:
        if options.command in ("status", "logs"):
            print("flagfall: interrupted. The job goes on.", file=sys.stderr)
        else:
            print(
                "flagfall: interrupted. The same command with the same --out resumes a run.", file=sys.stderr
            )
        return INTERRUPTED
    return 0


def entry() -> NoReturn:
    """The installed command: set the process up, run `main`, and exit with its status."""
    gc.set_threshold(COLLECT_EVERY)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", IDLE_BLAS_SPIN)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    quieten_dask()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:
        status = BROKEN_PIPE
    with suppress(OSError):
        sys.stderr.flush()
    if _has_child_process():
        sys.exit(status)  # workers leave a child that tracks their semaphores, which teardown releases
    os._exit(status)  # everything is closed by now, and tearing the interpreter down takes up to 0.7 s


def _import_command(name: str) -> Callable[[Namespace], None]:
    module = next(module for module, commands in COMMANDS_BY_MODULE.items() if name in commands)
    return resolve_name(f"flagfall.cli.{module}:{name}")


def _has_child_process() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True
