"""The jobs on a cluster. Each driver posts its state to the scheduler, for `status` and the dashboard."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

from flagfall import events
from flagfall.errors import UserError, suggest, why_it_failed

if TYPE_CHECKING:
    from distributed import Client

# Keys in the scheduler's metadata. Below each is an entry for each job's ID.
JOBS_KEY = "flagfall-jobs"
CANCELLED_KEY = "flagfall-cancelled"

POST_SECONDS = 0.4
LOST_AFTER_SECONDS = 60  # without a post from a running job's driver
LAST_POST_SECONDS = 2  # how long an ending job waits for a post that is under way
MAX_CURVE_POINTS = 400
ENDED = ("finished", "failed", "cancelled", "lost")  # before that, a job is "queued" and then "running"

# A job's status, as `flagfall status --json` prints it. `new_state` gives the keys that it always has.
JobStatus = dict[str, Any]


class _JobCancelled(UserError):
    """`flagfall cancel` stopped the job."""


def new_state(identifier: str, name: str, out: str) -> JobStatus:
    """The state of a queued job with the ID `identifier`, the job name `name` and the run folder `out`."""
    return {
        "id": identifier,
        "job": name,
        "out": out,
        "state": "queued",
        "started": time.time(),
        "stage": "",
        "curve": [],  # (step, value) pairs of the fit's loss or inertia
        "error": "",
    }


def post(client: "Client", state: JobStatus) -> None:
    """Store a job's `state`, with the present time, on the scheduler of `client`."""
    client.set_metadata([JOBS_KEY, state["id"]], state | {"updated": time.time()})


def newest_first(posted: dict[str, JobStatus]) -> list[JobStatus]:
    """The `posted` states, given by job ID, as a list. A running job whose driver has fallen silent is lost."""
    states = [_marked_if_lost(state) for state in posted.values()]
    return sorted(states, key=lambda state: state["started"], reverse=True)


def _marked_if_lost(state: JobStatus) -> JobStatus:
    if state["state"] == "running" and time.time() - state["updated"] > LOST_AFTER_SECONDS:
        advice = "Its driver has gone. Run the same job with the same --out to resume it."
        return state | {"state": "lost", "error": advice}
    return state


def read_jobs(client: "Client", identifier: str | None = None) -> list[JobStatus]:
    """The states of the jobs on the cluster of `client`, newest first, or only that of the job `identifier`.

    Raises:
        UserError: If the cluster has no such job.
    """
    posted = client.get_metadata(JOBS_KEY, {})
    if not identifier:
        return newest_first(posted)
    if identifier not in posted:
        advice = suggest(identifier, posted) if posted else "It has none."
        raise UserError(f"The cluster knows no job {identifier}. {advice}")
    return [_marked_if_lost(posted[identifier])]


def request_cancel(client: "Client", identifier: str) -> None:
    """Ask the job `identifier` on the cluster of `client` to stop. It does so at one of its next events."""
    client.set_metadata([CANCELLED_KEY, identifier], True)


@contextmanager
def posting(client: "Client", state: JobStatus, listener: events.Listener) -> Iterator[events.Listener]:
    """Keep a job's state posted while the context lasts, and post how it ended.

    Args:
        client: A client of the job's cluster.
        state: The job's first state, from `new_state`.
        listener: Gets every event of the job.

    Yields:
        The listener for the job to use. It raises a `UserError` once the job has been cancelled.
    """
    poster = _StatusPoster(client, state, listener)
    poster.start()
    ending: JobStatus = {"state": "finished"}
    try:
        yield poster.listen
    except (_JobCancelled, KeyboardInterrupt):
        ending = {"state": "cancelled"}
        raise
    except BaseException as error:
        ending = {"state": "failed", "error": why_it_failed(error)}
        raise
    finally:
        poster.finish(ending)


class _StatusPoster:
    """Follows a job's events. A thread of its own posts the state, and looks for a request to cancel."""

    def __init__(self, client: "Client", state: JobStatus, listener: events.Listener) -> None:
        self._client = client
        self._state: JobStatus = state | {"state": "running", "curve": []}
        self._listener = listener
        self._progress = events.Progress()
        self._ended = Event()
        self._cancelled = Event()
        self._thread = Thread(target=self._post_until_ended, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def listen(self, event: events.Event) -> None:
        if self._cancelled.is_set():
            raise _JobCancelled(f"Job {self._state['id']} was cancelled. The same job and --out resume it.")
        self._progress(event)
        if isinstance(event, events.Measured):
            self._extend_curve(event)
        self._listener(event)

    def finish(self, ending: JobStatus) -> None:
        self._state.update(ending)
        self._ended.set()
        self._thread.join(LAST_POST_SECONDS)
        if self._client.status == "running":
            self._post()

    def _extend_curve(self, measured: events.Measured) -> None:
        # A fit that restarts, or resumes from a checkpoint, repeats steps.
        curve = [(step, value) for step, value in self._state["curve"] if step < measured.step]
        if len(curve) >= MAX_CURVE_POINTS:
            curve = curve[::2]
        curve.append((float(measured.step), float(measured.value)))
        self._state.update(measure=measured.name, curve=curve)

    def _post_until_ended(self) -> None:
        while not self._ended.is_set():
            self._post()
            with suppress(Exception):
                if self._client.get_metadata([CANCELLED_KEY, self._state["id"]], False):
                    self._cancelled.set()
            self._ended.wait(POST_SECONDS)

    def _post(self) -> None:
        with suppress(Exception):  # the job does not depend on being seen
            if self._progress.stages:
                self._state.update(_stage_fields(self._progress.stages[-1]))
            post(self._client, self._state)


def _stage_fields(stage: events.Stage) -> JobStatus:
    return {
        "stage": stage.name,
        "detail": stage.detail,
        "unit": stage.unit,
        "done": int(stage.done),
        "total": int(stage.total),
        "rate": stage.rate,
        "seconds_left": stage.seconds_left,
    }
