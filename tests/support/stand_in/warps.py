"""Run a kernel's own source as Python. A warp's 32 lanes take turns, and meet at each shuffle or vote."""

from types import FunctionType, SimpleNamespace

import numpy as np
from greenlet import getcurrent, greenlet

from flagfall.kernels.kmeans.gpu import device_code

WARP = 32


class Cuda:
    """What `numba.cuda` is to the lane that is running."""

    libdevice = SimpleNamespace(fminf=np.fmin)
    local = SimpleNamespace(array=lambda shape, dtype: np.full(shape, 99, dtype))

    def __init__(self, blocks, threads):
        self.gridDim = SimpleNamespace(x=blocks)
        self.threads = threads
        self.atomic = SimpleNamespace(add=self._add)

    blockIdx = property(lambda self: SimpleNamespace(x=self.grid(1) // self.threads))
    threadIdx = property(lambda self: SimpleNamespace(x=self.grid(1) % self.threads))
    laneid = property(lambda self: self.grid(1) % WARP)

    def grid(self, dimensions):
        return getcurrent().thread

    def gridsize(self, dimensions):
        return self.gridDim.x * self.threads

    def shfl_xor_sync(self, mask, value, distance):
        return self._meet(value)[self.laneid ^ distance]

    def ballot_sync(self, mask, vote):
        return np.packbits(self._meet(bool(vote)), bitorder="little").view(np.int32)[0]

    def ffs(self, bits):
        return (int(bits) & -int(bits)).bit_length()

    def _meet(self, value):
        return getcurrent().parent.switch([value])

    def _add(self, array, index, value):
        array[index] += value


def run(variant, blocks, threads, arguments):
    """`arguments` hold flat NumPy arrays for pointers, so a read or write past the end fails."""
    cuda = Cuda(blocks, threads)
    names = vars(device_code) | {"cuda": cuda, "carray": np.reshape}
    for name, value in vars(device_code).items():
        function = getattr(value, "py_func", value)
        if getattr(function, "__globals__", None) is vars(device_code):
            names[name] = FunctionType(function.__code__, names)
    kernel = names[variant.factory](*variant.constants)

    def lane(_):
        with np.errstate(all="ignore"):
            kernel(*arguments)

    for first_thread in range(0, blocks * threads, WARP):
        lanes = [greenlet(lane) for _ in range(WARP)]
        for number, each in enumerate(lanes):
            each.thread = first_thread + number
        values = None
        while not lanes[0].dead:
            posted = [each.switch(values) for each in lanes]
            assert len({each.dead for each in lanes}) == 1, "Some lanes wait for others that have ended."
            values = [each[0] for each in posted if each]
