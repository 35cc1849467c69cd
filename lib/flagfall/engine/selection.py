"""Choose between a Dask cluster and plain threads."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from flagfall.engine.options import ClusterOptions
from flagfall.engine.passes import Engine, Threads
from flagfall.events import Listener


@contextmanager
def light_engine(options: ClusterOptions, listener: Listener) -> Iterator[Engine]:
    """Open an engine for work of one or two passes, which is not worth starting a cluster for.

    Args:
        options: The cluster that the user asked for, if any.
        listener: Is told the dashboard's address, if a cluster is used.

    Yields:
        A cluster if `options` asks for one or Dask is already set to use one, and plain threads otherwise.
    """
    if _should_use_cluster(options):
        from flagfall.engine.cluster.connect import connect  # loads distributed

        with connect(options, listener) as cluster:
            yield cluster
    else:
        with Threads(options.threads) as threads:
            yield threads


def _should_use_cluster(options: ClusterOptions) -> bool:
    if options.scheduler or options.scheduler_file or options.workers or options.memory_limit:
        return True
    if options.threads:
        return False
    may_have_cluster = "distributed" in sys.modules or "DASK_SCHEDULER_ADDRESS" in os.environ
    if not may_have_cluster:
        return False

    from flagfall.engine.cluster.connect import configured_address, current_client  # loads distributed

    return bool(current_client() or configured_address())
