"""Where ingest's tasks write their chunks, and how those reach `data.zarr`.

A chunk's number depends on how many rows come before it. If the files say so, as Parquet does, a task writes each
chunk under its final number. Otherwise each partition numbers its own, and a second pass gives them their places.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from math import ceil
from pathlib import Path
from typing import Self

from flagfall.dataset.stored import BlockArrays
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.store.files import is_local, link_all, make_folder, move, remove, write_whole

OWNS = "owns"  # in the work folder: the path of the `data.zarr` that this work has begun to fill
# The rough time to give one chunk its place.
LINK_SECONDS = 5e-5
REMOTE_COPY_SECONDS = 0.03


@dataclass(frozen=True)
class Destination:
    """The chunks of one ingest. Make it with `prepare`.

    Attributes:
        final: The arrays in `data.zarr`.
        work: The folder for unfinished work, which a killed run finds again.
        folder: Where all chunks are written under their final numbers, or None if each partition has its own.
        first_chunks: With a `folder`, the number of each partition's first chunk.
    """

    final: BlockArrays
    work: Path
    folder: Path | None = None
    first_chunks: tuple[int, ...] = ()

    @classmethod
    def prepare(cls, final: BlockArrays, work: Path, partition_rows: list[int | None]) -> Self:
        """Make the folders for the arrays `final`, in `work`. `partition_rows` holds None for an unknown count."""
        make_folder(work)
        earlier_rows = [rows for rows in partition_rows[:-1] if rows is not None]
        if len(earlier_rows) < len(partition_rows) - 1:
            return cls(final, work)
        capacity = final.features.block_shape[-1]
        first_chunks = tuple(accumulate((ceil(rows / capacity) for rows in earlier_rows), initial=0))
        path = final.features.path.parent
        if is_local(work):
            folder = work / "arrays"
        elif _take_ownership(path, work):
            folder = path  # an object store cannot rename
        else:
            return cls(final, work)
        _declare(_moved(final, folder), blocks=0)
        return cls(final, work, folder, first_chunks)

    def for_partition(self, partition: int) -> tuple[BlockArrays, int]:
        """The arrays that the task of this `partition` writes to, and the number of its first chunk in them."""
        if self.folder:
            return _moved(self.final, self.folder), self.first_chunks[partition]
        return _moved(self.final, self.work / str(partition)), 0

    def make_folders(self, partition: int) -> None:
        """Make those of this `partition`, but not `work` itself: a task may wake up after its run has ended."""
        if is_local(self.work) and not self.folder:
            arrays, _ = self.for_partition(partition)
            for folder in [arrays.features.path.parent, *(array.path for array in arrays)]:
                folder.mkdir(exist_ok=True)

    def finish(self, partition_blocks: list[int], engine: Engine) -> None:
        """Put the chunks in `data.zarr`, given how many each partition has. It may take a pass on `engine`."""
        path = self.final.features.path.parent
        *first_chunks, blocks = accumulate(partition_blocks, initial=0)
        if self.folder:
            assert tuple(first_chunks) == self.first_chunks, "a file gave more or fewer rows than it declared"
        if self.folder != path:
            remove(path)
            if self.folder:
                move(self.folder, path)
        _declare(self.final, blocks)
        if not self.folder:
            places = list(enumerate(map(range, first_chunks, accumulate(partition_blocks))))
            seconds = 2 * blocks * (LINK_SECONDS if is_local(path) else REMOTE_COPY_SECONDS)
            engine.gather("ingest", partial(_link_partition, self), places, seconds)


def _take_ownership(path: Path, work: Path) -> bool:
    """Whether `path` holds no chunks but those of `work`. Others may still be arriving, from a slow task."""
    with suppress(FileNotFoundError):
        if (work / OWNS).read_text("utf-8") == str(path):
            return True
    if path.exists():
        return False
    write_whole(work / OWNS, str(path).encode())
    return True


def _moved(arrays: BlockArrays, folder: Path) -> BlockArrays:
    return BlockArrays(*(replace(array, path=folder / array.path.name) for array in arrays))


def _declare(arrays: BlockArrays, blocks: int) -> None:
    arrays.features.declare(blocks, ["block", "feature", "slot"], "NaN")
    arrays.kept.declare(blocks, ["block", "source_byte"])


def _link_partition(destination: Destination, place: tuple[int, range]) -> None:
    partition, chunks = place
    own_arrays, _ = destination.for_partition(partition)
    links = [
        (own.chunk_path(block), final.chunk_path(chunk))
        for own, final in zip(own_arrays, destination.final, strict=True)
        for block, chunk in enumerate(chunks)
    ]
    try:
        link_all(links)
    except FileNotFoundError as error:
        was_done_earlier = all(array.holds(chunk) for array in destination.final for chunk in chunks)
        if not was_done_earlier:
            raise UserError(
                f"A chunk under {destination.work} is missing. Run the job again to rebuild it."
            ) from error
    remove(own_arrays.features.path.parent)
