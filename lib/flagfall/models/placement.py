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

    probe: Probe  # run on a worker, to find out whether the library works there
    remedy: str  # what to install, as a sentence without its full stop
    start_seconds: float  # to load the library and open a GPU


class Estimate(NamedTuple):
    """Rough wall times of some work: on an engine's threads, and on one GPU that is already open."""

    cpu_seconds: float
    gpu_seconds: float


class Placement:
    """A context manager that decides where one piece of work runs. Leaving it frees the GPUs' memory.

    Args:
        engine: The engine whose workers are used, with or without their GPUs.
        device: "cpu", "auto", or "gpu", with which entering raises `UserError` at once if none can be used.
        library: How the work uses a GPU, or None if it cannot.
        subject: What messages call the work.
    """

    def __init__(self, engine: Engine, device: Device, library: GpuLibrary | None, subject: str) -> None:
        self._engine = engine
        self._device = device
        self._library = library
        self._subject = subject
        self._gpus: OnGpus | None = None
        self._why_not_gpu = ""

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
        """Return the engine for the work. With "auto", no GPU is opened unless `estimate` says it saves time."""
        if self._gpus:
            return self._gpus
        if self._device == "cpu":
            return self._engine
        if self._library is None:
            self._why_not_gpu = "it runs only on a CPU"
            return self._engine
        gpu_seconds = self._library.start_seconds + estimate.gpu_seconds
        if estimate.cpu_seconds < MIN_SPEED_UP * gpu_seconds:
            self._why_not_gpu = _too_little_gain(estimate.cpu_seconds, gpu_seconds)
            return self._engine
        try:
            self._gpus = OnGpus.find(self._engine, self._library.probe)
        except NoGpu as cause:
            self._why_not_gpu = NO_GPU if str(cause) == NO_GPU else f"{cause}. {self._library.remedy}"
            return self._engine
        return self._gpus

    def note(self) -> str:
        """Return a sentence on why "auto" kept to the CPU. It is empty if it did not, or no worker has a GPU."""
        if not self._why_not_gpu:
            return ""
        has_driver = self._engine.on_each_worker(has_gpu_driver)
        if not any(has_driver.values()):
            return ""
        return f"{self._subject} did not use a GPU: {self._why_not_gpu}."


def device_name(engine: Engine, gpus_used: int | None = None) -> str:
    """Return "cpu", or "gpu (NAMES)" with the first `gpus_used` GPUs of `engine`: by default, all of them."""
    if not engine.gpus:
        return "cpu"
    return f"gpu ({', '.join(engine.gpus[:gpus_used])})"


def _too_little_gain(cpu_seconds: float, gpu_seconds: float) -> str:
    return (
        f"it should take {_about(cpu_seconds)} on the CPU, and {_about(gpu_seconds)} "
        "on a GPU with its start. Use --device gpu to insist"
    )


def _about(seconds: float) -> str:
    return "under a second" if seconds < 1 else f"about {seconds:,.0f} s"
