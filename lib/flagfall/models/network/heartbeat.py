"""When the ranks pause together to report progress and to write a checkpoint."""

import time

from flagfall.engine.gang.rank import Rank
from flagfall.models.network.rendezvous import from_rank_0

REPORT_SECONDS = 0.25
MAX_GROWTH = 4  # of the interval from one beat to the next: a few quick steps are a poor guide to many


class Heartbeat:
    """Picks the steps after `step` at which `rank` pauses, often enough for `checkpoint_seconds`.

    The ranks' clocks differ, so at each beat rank 0 names the step of the next one.

    Attributes:
        next_step: The step after which every rank must call `beat`.
    """

    def __init__(self, rank: Rank, step: int, checkpoint_seconds: float) -> None:
        self.next_step = step + 1
        self._rank = rank
        self._period_seconds = min(REPORT_SECONDS, checkpoint_seconds)
        self._interval_steps = 1
        self._last_beat = time.perf_counter()

    def beat(self) -> None:
        """Move `next_step` on by as many steps as should fit into one period."""
        now = time.perf_counter()
        steps_in_period = self._interval_steps * self._period_seconds / (now - self._last_beat)
        proposed = min(steps_in_period, MAX_GROWTH * self._interval_steps)
        agreed = from_rank_0(self._rank, proposed)
        self._interval_steps = max(1, int(agreed))
        self.next_step += self._interval_steps
        self._last_beat = now
