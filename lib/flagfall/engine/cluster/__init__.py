"""Find, start and check Dask clusters, and run passes on them."""

from flagfall.engine.dask_logging import import_distributed

import_distributed()  # before this package's modules import it, which would undo the caller's logging settings
