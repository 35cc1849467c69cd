import subprocess
import sys

import numpy as np
import pytest

from flagfall.kernels.columns.rows import ScaledRows
from flagfall.kernels.kmeans.gpu import compiling
from tests.support import oracle
from tests.support.stand_in import cupy as stand_in_cupy


def step(rows, centers, weights=()):
    """Checks one step on rows that are already scaled, and returns its labels."""
    from flagfall.kernels.kmeans.gpu.lloyd import empty_rows

    weights = np.array(weights, np.float32)
    on_card = empty_rows(*rows.shape, len(weights) > 0)
    on_card.put_rows(0, rows)
    if len(weights):
        on_card.put_weights(0, weights)
    assignment, totals = on_card.assign(centers)
    labels = assignment.labels.get()
    oracle.check_step(rows, weights, centers, labels, totals)
    own = np.square(rows - centers[labels].astype(float)).sum(1)
    np.testing.assert_allclose(assignment.distances.get(), own, rtol=1e-4)
    np.testing.assert_allclose(on_card.totals(centers).sums, totals.sums, rtol=1e-6)
    return labels


@pytest.mark.parametrize(
    ("width", "k", "weighted"),
    [
        (1, 1, False),
        (4, 6, True),
        (2, 40, True),
        (7, 3, False),
        (16, 9, False),
        (17, 4, True),
        (90, 300, False),
    ],
)
def test_a_step_matches_the_oracle(on_card, width, k, weighted):
    rng = np.random.default_rng([width, k])
    for size in (1, 150, 5001) if on_card else (1, 21):
        rows = rng.normal(size=(size, width)).astype(np.float32)
        centers = np.vstack([rows[rng.integers(size, size=k - 1)] + 0.01, np.full(width, 9, np.float32)])
        step(rows, centers, rng.uniform(0, 2, size * weighted))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_wide_labels_are_exact_where_float16_cannot_tell_the_centres_apart(on_card, scale, monkeypatch):
    monkeypatch.setattr("flagfall.kernels.kmeans.gpu.lloyd.TILE_COSINES", 1 << (18 if on_card else 8))
    rng = np.random.default_rng(0)
    size, k = (2000, 1100) if on_card else (10, 36)
    groups = 100 * rng.normal(size=(6, 20))
    rows = (scale * (groups[rng.integers(6, size=size)] + rng.normal(size=(size, 20)))).astype(np.float32)
    centers = (scale * (groups[np.arange(k) % 6] + rng.normal(size=(k, 20)))).astype(np.float32)
    centers[-1] = centers[0]  # a tie goes to the first
    assert np.array_equal(step(rows, centers), oracle.squared_distances(rows, centers).argmin(1))


def test_the_nearest_is_found_among_more_centres_than_a_warp_checks_at_once(on_card):
    centers = np.random.default_rng(0).normal(size=(2100, 17)).astype(np.float32)
    assert step(centers[[2099, 1030, 31]] + np.float32(0.01), centers).tolist() == [2099, 1030, 31]


@pytest.mark.parametrize("width", [3, 20])
def test_stored_columns_are_scaled_on_the_card_as_on_the_cpu(on_card, width):
    from flagfall.kernels.kmeans.gpu.lloyd import empty_rows

    rng = np.random.default_rng(0)
    stored = np.full((width, 64), np.nan, np.float32)
    stored[:, :50] = rng.normal(size=(width, 50))
    rows = ScaledRows(stored, 50, *rng.uniform(0.5, 2, (2, width)).astype(np.float32))
    target = empty_rows(100, width, False)
    target.put_columns(0, rows)
    target.put_columns(50, rows)
    assert np.array_equal(target.values.get(), np.tile(rows.take(np.arange(50)), (2, 1)))


def test_the_stand_in_refuses_what_cupy_refuses(stand_in_cards):
    stand_in_cards(2)
    ones = stand_in_cupy.ones(2)
    for mixing in (lambda: ones + np.ones(2), lambda: np.ones(2) * ones, lambda: np.asarray(ones)):
        with pytest.raises(TypeError):
            mixing()
    with stand_in_cupy.Device(1), pytest.raises(ValueError, match="on card 0"):
        ones.sum()


COMPILE = """
import sys
from types import SimpleNamespace
from flagfall.kernels.kmeans.gpu.compiling import Variant, machine_code
if sys.argv[1] == "first":
    from numba.cuda import dispatcher  # it asks a card what to compile its own library functions for
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))
narrow = ("float32*", "int64") * 3 + ("float64*", "int64", "int32*", "float32*")
wide = (*narrow, "int16*", "int64", "float32*", "float32*")
for factory, constants, parameters in [("narrow_step", (2, 0, 128, 4, 1, 1), narrow), ("wide_step", (8, 1, 1), wide)]:
    assert machine_code(Variant(factory, constants, parameters, "80", 13)).cubin.startswith(b"\\x7fELF")
print("numba" in sys.modules)
"""


def test_kernels_compile_once_and_later_processes_need_no_compiler(tmp_path, monkeypatch):
    pytest.importorskip("numba_cuda")
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "kernels"))
    for which, has_compiled in (("first", "True"), ("later", "False")):
        process = subprocess.run([sys.executable, "-c", COMPILE, which], capture_output=True, text=True)
        assert process.stdout.strip() == has_compiled, process.stderr


def test_a_damaged_or_unwritable_cache_costs_only_a_compilation(tmp_path, monkeypatch):
    code = compiling.MachineCode("entry", b"machine\ncode")
    compiled = []
    monkeypatch.setattr(compiling, "_compile", lambda variant: compiled.append(variant) or code)
    variant = compiling.Variant("narrow_step", (1,), ("int64",), "90", 13)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "kernels"))
    assert [compiling.machine_code(variant), compiling.machine_code(variant), len(compiled)] == [
        code,
        code,
        1,
    ]
    [file] = (tmp_path / "kernels").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert [compiling.machine_code(variant), len(compiled)] == [code, 2]
    monkeypatch.setenv("CUPY_CACHE_DIR", str(file / "not a folder"))
    assert [compiling.machine_code(variant), len(compiled)] == [code, 3]
