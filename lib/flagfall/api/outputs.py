"""What Python callers give as `out`."""

from collections.abc import Iterable
from pathlib import Path

from flagfall.errors import UserError, writing_to
from flagfall.store.files import as_path, write_whole
from flagfall.store.outputs import check_file_output


def output_path(out: str | Path) -> Path:
    """`out` as an absolute path, or as a path in an object store if it is a URL."""
    if "://" in str(out):
        return as_path(out)
    return Path(out).expanduser().absolute()


def page_path(out: str | Path, overwrite: bool, inputs: Iterable[str]) -> Path:
    """The path of the HTML page `out`. Refuses one among the `inputs`, or one that exists without `overwrite`."""
    path = Path(out).expanduser().absolute()
    check_file_output(path, inputs)
    if path.exists() and not (overwrite and path.is_file()):
        raise UserError(f"{path} already exists. Add --overwrite to replace a file, or choose another --out.")
    return path


def write_page(path: Path, html: str) -> None:
    """Write `html` to `path`, making its folder if need be."""
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, html.encode())
