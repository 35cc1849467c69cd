"""A machine with GPUs, for tests that have none: NVIDIA's driver, CuPy, and the kernels run as Python."""

import ctypes
import pickle
import sys

from flagfall.engine.gpu import devices
from flagfall.kernels.kmeans.gpu import compiling
from tests.support.stand_in import cupy

USERS_OF_CUPY = [
    "flagfall.kernels.kmeans.gpu.launching",
    "flagfall.kernels.kmeans.gpu.lloyd",
    "flagfall.models.clustering.gpu_blocks",
]


class Driver:
    starts = 0

    def cuInit(self, flags):
        self.starts += 1
        return 0

    def cuDeviceGetCount(self, count):
        count._obj.value = len(cupy.cards)
        return 0

    def cuDeviceGet(self, device, index):
        device._obj.value = index
        return 0

    def cuDeviceGetName(self, name, length, device):
        name.value = f"Stand-in {device.value}".encode()
        return 0


def install(monkeypatch, cards):
    """Returns the driver. Call `forget` once `monkeypatch` is undone."""
    forget()
    driver = Driver()
    load_library = ctypes.CDLL
    monkeypatch.setattr(
        ctypes,
        "CDLL",
        lambda name, *more, **options: (
            driver if name == "libcuda.so.1" else load_library(name, *more, **options)
        ),
    )
    monkeypatch.setattr(cupy, "cards", [cupy.Card() for _ in range(cards)])
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(
        compiling, "machine_code", lambda variant: compiling.MachineCode("", pickle.dumps(variant))
    )
    return driver


def forget():
    devices.has_gpu_driver.cache_clear()
    devices.installed_gpus.cache_clear()
    for name in USERS_OF_CUPY:
        sys.modules.pop(name, None)
