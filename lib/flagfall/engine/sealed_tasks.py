"""Tasks that pass through a scheduler without Flagfall."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import cloudpickle

Result = TypeVar("Result")


def sealed(task: Callable[[], Result]) -> Callable[[], Result]:
    """`task` as a function that the scheduler, which unpickles every task, can load with no import.

    Only the worker that calls the function unpickles `task`.
    """
    pickled = cloudpickle.dumps(task)

    # A nested function is pickled as code and not by name. Annotations would be pickled with it.
    def run():  # type: ignore[no-untyped-def]
        return pickle.loads(pickled)()

    return run
