"""The jobs on a cluster. Each driver posts its state to the scheduler, for `status` and the dashboard."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

from distributed import Client

from flagfall import events
from flagfall.errors import UserError, suggest, why_it_failed

JOBS, CANCELLED = "flagfall-jobs", "flagfall-cancelled"
POST_SECONDS, SILENT_SECONDS = 0.4, 60
CURVE_POINTS = 400
ENDED = ("finished", "failed", "cancelled", "lost")
State = dict[str, Any]


class Cancelled(UserError):
    """`flagfall cancel` stopped the job."""


def new_state(identifier: str, name: str, out: str) -> State:
    return {
        "id": identifier,
        "job": name,
        "out": out,
        "state": "queued",
        "started": time.time(),
        "stage": "",
        "curve": [],
        "error": "",
    }


def post(client: Client, state: State) -> None:
    client.set_metadata([JOBS, state["id"]], state | {"updated": time.time()})


def listed(posted: dict[str, State]) -> list[State]:
    """Newest first. A running job whose driver has fallen silent is lost."""
    silent = time.time() - SILENT_SECONDS
    lost = {
        "state": "lost",
        "error": "Its driver has gone. Run the same job with the same --out to resume it.",
    }
    states = [
        state | lost if state["state"] == "running" and state["updated"] < silent else state
        for state in posted.values()
    ]
    return sorted(states, key=lambda state: -state["started"])


def read_jobs(client: Client, identifier: str | None = None) -> list[State]:
    posted = client.get_metadata(JOBS, {})
    if identifier and identifier not in posted:
        raise UserError(
            f"The cluster knows no job {identifier}. {suggest(identifier, posted) if posted else 'It has none.'}"
        )
    return listed({identifier: posted[identifier]} if identifier else posted)


def request_cancel(client: Client, identifier: str) -> None:
    client.set_metadata([CANCELLED, identifier], True)


@contextmanager
def posting(client: Client, state: State, listener: events.Listener) -> Iterator[events.Listener]:
    """A listener that also keeps the job's state posted, and raises once the job has been cancelled."""
    progress, done, cancelled = events.Progress(), Event(), Event()
    state = state | {"state": "running", "curve": []}

    def listen(event: events.Event) -> None:
        if cancelled.is_set():
            raise Cancelled(f"Job {state['id']} was cancelled. The same job and --out resume it.")
        progress(event)
        if isinstance(event, events.Measured):
            curve = [point for point in state["curve"] if point[0] < event.step]
            state.update(
                measure=event.name,
                curve=[*curve[:: 1 + (len(curve) >= CURVE_POINTS)], (float(event.step), float(event.value))],
            )
        listener(event)

    def send() -> None:
        with suppress(Exception):  # the job does not depend on being seen
            for stage in progress.stages[-1:]:
                state.update(
                    stage=stage.name,
                    detail=stage.detail,
                    unit=stage.unit,
                    done=int(stage.done),
                    total=int(stage.total),
                    rate=stage.rate,
                    seconds_left=stage.seconds_left,
                )
            post(client, state)

    def keep_posting() -> None:
        while not done.is_set():
            send()
            with suppress(Exception):
                if client.get_metadata([CANCELLED, state["id"]], False):
                    cancelled.set()
            done.wait(POST_SECONDS)

    (poster := Thread(target=keep_posting, daemon=True)).start()
    try:
        yield listen
        state["state"] = "finished"
    except BaseException as error:
        stopped = isinstance(error, Cancelled | KeyboardInterrupt)
        state |= {"state": "cancelled"} if stopped else {"state": "failed", "error": why_it_failed(error)}
        raise
    finally:
        done.set()
        poster.join(2)
        if client.status == "running":
            send()
