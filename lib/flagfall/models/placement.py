"""Decide between the CPU and the GPUs."""

from flagfall.engine.devices import Probe
from flagfall.engine.options import Device
from flagfall.engine.passes import Engine
from flagfall.errors import UserError

NO_GPU = "no NVIDIA GPU was found"


def choose_engine(engine: Engine, device: Device, probe: Probe, extra: str) -> Engine:
    """`engine`, or one that sends each task to a worker with a GPU and names them in `gpus`."""
    if device == "cpu":
        return engine
    found = engine.on_gpus(probe)
    if isinstance(found, Engine):
        return found
    if device == "gpu":
        raise UserError(
            f"--device gpu needs a GPU, but {found}. Use --device cpu, or run where there is one with "
            f"flagfall[{extra}] installed."
        )
    return engine


def device_name(engine: Engine) -> str:
    return f"gpu ({', '.join(engine.gpus)})" if engine.gpus else "cpu"
