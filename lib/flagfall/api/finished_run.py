"""A finished run, from Python."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import warn

import msgspec

from flagfall.api.inputs import column_name, flattened, index_of, locations, output_path, scratch_folder
from flagfall.engine.options import ClusterOptions, Device
from flagfall.engine.selection import light_engine
from flagfall.events import Listener, ignore
from flagfall.pipeline.applying.evaluation import evaluate_model
from flagfall.pipeline.applying.export import export_rows
from flagfall.pipeline.applying.prediction import predict_table
from flagfall.pipeline.opening.locate import absolute
from flagfall.store.run_folder import DATA, MODEL, REPORT, read_result

if TYPE_CHECKING:
    from flagfall.api.schemas import TableSchema
    from flagfall.pipeline.applying.predictor import Predictor
    from flagfall.pipeline.applying.table_output import Written

Overrides = Mapping[str, Any] | None


class Run:
    """A run folder. `result` is its result.json.

    Inputs are paths, names or frames. `set` takes the keys that say how to read them, like "data.decimal".
    `cluster` takes `scheduler`, `workers` and the other cluster options.
    """

    def __init__(self, path: Path, module: Any = None) -> None:
        self.path, self._module = path, module
        self.result: dict[str, Any] = read_result(path)

    @property
    def report(self) -> Path | None:
        return self.path / REPORT if (self.path / REPORT).exists() else None

    @property
    def schema(self) -> "TableSchema":
        from flagfall.api.schemas import TableSchema
        from flagfall.pipeline.saved_model import ModelCard

        card = ModelCard.read(self.path / MODEL)
        return TableSchema(card.schema, card.data)

    @property
    def model(self) -> Any:
        """The fitted torch module or XGBoost booster, for kinds that have one."""
        return self._predictor_for().model.native()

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
        """A prediction for each input row: written to `out`, or else returned as a pandas frame.

        That frame has the index of the frames given. Notes on the input are in its `attrs`, and are warned of.
        """
        options = ClusterOptions(**cluster)
        predictor = self._predictor_for(set or {}, options.device)
        copied = [column_name(label) for label in columns]

        def write(path: Path) -> "Written":
            with (
                locations(inputs, path) as names,
                light_engine(options, listener) as engine,
            ):
                return predict_table(predictor, names, copied, path, engine, listener)

        if out is not None:
            given = [absolute(str(each)) for each in flattened(inputs) if isinstance(each, str | PathLike)]
            return write(self._checked(out, overwrite, [*given, *predictor.card.data.locations]))
        import pandas as pd

        with scratch_folder() as folder:
            written = write(Path(folder, "predictions.parquet"))
            predictions = pd.read_parquet(written.path)
        if (index := index_of(inputs)) is not None:
            predictions.index = index
        predictions.attrs["notes"] = written.notes
        for note in written.notes:
            warn(note, stacklevel=2)
        return predictions

    def evaluate(
        self, *inputs: Any, set: Overrides = None, listener: Listener = ignore, **cluster: Any
    ) -> dict[str, Any]:
        """`metrics` on new rows, those of the `baseline`, and the `rows` read and dropped."""
        options = ClusterOptions(**cluster)
        predictor = self._predictor_for(set or {}, options.device)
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
    ) -> "Written":
        """Write the run's own kept rows with their source file, row number and prediction."""
        from flagfall.dataset.stored import Dataset

        options = ClusterOptions(**cluster)
        predictor = self._predictor_for(device=options.device)
        path = self._checked(out, overwrite, predictor.card.data.locations)
        with light_engine(options, listener) as engine:
            return export_rows(predictor, Dataset(self.path / DATA), columns, path, engine, listener)

    def to_dask(self) -> Any:
        """The kept rows as a Dask frame: source file and row, stored columns in their own units, prediction."""
        from flagfall.api.frames import run_frame
        from flagfall.dataset.stored import Dataset

        return run_frame(Dataset(self.path / DATA), self._predictor_for())

    def _checked(self, out: str | Path, overwrite: bool, inputs: list[str]) -> Path:
        from flagfall.pipeline.applying.table_output import check_output

        check_output(path := output_path(out), overwrite, inputs)
        return path

    def _predictor_for(self, reading: Overrides = None, device: Device = "cpu") -> "Predictor":
        """`reading` is given for new input, which has its own labels and may spell its values another way."""
        from flagfall.pipeline.applying.predictor import Predictor
        from flagfall.pipeline.config.validation import with_reading
        from flagfall.pipeline.saved_model import ModelCard

        card = ModelCard.read(self.path / MODEL)
        if reading is not None:
            card = msgspec.structs.replace(card, data=with_reading(card.data, reading))
        return Predictor(card, card.load_model(self.path / MODEL, self._module), device)

    def __repr__(self) -> str:
        return f"<Run {self.result['job']!r}: {self.result['rows']['kept']:,} rows, in {self.path}>"

    def _repr_html_(self) -> str:
        from flagfall.report.html import render
        from flagfall.report.result_tables import headline, result_tables

        return render(
            "notebook.html",
            headline=headline(self.result),
            contents=result_tables(self.result),
            notes=self.result["notes"],
        )


def open_run(path: str | Path, module: Any = None) -> Run:
    """Open a run folder. No code in it is ever executed, so a run of your own torch module needs `module`."""
    return Run(output_path(path), module)
