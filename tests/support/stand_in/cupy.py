"""As much of CuPy as Flagfall uses. Like CuPy, it refuses to mix its arrays with the host's or another card's."""

import pickle
import threading
import weakref
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

FUNCTIONS = {"argmin", "ascontiguousarray", "cumsum", "empty", "full", "ones", "searchsorted", "zeros"}
METHODS = {"argsort", "dot", "mean", "sum", "view"}


@dataclass
class Card:
    size: int = 1 << 34
    used: int = 0
    pooled: int = 0  # freed, and not yet given back
    launches: int = 0
    bytes_received: int = 0


cards = []
_thread = threading.local()


def _current():
    return getattr(_thread, "gpu", 0)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, data):
        self._data = np.asarray(data)
        self._gpu = _current()
        if self._data.flags.owndata:
            card = cards[self._gpu]
            card.used += self._data.nbytes
            weakref.finalize(self._data, _free, card, self._data.nbytes)

    shape = property(lambda self: self._data.shape)
    dtype = property(lambda self: self._data.dtype)
    T = property(lambda self: ndarray(_data(self).T))

    def get(self):
        return self._data.copy()

    def __len__(self):
        return len(self._data)

    def __int__(self):
        return int(self._data)

    def __getitem__(self, index):
        return ndarray(_data(self)[_data(index)])

    def __setitem__(self, index, value):
        _data(self)[_data(index)] = _data(value)

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(name)
        return _on_card(getattr(_data(self), name))

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __reduce__(self):
        raise TypeError("An array on a card was about to be sent to another process.")

    def __array_ufunc__(self, function, method, *arguments, out=None):
        if out:
            function(*_data(arguments), out=_data(out))
            return out[0]
        return _on_card(function)(*arguments)


def _free(card, size):
    card.used -= size
    card.pooled += size


def _data(value):
    if isinstance(value, tuple):
        return tuple(map(_data, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if not isinstance(value, ndarray):
        return value
    if value._gpu != _current():
        raise ValueError(f"The array is on card {value._gpu}, and the current one is {_current()}.")
    return value._data


def _on_card(function):
    def call(*arguments, **options):
        with np.errstate(all="ignore"):
            return ndarray(
                function(*_data(arguments), **{name: _data(each) for name, each in options.items()})
            )

    return call


def __getattr__(name):
    if name in FUNCTIONS or isinstance(getattr(np, name, None), np.ufunc):
        function = getattr(np, name)
        return lambda *arguments, **options: (
            function(*arguments, **options) if "out" in options else _on_card(function)(*arguments, **options)
        )
    raise AttributeError(name)


def asarray(array):
    cards[_current()].bytes_received += array.nbytes
    return ndarray(np.array(array))


class Device:
    compute_capability = "90"

    def __init__(self, gpu=None):
        self.id = _current() if gpu is None else gpu
        self.attributes = {"MultiProcessorCount": 1}

    @property
    def mem_info(self):
        card = cards[self.id]
        return card.size - card.used - card.pooled, card.size

    def __enter__(self):
        self._before = _current()
        _thread.gpu = self.id

    def __exit__(self, *_):
        _thread.gpu = self._before


class Module:
    def load(self, cubin):
        self._variant = pickle.loads(cubin)

    def get_function(self, name):
        return self._launch

    def _launch(self, grid, block, arguments):
        from tests.support.stand_in import warps

        cards[_current()].launches += 1
        plain = _data(arguments)
        assert all(each.flags.c_contiguous for each in plain), (
            "A kernel gets only the first element's address."
        )
        warps.run(self._variant, *grid, *block, [each.ravel() if each.ndim else int(each) for each in plain])


class Pool:
    def free_bytes(self):
        return cards[_current()].pooled

    def free_all_blocks(self):
        cards[_current()].pooled = 0


def get_default_memory_pool():
    return Pool()


def get_default_pinned_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


cuda = SimpleNamespace(
    Device=Device,
    Module=Module,
    Stream=SimpleNamespace(null=nullcontext()),
    memory=SimpleNamespace(OutOfMemoryError=MemoryError),
    runtime=SimpleNamespace(runtimeGetVersion=lambda: 13000),
)
