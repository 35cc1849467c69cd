"""The `flagfall` command."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper
from pkgutil import resolve_name
from typing import NoReturn

from flagfall.cli.parser import build_parser
from flagfall.cli.terminal import printable
from flagfall.engine.dask_logging import quieten_dask
from flagfall.errors import UserError

USER_FAULT, INTERRUPTED = 2, 130
CLUSTER_COMMANDS = ("cluster", "submit", "status", "cancel")
COLLECT_EVERY = 1_000_000  # new objects. Imports make 300,000, and collecting among them wastes 0.2 s.
IDLE_BLAS_SPIN = "18"  # log2 of cycles. By default an idle thread holds a core for 0.1 s, which tasks need.


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options, rest = parser.parse_known_args(arguments)
    # argparse takes only the inputs that come before the first option.
    if hasattr(options, "inputs") and not any(word.startswith("-") for word in rest):
        options.inputs += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    module = "cluster_commands" if options.command in CLUSTER_COMMANDS else "commands"
    try:
        resolve_name(f"flagfall.cli.{module}:{options.command}")(options)
    except UserError as error:
        print(f"flagfall: {printable(str(error))}", file=sys.stderr)
        return USER_FAULT
    except KeyboardInterrupt:
        print("flagfall: interrupted. The same command with the same --out resumes a run.", file=sys.stderr)
        return INTERRUPTED
    return 0


def entry() -> NoReturn:
    gc.set_threshold(COLLECT_EVERY)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", IDLE_BLAS_SPIN)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    quieten_dask()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:
        status = 1
    with suppress(OSError):
        sys.stderr.flush()
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        os._exit(status)  # everything is closed by now, and tearing the interpreter down takes up to 0.7 s
    sys.exit(status)  # worker processes leave a child that tracks their semaphores, which teardown releases
