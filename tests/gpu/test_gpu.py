import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import flagfall
from flagfall.models.clustering.gpu_steps import working_gpus
from tests.trips import make_trips

HAS_GPU = isinstance(working_gpus(), list)
ON_CARD = pytest.param("0", id="card", marks=pytest.mark.skipif(not HAS_GPU, reason="there is no GPU"))
WHERE = pytest.mark.parametrize("simulated", [pytest.param("1", id="simulator"), ON_CARD])


def python(simulated, *arguments):
    """Numba reads its simulator setting on import, so each of these is a new process."""
    environment = os.environ | {
        "NUMBA_ENABLE_CUDASIM": simulated,
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    process = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@WHERE
def test_kernels_match_the_oracle(simulated):
    assert "match the oracle" in python(simulated, "-m", "tests.gpu.kernel_checks")


@WHERE
@pytest.mark.parametrize("workers", [[], ["--workers", "2"]])
def test_a_job_gives_the_cpu_result_and_names_its_device(simulated, workers):
    make_trips(200).to_parquet("trips.parquet")
    assert "on gpu (" in python(
        simulated, "-m", "flagfall", "run", "taxi", "trips.parquet", "--out", "gpu", *workers
    )
    ours = flagfall.open_run("gpu").result["model"]
    expected = flagfall.run("taxi", "trips.parquet", device="cpu").result["model"]
    assert (ours["method"], ours["sizes"]) == ("gpu", expected["sizes"])
    np.testing.assert_allclose(ours["centers"], expected["centers"], rtol=1e-5)


@pytest.mark.parametrize(("width", "k_in_registers"), [(4, 6), (2, 0), (16, 3)])
def test_the_fused_kernel_compiles_to_ptx(width, k_in_registers):
    script = f"""
from numba import cuda, float32, float64, int32
from flagfall.kernels.gpu import fused_step
line, table = float32[::1], float32[:, ::1]
signature = (table, line, line, line, table, int32[::1], float64[:, ::1])
print(cuda.compile_ptx(fused_step({width}, {k_in_registers}), signature, cc=(8, 0))[0])
"""
    ptx = python("0", "-c", script)
    assert ".entry" in ptx
    assert "fma.rn.f32" in ptx


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_without_a_gpu_auto_uses_the_cpu_and_gpu_is_refused(refusal, trips):
    assert flagfall.run("taxi", trips, report=False).result["device"] == "cpu"
    assert "--device gpu needs a GPU" in refusal("run", "taxi", trips, "--device", "gpu")
    with pytest.raises(ValueError, match="needs a GPU"):
        flagfall.KMeans(1, device="gpu").fit([[1.0]])
