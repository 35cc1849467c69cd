"""What a blend is made of. A part is one recipe, and its members are the models that it gives on some folds."""

from typing import NamedTuple, Protocol

from flagfall.kernels.arrays import Doubles
from flagfall.models.auto.network import Network
from flagfall.models.auto.selection import Keys
from flagfall.models.auto.table import Table
from flagfall.models.trees.ensemble import TreeEnsemble


class Member(NamedTuple):
    """A model that was fitted without one fold."""

    fold: int
    model: TreeEnsemble | Network
    scores: Doubles  # of the fold's rows
    length: int  # the rounds or epochs that were kept
    work: float  # about how many seconds it took, but counted and not timed, so that it is the same in every run


class Part(Protocol):
    """A recipe for members. It is sent to the workers."""

    @property
    def name(self) -> str:
        """For users."""

    @property
    def unit(self) -> str:
        """What `Member.length` counts, in the singular."""

    def fit(self, table: Table, keys: Keys, folds: list[int]) -> list[Member]:
        """Fit a member without each of these `folds` of `table`, whose `keys` are encoded.

        They advance together, and all stop where the loss on all of the folds is least.
        """
