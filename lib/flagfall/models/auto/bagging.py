"""Fit a table that fits in memory: try each part on one fold, bag those that pay, and blend them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from flagfall.dataset import splits
from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import sample_rows
from flagfall.engine.passes import Engine, usable_cores
from flagfall.errors import counted
from flagfall.events import Advanced, PassStarted
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.auto.blend import blend_weights, blended
from flagfall.models.auto.columns import Columns
from flagfall.models.auto.effort import Effort
from flagfall.models.auto.model import BlendedModel
from flagfall.models.auto.network import Network
from flagfall.models.auto.parts import Member, Part
from flagfall.models.auto.selection import Keys, choose_keys
from flagfall.models.auto.summary import PartSummary, blend_choice, summary_of
from flagfall.models.auto.table import Table
from flagfall.models.contract import Fitted, HeldOut
from flagfall.models.trees.ensemble import TreeEnsemble

SMALL_ROWS = (
    2500  # one fold of fewer is too noisy to choose by, so every part is fitted on all folds together
)
FEW_MEMBERS = 0.6  # of the effort's, for a part that gains less than `LARGE_GAIN` times what it must
LARGE_GAIN = 15
# A held-out row is predicted by one member of each part. A new row gets the mean of several, which errs less.
BAGGED_ERROR_RATIO = 0.96
SECONDS_PER_TASK = 2  # long enough that no two share a task


@dataclass(eq=False)
class _Bag:
    """A part, and its members so far."""

    part: Part
    members: dict[int, Member] = field(default_factory=dict)  # by fold

    @property
    def work(self) -> float:
        return self.members[0].work

    def scores(self, folds: Sequence[int]) -> Doubles:
        return np.hstack([self.members[fold].scores for fold in folds])


class _Task(NamedTuple):
    bag: _Bag
    folds: list[int]


def fit_bags(problem: Problem, effort: Effort) -> Fitted:
    """Fit all training rows of `problem` with this `effort`."""
    engine = problem.matrix.engine
    block = sample_rows(problem.matrix, problem.matrix.size, problem.seed)
    table = Table.of(problem, block, effort.folds)
    keys = choose_keys(problem, table, threads=min(engine.threads, usable_cores()))
    has_torch = bool(effort.networks) and _workers_have_torch(engine)
    parts: list[Part] = [*(effort.networks if has_torch else effort.substitutes), *effort.trees]
    bags = [_Bag(part) for part in parts]
    run = partial(_run, problem, table, keys)

    if table.size <= SMALL_ROWS:
        kept = bags
        run([_Task(bag, list(range(table.fold_count))) for bag in bags], "every part")
    else:
        run(_trial(table, bags, effort), "a trial of each part")
        shares = _members_worth_fitting(table, bags, effort.min_gain)
        kept = list(shares)
        run(_further_members(shares, min(effort.members, table.fold_count)), "the parts that pay")

    weights = _weigh(table, kept, _shared_folds(kept)).weights
    model = _blended_model(table, keys, kept, weights)
    calibration_folds = [0] if splits.is_ordered(problem.data) else _shared_folds(kept)
    rows, scores = _blend_on(table, kept, weights, calibration_folds)
    held_out = HeldOut(block.take(rows), table.objective.predictions(scores), BAGGED_ERROR_RATIO)

    summaries, error = _summarise(table, bags, kept, weights)
    choice = blend_choice(summaries, lacks_torch=bool(effort.networks) and not has_torch)
    summary = summary_of(problem.schema, table.objective, keys, summaries, error, choice, rows=table.size)
    return Fitted(model, summary, [_folds_note(problem, table)], held_out)


def _workers_have_torch(engine: Engine) -> bool:
    return _has_torch() if engine.is_ours else all(engine.on_each_worker(_has_torch).values())


def _has_torch() -> bool:
    return find_spec("torch") is not None


def _run(problem: Problem, table: Table, keys: Keys, tasks: list[_Task], detail: str) -> None:
    """Fit the `tasks` side by side, and put their members in their bags."""
    if not tasks:
        return
    listener = problem.matrix.listener
    listener(PassStarted("fit", len(tasks), detail, unit="models"))
    results = problem.matrix.engine.gather(
        "fit",
        partial(_fit_members, table, keys),
        [(task.bag.part, task.folds) for task in tasks],
        seconds=SECONDS_PER_TASK * len(tasks),
        advanced=lambda done: listener(Advanced(len(done))),
    )
    for task, members in zip(tasks, results, strict=True):
        task.bag.members |= {member.fold: member for member in members}


def _fit_members(table: Table, keys: Keys, task: tuple[Part, list[int]]) -> list[Member]:
    part, folds = task
    return part.fit(table, keys, folds)


def _trial(table: Table, bags: list[_Bag], effort: Effort) -> list[_Task]:
    """The first fold of each part. The first trees are nearly always kept, so their other folds fill idle workers."""
    tasks = [_Task(bag, [0]) for bag in bags]
    trees_are_cheap = table.objective.outputs == 1
    if trees_are_cheap or len(bags) == 1:
        first_trees = next(bag for bag in bags if bag.part is effort.trees[0])
        members = effort.members if trees_are_cheap else round(FEW_MEMBERS * effort.members)
        tasks += [_Task(first_trees, [fold]) for fold in range(1, min(members, table.fold_count))]
    return tasks


def _members_worth_fitting(table: Table, bags: list[_Bag], min_gain: float) -> dict[_Bag, float]:
    """The bags to keep, each with the share of the effort's members that it should be filled up to.

    A part is judged by how much the blend loses without it. The costliest comes first, and must gain the most.
    """
    least_work = min(bag.work for bag in bags)
    shares = dict.fromkeys(bags, 1.0)
    loss = _weigh(table, bags, [0]).loss
    for bag in sorted(bags, key=lambda bag: -bag.work):
        others = [other for other in shares if other is not bag]
        if len(bag.members) > 1:  # its work is done already
            shares[bag] = 0
            continue
        if not others:
            continue
        loss_without = _weigh(table, others, [0]).loss
        needed_gain = loss * min_gain * (bag.work / least_work) ** 0.5
        if loss_without - loss <= needed_gain:
            del shares[bag]
            loss = loss_without
        elif loss_without - loss < LARGE_GAIN * needed_gain:
            shares[bag] = FEW_MEMBERS
    return shares


def _further_members(shares: dict[_Bag, float], members: int) -> list[_Task]:
    """The longest tasks come first, so that the workers finish together."""
    tasks = []
    for bag, share in shares.items():
        tasks += [_Task(bag, [fold]) for fold in range(len(bag.members), round(share * members))]
    return sorted(tasks, key=lambda task: -task.bag.work)


class _Weighed(NamedTuple):
    weights: Doubles
    loss: float


def _weigh(table: Table, bags: list[_Bag], folds: list[int]) -> _Weighed:
    truth = table.truth.take(_rows_of(table, folds))
    scores = [bag.scores(folds) for bag in bags]
    weights = blend_weights(table.objective, scores, truth)
    return _Weighed(weights, table.objective.loss(blended(scores, weights), truth))


def _shared_folds(bags: list[_Bag]) -> list[int]:
    return list(range(min(len(bag.members) for bag in bags)))


def _rows_of(table: Table, folds: list[int]) -> Array:
    return np.concatenate([table.split(fold)[1] for fold in folds])


def _blend_on(table: Table, bags: list[_Bag], weights: Doubles, folds: list[int]) -> tuple[Array, Doubles]:
    """The rows of `folds`, and their scores from the members that did not see them."""
    return _rows_of(table, folds), blended([bag.scores(folds) for bag in bags], weights)


def _blended_model(table: Table, keys: Keys, bags: list[_Bag], weights: Doubles) -> BlendedModel:
    """A part is the mean of its members."""
    ensembles: list[TreeEnsemble] = []
    ensemble_weights = []
    networks: list[Network] = []
    for bag, weight in zip(bags, weights.tolist(), strict=True):
        if not weight:
            continue
        for member in bag.members.values():
            if isinstance(member.model, Network):
                networks.append(member.model.scaled(weight / len(bag.members)))
            else:
                ensembles.append(member.model)
                ensemble_weights.append(weight / len(bag.members))
    trees = TreeEnsemble.joined(ensembles, ensemble_weights) if ensembles else None
    columns = Columns(table.numbers, keys.all, [table.level_table(key) for key in keys.all])
    return BlendedModel(table.objective, columns, trees, networks)


def _summarise(
    table: Table, bags: list[_Bag], kept: list[_Bag], weights: Doubles
) -> tuple[list[PartSummary], float]:
    """Each part, and the blend's error. All errors are on the folds that every part was tried on."""
    folds = _shared_folds(bags)
    rows, scores = _blend_on(table, kept, weights, folds)
    truth = table.truth.take(rows)
    weight_of = {bag.part.name: weight for bag, weight in zip(kept, weights.tolist(), strict=True)}
    summaries = []
    for bag in bags:
        length = round(np.mean([member.length for member in bag.members.values()]))
        summaries.append(
            PartSummary(
                name=bag.part.name,
                weight=weight_of.get(bag.part.name, 0),
                held_out_error=table.objective.error(bag.scores(folds), truth),
                detail=f"{counted(len(bag.members), 'model')} of {counted(length, bag.part.unit)}",
            )
        )
    return sorted(summaries, key=lambda part: -part.weight), table.objective.error(scores, truth)


def _folds_note(problem: Problem, table: Table) -> str:
    if splits.is_ordered(problem.data):
        folds = f"consecutive periods by {problem.data.split_by or 'their order in the input'}"
    else:
        folds = "random folds" if table.are_random else f"folds of whole groups by {problem.data.group_by}"
    return (
        f"The training rows were cut into {table.fold_count} {folds}. Each model in the blend was fitted without "
        "one of them, which decided when it stopped and how much it counts."
    )
