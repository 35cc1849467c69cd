"""Decide where a rank keeps its binned rows: in memory, or in XGBoost's external memory."""

from typing import NamedTuple

import numpy as np
import psutil
from xgboost import collective

from flagfall.engine.gang.rank import Rank
from flagfall.engine.gpu import devices
from flagfall.errors import UserError
from flagfall.models.boosting.plan import BoostingPlan, trees_per_round

MEMORY_SHARE = 0.6  # of the memory that is free, training may take this much
VALUE_BYTES = 2  # a value's bin
CPU_OUTPUT_BYTES = 56  # what training keeps for each row and output
GPU_ROW_BYTES = 40  # the row's position in the tree that is growing, and its gradient in fixed point
GPU_OUTPUT_BYTES = 20  # a label, a margin, a prediction and a gradient
UPLOAD_VALUE_BYTES = 4  # without CuPy, the CPU's bins are copied to the GPU and packed there
PAGES_IN_GPU_MEMORY = 16  # the free memory is this many pages, of which XGBoost holds about four at once


class MatrixStorage(NamedTuple):
    """Where the binned rows are kept. The last two fields matter only to external memory on a GPU."""

    external: bool = False
    on_host: bool = True  # the pages wait in the machine's memory, and otherwise on disk
    page_bytes: int | None = None  # XGBoost joins smaller pages up to this size


def choose_storage(rank: Rank, plan: BoostingPlan, has_cupy: bool) -> MatrixStorage:
    """The storage for the share of `plan` that `rank` has. Every rank calls this, in XGBoost's communicator.

    Raises:
        UserError: A GPU needs external memory, and `has_cupy` is false.
    """
    available_bytes = rank.memory or psutil.virtual_memory().available
    host_bytes = MEMORY_SHARE * available_bytes
    schema = plan.schema
    columns = sum(len(feature.stored_names) for feature in schema.inputs)
    if rank.gpu is None:
        outputs = max(len(schema.classes) - 1, len(schema.targets))
        row_bytes = CPU_OUTPUT_BYTES * outputs + VALUE_BYTES * columns
        needed_bytes = plan.rows / rank.count * row_bytes
        return MatrixStorage(external=_is_external(plan, too_large=needed_bytes > host_bytes))

    rows = sum(block.size for block in plan.blocks + plan.validation) / rank.count
    value_bytes = VALUE_BYTES if has_cupy else VALUE_BYTES + UPLOAD_VALUE_BYTES
    row_bytes = GPU_ROW_BYTES + GPU_OUTPUT_BYTES * trees_per_round(schema) + value_bytes * columns
    needed_bytes = rows * row_bytes
    free_bytes = devices.free_gpu_bytes(rank.gpu)
    if not _is_external(plan, too_large=needed_bytes > MEMORY_SHARE * free_bytes):
        return MatrixStorage()
    if not has_cupy:
        raise UserError(_no_cupy_message(plan, needed_bytes, free_bytes))
    if rows * columns * VALUE_BYTES > host_bytes:
        return MatrixStorage(external=True, on_host=False, page_bytes=0)  # pages on disk cannot be joined
    return MatrixStorage(external=True, page_bytes=free_bytes // PAGES_IN_GPU_MEMORY)


def _is_external(plan: BoostingPlan, too_large: bool) -> bool:
    """If one rank needs it then all use it, because they must build their matrices by the same steps."""
    if plan.external_memory is not None:
        return plan.external_memory
    [too_large_on_any_rank] = collective.allreduce(np.array([too_large], np.int32), collective.Op.MAX)
    return bool(too_large_on_any_rank)


def _no_cupy_message(plan: BoostingPlan, needed_bytes: float, free_bytes: int) -> str:
    if plan.external_memory:
        cause = "model.external_memory is set"
    else:
        cause = f"Training takes about {needed_bytes / 1e9:.1f} GB of a GPU that has {free_bytes / 1e9:.1f} GB free"
    return (
        f"{cause}, and XGBoost's external memory on a GPU needs CuPy, which is missing or does not work. "
        "Install Flagfall with its [cuda13] or [cuda12] extra, or use --device cpu."
    )
