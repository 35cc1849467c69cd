"""When the ranks pause together to report progress and to write a checkpoint."""

import time

from flagfall.engine.gang.rank import Rank
from flagfall.models.network.rendezvous import from_rank_0

REPORT_SECONDS = 0.25


class Heartbeat:
    """The ranks' clocks differ, so at each beat rank 0 names the step of the next one."""

    def __init__(self, rank: Rank, step: int, checkpoint_seconds: float) -> None:
        self.next_step = step + 1
        self._period = min(REPORT_SECONDS, checkpoint_seconds)
        self._rank = rank
        self._interval = 1
        self._last = time.perf_counter()

    def beat(self) -> None:
        now = time.perf_counter()
        steps_in_period = self._interval * self._period / (now - self._last)
        # A few quick steps are a poor guide to many.
        interval = from_rank_0(self._rank, min(steps_in_period, 4 * self._interval))
        self._interval = max(1, int(interval))
        self.next_step += self._interval
        self._last = now
