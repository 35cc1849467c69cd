"""The `model` folder: all that is needed to apply a fitted model to new rows."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from flagfall.errors import UserError, first_line
from flagfall.inputs.config import DataSettings
from flagfall.models.contract import Model
from flagfall.models.encoders.fitting import load_encoded
from flagfall.models.kinds import settings_type
from flagfall.schema.features import Schema
from flagfall.store.files import make_folder, remove, write_json
from flagfall.tasks.selection import task_for
from flagfall.tasks.task import Task

CARD = "model.json"


class ModelCard(msgspec.Struct):
    """`model.json`: how a model was fitted, and how its input is read and encoded."""

    fingerprint: str  # of all that the fit depended on
    settings: dict[str, Any]  # the job's `[model]` table
    data: DataSettings
    schema: Schema
    dtype: str  # of the stored rows. New rows are rounded to it too.
    summary: dict[str, Any]  # the kind's own figures
    notes: list[str]
    device: str
    device_note: str = ""  # why "auto" left a GPU idle

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the card in the model `folder`, or raise a `UserError`."""
        try:
            return msgspec.json.decode((folder / CARD).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise _damaged(folder, error) from error

    def load_model(self, folder: Path, module: Any = None) -> Model:
        """Load the model in `folder`. One that was the user's own torch module needs that `module` again."""
        table = dict(self.settings)
        if module is not None:
            table["module"] = module
        settings = msgspec.convert(table, settings_type(table["kind"]))
        try:
            return load_encoded(settings, folder, self.schema)
        except UserError:
            raise
        except Exception as error:  # each model's library has its own errors for a broken file
            raise _damaged(folder, error) from error


class SavedModel(NamedTuple):
    """A fitted model with its card."""

    card: ModelCard
    model: Model

    def write(self, folder: Path) -> None:
        """Replace the model `folder`. The card is written last, so a folder that has one is whole."""
        remove(folder)
        make_folder(folder)
        self.model.save(folder)
        write_json(folder / CARD, self.card)

    def task(self) -> Task[Any]:
        """What the model is for."""
        return task_for(self.model, self.card.schema)


def _damaged(folder: Path, error: Exception) -> UserError:
    return UserError(f"The model in {folder} is missing or damaged: {first_line(error)}. Run the job again.")
