"""Decide between the CPU and the GPUs."""

from typing import NamedTuple, Self

from flagfall.engine.gpu.devices import NO_GPU, Probe, has_gpu_driver
from flagfall.engine.gpu.on_gpus import NoGpu, OnGpus
from flagfall.engine.options import Device
from flagfall.engine.passes import Engine
from flagfall.errors import UserError

# Estimates are rough, and a needless GPU is worse than a missed one: another job could have had it.
MIN_SPEED_UP = 1.3


class GpuLibrary(NamedTuple):
    """How a kind of model uses a GPU."""

    probe: Probe
    remedy: str  # what to install, as a sentence without its full stop
    start_seconds: float  # to load the library and open a card


class Estimate(NamedTuple):
    """Rough wall times of some work: on an engine's threads, and on one card that is already open."""

    cpu_seconds: float
    gpu_seconds: float


class Placement:
    """Where one piece of work runs. Leaving it gives the cards' memory back.

    `subject` names the work in messages. With a `device` of "gpu", entering fails at once if there is none.
    """

    def __init__(self, engine: Engine, device: Device, library: GpuLibrary | None, subject: str) -> None:
        self._engine = engine
        self._device = device
        self._library = library
        self._subject = subject
        self._gpus: OnGpus | None = None
        self._why_not = ""

    def __enter__(self) -> Self:
        if self._device != "gpu":
            return self
        if self._library is None:
            raise UserError(f"{self._subject} does not run on a GPU. Use --device auto or cpu.")
        try:
            self._gpus = OnGpus.find(self._engine, self._library.probe)
        except NoGpu as cause:
            remedy = "Run where there is one" if str(cause) == NO_GPU else self._library.remedy
            raise UserError(
                f"--device gpu needs a GPU, but {cause}. {remedy}, or use --device cpu."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        if self._gpus:
            self._gpus.release()

    def choose(self, estimate: Estimate) -> Engine:
        """The engine for the work. With "auto", no GPU is opened unless it is expected to save time."""
        if self._gpus:
            return self._gpus
        if self._device == "cpu":
            return self._engine
        if self._library is None:
            self._why_not = "it runs only on a CPU"
            return self._engine
        gpu_seconds = self._library.start_seconds + estimate.gpu_seconds
        if estimate.cpu_seconds < MIN_SPEED_UP * gpu_seconds:
            self._why_not = (
                f"it should take {_about(estimate.cpu_seconds)} on the CPU, and {_about(gpu_seconds)} "
                "on a GPU with its start. Use --device gpu to insist"
            )
            return self._engine
        try:
            self._gpus = OnGpus.find(self._engine, self._library.probe)
        except NoGpu as cause:
            self._why_not = str(cause) if str(cause) == NO_GPU else f"{cause}. {self._library.remedy}"
        return self._gpus or self._engine

    def note(self) -> str:
        """Why "auto" kept to the CPU. Those who have no GPU are not told."""
        if not self._why_not or not any(self._engine.on_each_worker(has_gpu_driver).values()):
            return ""
        return f"{self._subject} did not use a GPU: {self._why_not}."


def device_name(engine: Engine, cards_used: int | None = None) -> str:
    return f"gpu ({', '.join(engine.gpus[:cards_used])})" if engine.gpus else "cpu"


def _about(seconds: float) -> str:
    return "under a second" if seconds < 1 else f"about {seconds:,.0f} s"
