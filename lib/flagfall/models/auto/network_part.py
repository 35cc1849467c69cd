"""A tabular network as a part of the blend. Only fitting it needs torch."""

from dataclasses import dataclass
from typing import ClassVar

from flagfall.models.auto.network import Network
from flagfall.models.auto.network_inputs import NetworkInputs
from flagfall.models.auto.network_recipe import Recipe
from flagfall.models.auto.parts import Member
from flagfall.models.auto.selection import Keys
from flagfall.models.auto.table import Table

MAX_INPUT_VALUES = 1 << 26  # ramps give way to keep the rows times the inputs near this
SECONDS_PER_STEP = 1.5e-3
SECONDS_PER_WEIGHT = 3e-11  # for each row of a step


@dataclass(frozen=True)
class NetworkPart:
    """Networks of one `recipe`."""

    unit: ClassVar[str] = "epoch"

    name: str
    recipe: Recipe

    def fit(self, table: Table, keys: Keys, folds: list[int]) -> list[Member]:
        """See `Part.fit`."""
        from flagfall.models.auto.network_training import train_networks

        columns = [table.columns(keys.all, fold) for fold in folds]
        ramps = min(self.recipe.ramps, MAX_INPUT_VALUES // columns[0].size)
        inputs = NetworkInputs.of(columns[0], table.numbers.levels, ramps)
        trained = train_networks(self.recipe, table, folds, inputs, columns)

        members = []
        for fold, fold_columns, layers in zip(folds, columns, trained.layers, strict=True):
            network = Network(inputs, layers)
            _, held_out = table.split(fold)
            weights = sum(layer.weights.size for layer in layers)
            work = trained.steps * (SECONDS_PER_STEP + trained.batch_size * weights * SECONDS_PER_WEIGHT)
            members.append(
                Member(fold, network, network.sums(fold_columns[:, held_out]), trained.epochs, work)
            )
        return members
