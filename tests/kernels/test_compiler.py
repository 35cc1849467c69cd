"""Kernels are cached with Numba's private hooks where it has them, and by its public option where it does not."""

import os
import subprocess
import sys

import numba
import pytest
from numba.core import caching, dispatcher, runtime

from flagfall.kernels import compiler, jit

FAST_CACHE = "flagfall.kernels.fast_cache"


def double(number):
    return 2 * number


lazy_double = jit.kernel(double)


def quadruple(number):
    return lazy_double(lazy_double(number))


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("numba.config.BOUNDSCHECK", None)
    return tmp_path


def is_loaded_from_cache(compiled):
    assert compiled(21) == 42
    return bool(compiled.stats.cache_hits)


def uses_private_cache(compiled):
    return type(compiled._cache).__module__ == FAST_CACHE


def test_the_installed_numba_has_every_private_hook():
    first, second = (compiler.dispatcher(double, inline=False) for _ in range(2))
    assert uses_private_cache(first)
    assert [is_loaded_from_cache(first), is_loaded_from_cache(second)] == [False, True]


@pytest.mark.parametrize(
    ("owner", "hook"),
    [
        (caching, "FunctionCache"),
        (runtime, "rtsys"),
        (type(runtime.rtsys), "initialize"),
        (caching.Cache, "_load_overload"),
        (caching.Cache, "_index_key"),
        (dispatcher._DispatcherBase, "_compilation_chain_init_hook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_without_a_private_hook_numbas_own_cache_is_used_with_the_same_options(owner, hook):
    with_hooks = compiler.dispatcher(double, inline=False)
    with (
        pytest.MonkeyPatch.context() as patch
    ):  # undone before compiling, for which this Numba needs its hooks
        patch.delitem(sys.modules, FAST_CACHE)
        patch.delattr(owner, hook)
        first, second = (compiler.dispatcher(double, inline=False) for _ in range(2))
    assert not uses_private_cache(first)
    assert first.targetoptions == with_hooks.targetoptions
    assert [is_loaded_from_cache(first), is_loaded_from_cache(second)] == [False, True]


def test_the_fallback_also_runs_where_no_cache_can_be_written(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setitem(sys.modules, FAST_CACHE, None)
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert compiler.dispatcher(double, inline=False)(21) == 42


def test_a_kernel_can_call_another_without_its_private_attributes(monkeypatch):
    assert lazy_double(1) == 2
    monkeypatch.delattr(jit._LazyKernel, "__getattr__")
    assert numba.njit(quadruple)(3) == 12


def test_a_cache_that_names_a_class_of_another_release_is_passed_over(cache_folder):
    assert not is_loaded_from_cache(compiler.dispatcher(double, inline=False))
    [index] = cache_folder.rglob("*.nbi")
    assert b"Integer" in index.read_bytes()
    index.write_bytes(index.read_bytes().replace(b"Integer", b"Renamed"))
    assert not is_loaded_from_cache(compiler.dispatcher(double, inline=False))


def test_bounds_checked_code_neither_enters_the_cache_nor_comes_from_it(monkeypatch):
    for checks_bounds, is_cached in ((1, False), (None, False), (1, False), (None, True)):
        monkeypatch.setattr("numba.config.BOUNDSCHECK", checks_bounds)
        assert is_loaded_from_cache(compiler.dispatcher(double, inline=False)) == is_cached


LLOYD_STEPS = """
import numpy as np
from flagfall.kernels.columns.rows import ScaledRows
from flagfall.kernels.kmeans.nearest import lloyd_totals

rng = np.random.default_rng(0)
for size in range(100, 3100, 100):
    rows = ScaledRows.of(rng.standard_normal((4, size), np.float32), rng.random(size, np.float32))
    totals = lloyd_totals(rows, np.eye(3, 4))
    print(totals.inertia, totals.weights.tolist(), totals.sums.tolist())
"""


def test_the_process_that_compiles_rounds_like_one_that_loads_the_cache(cache_folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_folder)}
    command = [sys.executable, "-c", LLOYD_STEPS]
    compiled, loaded = (subprocess.check_output(command, env=environment).splitlines() for _ in range(2))
    assert len(compiled) == 30
    assert compiled == loaded
