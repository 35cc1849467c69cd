"""A finished run, from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from warnings import warn

import msgspec

from flagfall.api.column_names import column_name
from flagfall.api.inputs import flatten, index_of, is_location, locations, scratch_folder
from flagfall.api.outputs import output_path
from flagfall.api.schemas import TableSchema
from flagfall.dataset.stored import Dataset
from flagfall.engine.options import ClusterOptions, Device
from flagfall.engine.selection import light_engine
from flagfall.events import Listener, ignore
from flagfall.models.kinds import settings_type
from flagfall.pipeline.applying.evaluation import evaluate_model
from flagfall.pipeline.applying.export import export_rows
from flagfall.pipeline.applying.prediction import predict_table
from flagfall.pipeline.applying.predictor import Predictor
from flagfall.pipeline.applying.table_output import Written, check_output
from flagfall.pipeline.config.validation import with_reading
from flagfall.pipeline.opening.locate import absolute
from flagfall.pipeline.saved_model import ModelCard
from flagfall.report.html import notebook_html
from flagfall.report.views.selection import view_for
from flagfall.store.run_folder import DATA, MODEL, REPORT, read_result
from flagfall.tasks.result import Result

Overrides = Mapping[str, Any] | None


class Run:
    """A run folder, as `run`, `fit`, `tune` and `open_run` return it. A notebook shows its summary.

    Attributes:
        path: The folder.
        result: Its `result.json`, as plain data. `docs/runs.md` lists the keys.
    """

    def __init__(self, path: Path, module: Any = None) -> None:
        self.path = path
        self.result: dict[str, Any] = read_result(path)
        self._module = module

    @property
    def report(self) -> Path | None:
        """The path of the HTML report, or None if the run was made without one."""
        path = self.path / REPORT
        return path if path.exists() else None

    @property
    def schema(self) -> TableSchema:
        """The columns that the model was fitted to, with their kinds and statistics."""
        card = ModelCard.read(self.path / MODEL)
        return TableSchema(card.schema, card.data)

    @property
    def model(self) -> Any:
        """The fitted torch module or XGBoost booster, for kinds that have one."""
        return self._predictor().model.native()

    def predict(
        self,
        *inputs: Any,
        out: str | Path | None = None,
        columns: Sequence[Any] = (),
        set: Overrides = None,
        overwrite: bool = False,
        listener: Listener = ignore,
        **cluster: Any,
    ) -> Any:
        """Apply the model to each row of new input.

        Args:
            *inputs: Paths, globs, URLs, catalogue names, or pandas or Dask frames.
            out: A .csv, .parquet or .zarr file to write, or a path with no suffix for a folder of Parquet parts.
                The result can then be larger than memory.
            columns: Columns of the input to copy beside the predictions.
            set: How to read the input, where it differs from training's: `{"data.decimal": ","}`.
            overwrite: Whether `out` may replace a file, or a folder of parts.
            listener: Called with each progress event.
            **cluster: `device`, `workers` and the other cluster options of `flagfall.run`.

        Returns:
            Without `out`, a pandas frame with a row for each input row, and the index of the frames given.
            Notes on the input are in its `attrs["notes"]`, and are warned of. With `out`, what was written:
            its `path`, `rows` and `notes`.

        Example:
            >>> run = flagfall.fit(homes, target="price")
            >>> run.predict(homes).prediction
            >>> run.predict("listings/*.csv", out="prices.parquet", columns=["id"])
        """
        options = ClusterOptions(**cluster)
        predictor = self._predictor(set or {}, options.device)
        copied = [column_name(label) for label in columns]

        def write(path: Path) -> Written:
            with locations(inputs, path) as names, light_engine(options, listener) as engine:
                return predict_table(predictor, names, copied, path, engine, listener)

        if out is not None:
            path = output_path(out)
            given = [absolute(str(item)) for item in flatten(inputs) if is_location(item)]
            check_output(path, overwrite, [*given, *predictor.card.data.locations])
            return write(path)

        with scratch_folder() as folder:
            written = write(Path(folder, "predictions.parquet"))
            predictions = _read_predictions(written, index_of(inputs))
        for note in written.notes:
            warn(note, stacklevel=2)
        return predictions

    def evaluate(
        self, *inputs: Any, set: Overrides = None, listener: Listener = ignore, **cluster: Any
    ) -> dict[str, Any]:
        """Measure the model on the rows of new input that pass the job's keep rules.

        Args:
            *inputs: Paths, globs, URLs, catalogue names, or pandas or Dask frames. They need the target,
                if the model has one.
            set: How to read the input, where it differs from training's: `{"data.decimal": ","}`.
            listener: Called with each progress event.
            **cluster: `device`, `workers` and the other cluster options of `flagfall.run`.

        Returns:
            A dictionary of the model's `metrics` and their 95% `intervals`, the metrics of the `baseline`, the
            `rows` read, kept and dropped, the `input`'s name, and `notes`. `docs/scores.md` lists the rest.

        Example:
            >>> flagfall.open_run("runs/homes").evaluate("sold_in_may.csv")["metrics"]["rmse"]
        """
        options = ClusterOptions(**cluster)
        predictor = self._predictor(set or {}, options.device)
        with locations(inputs) as names, light_engine(options, listener) as engine:
            return msgspec.to_builtins(evaluate_model(predictor, names, engine, listener))

    def export(
        self,
        out: str | Path,
        columns: Sequence[str] = (),
        *,
        overwrite: bool = False,
        listener: Listener = ignore,
        **cluster: Any,
    ) -> Written:
        """Write the run's own kept rows with their source file, row number and prediction.

        A run on a frame has no source files, so use `to_dask` for that.

        Args:
            out: A .csv, .parquet or .zarr file, or a path with no suffix for a folder of Parquet parts.
            columns: Columns of the source files to add.
            overwrite: Whether `out` may replace a file, or a folder of parts.
            listener: Called with each progress event.
            **cluster: `device`, `workers` and the other cluster options of `flagfall.run`.

        Returns:
            What was written: its `path`, `rows` and `notes`.

        Example:
            >>> flagfall.run("taxi").export("trips.parquet", columns=["tip_amount"])
        """
        options = ClusterOptions(**cluster)
        predictor = self._predictor(device=options.device)
        path = output_path(out)
        check_output(path, overwrite, predictor.card.data.locations)
        with light_engine(options, listener) as engine:
            return export_rows(predictor, Dataset(self.path / DATA), columns, path, engine, listener)

    def to_dask(self) -> Any:
        """Read the run's own kept rows from its folder.

        Returns:
            A lazy Dask frame of each row's source file and row number, its stored columns in their own
            units, and its prediction.

        Example:
            >>> flagfall.run("taxi").to_dask().groupby("prediction").fare_amount.mean().compute()
        """
        from flagfall.api.frames import run_frame  # it loads pandas and dask.dataframe

        return run_frame(Dataset(self.path / DATA), self._predictor())

    def _predictor(self, reading: Overrides = None, device: Device = "cpu") -> Predictor:
        """`reading` is given for new input, which has its own labels and may spell its values another way."""
        card = ModelCard.read(self.path / MODEL)
        if reading is not None:
            card = msgspec.structs.replace(card, data=with_reading(card.data, reading))
        model = card.load_model(self.path / MODEL, self._module)
        return Predictor(card, model, device, settings_type(card.settings["kind"]).by_codes)

    def __repr__(self) -> str:
        result = Result.parse(self.result, self.path)
        return f"<Run {result.job!r}: {result.rows.kept:,} rows, in {self.path}>"

    def _repr_html_(self) -> str:
        result = Result.parse(self.result, self.path)
        view = view_for(result)
        return notebook_html(view.first_line(), view.tables(), result.notes, view.score_lines())


def open_run(path: str | Path, module: Any = None) -> Run:
    """Open a finished run. No code in its folder is ever executed.

    Args:
        path: The run folder, which may be in an object store.
        module: The torch module that was given as the model, if the run was of your own. The saved weights
            are loaded into a copy of it.

    Returns:
        The run.

    Raises:
        UserError: If the folder holds no finished run, or one of a newer format.

    Example:
        >>> flagfall.open_run("runs/homes").result["metrics"]["test"]
    """
    return Run(output_path(path), module)


def _read_predictions(written: Written, index: Any) -> Any:
    import pandas as pd

    predictions = pd.read_parquet(written.path)
    if index is not None:
        predictions.index = index
    predictions.attrs["notes"] = written.notes
    return predictions
