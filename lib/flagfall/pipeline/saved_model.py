"""The `model` folder: all that is needed to apply a fitted model to new rows."""

from pathlib import Path
from typing import Any, Self

import msgspec

from flagfall.errors import UserError, first_line
from flagfall.inputs.config import DataSettings
from flagfall.models.contract import Model
from flagfall.models.kinds import settings_type
from flagfall.schema.features import Schema
from flagfall.store.files import write_json

CARD = "model.json"


class ModelCard(msgspec.Struct):
    """Written after the model's own files, so a folder that has one is whole."""

    fingerprint: str
    settings: dict[str, Any]
    data: DataSettings
    schema: Schema
    dtype: str
    summary: dict[str, Any]
    notes: list[str]
    device: str
    device_note: str = ""  # why "auto" left a GPU idle

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return msgspec.json.decode((folder / CARD).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise _damaged(folder, error) from error

    def write(self, folder: Path) -> None:
        write_json(folder / CARD, self)

    def load_model(self, folder: Path, module: Any = None) -> Model:
        settings = msgspec.convert(
            self.settings | ({} if module is None else {"module": module}),
            settings_type(self.settings["kind"]),
        )
        try:
            return settings.load(folder, self.schema)
        except UserError:
            raise
        except Exception as error:  # each model's library has its own errors for a broken file
            raise _damaged(folder, error) from error


def _damaged(folder: Path, error: Exception) -> UserError:
    return UserError(f"The model in {folder} is missing or damaged: {first_line(error)}. Run the job again.")
