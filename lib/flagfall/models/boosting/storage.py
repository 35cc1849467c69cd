"""Decide where a rank keeps its binned rows: in memory, or in XGBoost's external memory."""

from typing import NamedTuple

import numpy as np
import psutil
from xgboost import collective

from flagfall.engine.gang.rank import Rank
from flagfall.engine.gpu import devices
from flagfall.errors import UserError
from flagfall.models.boosting.estimator import Boosting

MEMORY_SHARE = 0.6
VALUE_BYTES = 2  # a value's bin
CPU_OUTPUT_BYTES = 56  # what training keeps for each row and output
GPU_ROW_BYTES = 40  # the row's place in the tree that is growing, and its gradient in fixed point
GPU_OUTPUT_BYTES = 20  # a label, a margin, a prediction and a gradient
UPLOAD_VALUE_BYTES = 4  # without CuPy, the CPU's bins are copied to the card and packed there
PAGES_ON_CARD = 16  # the free memory is this many pages, of which XGBoost holds about four at once


class Storage(NamedTuple):
    external: bool = False
    # These matter only to external memory on a GPU.
    on_host: bool = True  # the pages wait in the machine's memory, and otherwise on disk
    page_bytes: int | None = None  # XGBoost joins smaller pages up to this size


def choose_storage(rank: Rank, boosting: Boosting, has_cupy: bool) -> Storage:
    """Every rank calls this, inside XGBoost's communicator."""
    host_bytes = MEMORY_SHARE * (rank.memory or psutil.virtual_memory().available)
    schema = boosting.schema
    columns = sum(len(feature.stored_names) for feature in schema.inputs)
    if rank.gpu is None:
        outputs = max(len(schema.classes) - 1, len(schema.targets))
        row_bytes = CPU_OUTPUT_BYTES * outputs + VALUE_BYTES * columns
        return Storage(_is_external(boosting, boosting.rows / rank.count * row_bytes > host_bytes))

    rows = sum(block.size for block in boosting.blocks + boosting.validation) / rank.count
    value_bytes = VALUE_BYTES if has_cupy else VALUE_BYTES + UPLOAD_VALUE_BYTES
    outputs = len(schema.classes) if len(schema.classes) > 2 else len(schema.targets)
    needed = rows * (GPU_ROW_BYTES + GPU_OUTPUT_BYTES * outputs + value_bytes * columns)
    free = devices.free_gpu_bytes(rank.gpu)
    if not _is_external(boosting, needed > MEMORY_SHARE * free):
        return Storage()
    if not has_cupy:
        raise UserError(_no_cupy_message(boosting, needed, free))
    if rows * columns * VALUE_BYTES > host_bytes:
        return Storage(external=True, on_host=False, page_bytes=0)  # pages on disk cannot be joined
    return Storage(external=True, page_bytes=free // PAGES_ON_CARD)


def _is_external(boosting: Boosting, too_large: bool) -> bool:
    """If one rank needs it then all use it, because they must build their matrices by the same steps."""
    if boosting.settings.external_memory is not None:
        return boosting.settings.external_memory
    return bool(collective.allreduce(np.array([too_large], np.int32), collective.Op.MAX)[0])


def _no_cupy_message(boosting: Boosting, needed: float, free: int) -> str:
    if boosting.settings.external_memory:
        cause = "model.external_memory is set"
    else:
        cause = f"Training takes about {needed / 1e9:.1f} GB of a GPU that has {free / 1e9:.1f} GB free"
    return (
        f"{cause}, and XGBoost's external memory on a GPU needs CuPy, which is missing or does not work. "
        "Install Flagfall with its [cuda13] or [cuda12] extra, or use --device cpu."
    )
