"""Turn blocks of rows into XGBoost's binned matrices."""

from collections.abc import Callable
from dataclasses import replace
from inspect import signature
from math import ceil
from typing import Any

import numpy as np
import xgboost

from flagfall.dataset.matrix import Block, BlockHandle
from flagfall.kernels.arrays import Array
from flagfall.models.boosting.inputs import unencoded_rows
from flagfall.models.boosting.storage import MatrixStorage
from flagfall.schema.features import Schema

# The size of a page of external memory, whose cost is by the page. Wider rows are fewer to a page.
PAGE_ROWS = 1 << 20
PAGE_COLUMNS = 8


class BlockIterator(xgboost.DataIter):
    """Gives XGBoost one block, or one page of blocks, at a time.

    Args:
        blocks: The rows. Categories stay codes, which XGBoost splits on directly.
        types: What `feature_types` gives.
        cupy: The `cupy` module, to copy rows and labels to its current GPU, or None.
        storage: Where XGBoost keeps the binned rows.
        cache: The prefix of the paths of external memory's files.
        mean_weight: What the rows' weights are divided by, if they have any.
    """

    def __init__(
        self,
        blocks: list[BlockHandle],
        types: list[str],
        cupy: Any,
        storage: MatrixStorage,
        cache: str = "",
        mean_weight: float = 1,
    ) -> None:
        step = _blocks_per_page(blocks, len(types)) if storage.external else 1
        self.pages = [blocks[start : start + step] for start in range(0, len(blocks), step)]
        self.types = types
        self.cupy = cupy
        self.external = storage.external
        self.mean_weight = mean_weight
        self.position = 0
        super().__init__(
            cache_prefix=cache if storage.external else None,
            on_host=storage.on_host,
            min_cache_page_bytes=storage.page_bytes,
        )

    def next(self, input_data: Callable[..., None]) -> bool:
        """Pass the next page to XGBoost's callback `input_data`. Returns False if there was none left."""
        if self.position == len(self.pages):
            return False
        page = _load_page(self.pages[self.position], self.mean_weight)
        if self.cupy:
            page = {name: self.cupy.asarray(values) for name, values in page.items()}
        input_data(**page, feature_types=self.types)
        self.position += 1
        return True

    def reset(self) -> None:
        """Go back to the first page."""
        self.position = 0

    def binned(self, threads: int, reference: xgboost.DMatrix | None = None) -> xgboost.DMatrix:
        """The matrix of these rows, built on `threads` threads, with the bins of `reference` if there is one."""
        options: dict[str, Any] = {"ref": reference, "nthread": threads, "enable_categorical": True}
        if not self.external:
            return xgboost.QuantileDMatrix(self, **options)
        if not self.cupy:
            return xgboost.ExtMemQuantileDMatrix(self, **options)
        # Since 3.1 XGBoost would keep pages in half of the GPU's total memory, however little is free.
        if "cache_host_ratio" in signature(xgboost.ExtMemQuantileDMatrix).parameters:
            options["cache_host_ratio"] = 1.0
        # On most machines it warns that other hardware or another allocator would be faster.
        with xgboost.config_context(verbosity=0):
            return xgboost.ExtMemQuantileDMatrix(self, **options)


def feature_types(schema: Schema) -> list[str]:
    """XGBoost's type for each stored input column of `schema`: "c" for categorical, "q" for quantitative."""
    types = []
    for feature in schema.inputs:
        code = "c" if feature.kind == "categorical" else "q"
        types += [code] * len(feature.stored_names)
    return types


def bins_from_sample(
    blocks: list[BlockHandle], fraction: float, seed: int, types: list[str], threads: int
) -> xgboost.DMatrix:
    """Find the edges of the bins in a sample. Finding them in all rows takes as long as thirty rounds.

    Args:
        blocks: This rank's rows.
        fraction: The fraction of each block that is sampled.
        seed: Decides the sample.
        types: What `feature_types` gives.
        threads: How many threads XGBoost may use.

    Returns:
        A matrix to use as the `reference` of `BlockIterator.binned`.
    """
    samples = [_sample_with_extremes(handle.load(), fraction, seed) for handle in blocks]
    return xgboost.QuantileDMatrix(
        np.concatenate(samples), feature_types=types, nthread=threads, enable_categorical=True
    )


def _sample_with_extremes(block: Block, fraction: float, seed: int) -> Array:
    """Random rows, and each column's minimum and maximum, so that every category and rare flag has a bin."""
    rng = np.random.default_rng([seed, block.index])
    indices = np.sort(rng.choice(block.size, ceil(fraction * block.size), replace=False))
    columns = block.values[:, : block.size]
    extremes = np.column_stack([np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)])
    sample = np.hstack([columns[:, indices], extremes])
    return unencoded_rows(replace(block, size=sample.shape[1], values=sample))


def _load_page(page: list[BlockHandle], mean_weight: float) -> dict[str, Array]:
    """The rows, targets and any weights of the blocks, end to end, under XGBoost's names for them."""
    blocks = [_block_arrays(handle.load(), mean_weight) for handle in page]
    if len(blocks) == 1:  # saves a copy
        return blocks[0]
    return {name: np.concatenate([arrays[name] for arrays in blocks]) for name in blocks[0]}


def _block_arrays(block: Block, mean_weight: float) -> dict[str, Array]:
    arrays = {"data": unencoded_rows(block), "label": np.ascontiguousarray(block.targets(), np.float32)}
    weights = block.fit_weights()
    if weights is not None:
        arrays["weight"] = (weights / mean_weight).astype(np.float32)
    return arrays


def _blocks_per_page(blocks: list[BlockHandle], columns: int) -> int:
    narrow_blocks = PAGE_ROWS // max(block.size for block in blocks)
    return max(1, narrow_blocks * PAGE_COLUMNS // max(columns, PAGE_COLUMNS))
