"""Turn blocks of rows into XGBoost's binned matrices."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
import xgboost

from flagfall.dataset.matrix import BlockHandle
from flagfall.models.boosting.storage import Storage
from flagfall.schema.features import Schema

PAGE_ROWS = 1 << 20  # of external memory, whose cost is by the page


class Blocks(xgboost.DataIter):
    """Hands XGBoost one block at a time. Categories stay codes, which it splits on directly.

    With `cupy`, rows and labels go to CuPy's current card. `cache` is a path for external memory's files.
    """

    def __init__(
        self, blocks: list[BlockHandle], types: list[str], cupy: Any, storage: Storage, cache: str = ""
    ) -> None:
        step = _blocks_per_page(blocks, len(types)) if storage.external else 1
        self.pages = [blocks[start : start + step] for start in range(0, len(blocks), step)]
        self.types = types
        self.cupy = cupy
        self.external = storage.external
        self.position = 0
        super().__init__(
            cache_prefix=cache if storage.external else None,
            on_host=storage.on_host,
            min_cache_page_bytes=storage.page_bytes,
        )

    def next(self, input_data: Callable[..., None]) -> bool:
        if self.position == len(self.pages):
            return False
        parts = [
            (block.unencoded(), block.targets())
            for block in (handle.load() for handle in self.pages[self.position])
        ]
        rows, targets = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        labels = np.ascontiguousarray(targets, np.float32)
        if self.cupy:
            rows = self.cupy.asarray(rows)
            labels = self.cupy.asarray(labels)
        input_data(data=rows, label=labels, feature_types=self.types)
        self.position += 1
        return True

    def reset(self) -> None:
        self.position = 0

    def binned(self, threads: int, reference: xgboost.DMatrix | None = None) -> xgboost.DMatrix:
        """The matrix of these rows, with the bins of `reference` if there is one."""
        options: dict[str, Any] = {"ref": reference, "nthread": threads, "enable_categorical": True}
        if not self.external:
            return xgboost.QuantileDMatrix(self, **options)
        if not self.cupy:
            return xgboost.ExtMemQuantileDMatrix(self, **options)
        # Since 3.1 XGBoost would keep pages in half of the card's total memory, however little is free.
        if "cache_host_ratio" in signature(xgboost.ExtMemQuantileDMatrix).parameters:
            options["cache_host_ratio"] = 1.0
        # On most machines it warns that other hardware or another allocator would be faster.
        with xgboost.config_context(verbosity=0):
            return xgboost.ExtMemQuantileDMatrix(self, **options)


def feature_types(schema: Schema) -> list[str]:
    return [
        "c" if feature.kind == "categorical" else "q"
        for feature in schema.inputs
        for _ in feature.stored_names
    ]


def _blocks_per_page(blocks: list[BlockHandle], columns: int) -> int:
    return max(1, PAGE_ROWS // max(block.size for block in blocks) * 8 // max(columns, 8))
