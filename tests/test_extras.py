"""The documented combinations of extras, resolved by uv from the packages' metadata."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
X86 = "x86_64-manylinux_2_28"
ARM = "aarch64-manylinux_2_28"
MAC = "aarch64-apple-darwin"
# The extras, Python and the platform. XGBoost's package for CUDA 13 has another name from Python 3.12.
CUDA13 = [("all,cuda13", "3.11", X86), ("all,cuda13", "3.12", X86), ("cuda13", "3.11", ARM)]
CUDA12 = [("torch,cuda12", "3.12", X86)]
CUPY = [("all,cupy", "3.11", X86), ("xgboost,cupy", "3.11", X86)]
ALL = ("all", "3.11", X86)
SMALL = {("all-cpu", "3.11", X86): "xgboost-cpu", ("all", "3.11", MAC): "xgboost"}


def compile_requirement(requirement, *options):
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--python", sys.executable, *options]
    command += ["--quiet", "--no-header", "--no-annotate", "--no-python-downloads"]
    return subprocess.run(command, input=requirement, capture_output=True, text=True, cwd=ROOT)


def resolve(extras, python, platform):
    """The versions by package name."""
    # As users install it. Given pyproject.toml, uv would take the requirements in another order.
    done = compile_requirement(f".[{extras}]", f"--python-version={python}", f"--python-platform={platform}")
    assert done.returncode == 0, done.stderr
    return dict(line.split("==") for line in done.stdout.splitlines() if "==" in line)


@pytest.fixture(scope="module")
def resolved():
    """All are resolved side by side, because each mostly waits for the index."""
    if not find_spec("uv"):
        pytest.skip("uv is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_HTTP_RETRIES", "0")
        patch.setenv("UV_HTTP_TIMEOUT", "10")
        if compile_requirement("tomli-w", "--refresh").returncode:
            pytest.skip("no package index answers")
    with ThreadPoolExecutor(4) as threads:
        cases = [*CUDA12, *CUPY, *CUDA13, ALL, *SMALL]
        futures = {case: threads.submit(resolve, *case) for case in cases}
    return lambda case: futures[case].result()


def named(packages, prefix):
    return sorted(name for name in packages if name.startswith(prefix))


def assert_serves_kmeans(packages, cuda):
    suffix = "-cu12" if cuda == 12 else ""
    assert named(packages, "cupy") == [f"cupy-cuda{cuda}x"]
    assert "numba-cuda" in packages
    assert packages["cuda-bindings"].startswith(f"{cuda}.")
    for library in ("nvidia-cublas", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime"):
        assert named(packages, library) == [library + suffix]
        assert packages[library + suffix].startswith(f"{cuda}.")


def assert_one_xgboost_for(packages, cuda):
    assert named(packages, "xgboost") in (["xgboost"], ["xgboost-cu13"])
    assert named(packages, "nvidia-nccl") == [f"nvidia-nccl-cu{cuda}"]


@pytest.mark.parametrize("case", CUDA13 + CUDA12, ids=" ".join)
def test_a_cuda_extra_brings_all_that_is_needed_for_one_cuda_version(case, resolved):
    cuda = 13 if case in CUDA13 else 12
    assert_serves_kmeans(resolved(case), cuda)
    assert_one_xgboost_for(resolved(case), cuda)


@pytest.mark.parametrize("case", [CUDA13[0], CUPY[0]], ids=" ".join)
def test_cuda13_and_cupy_do_not_hold_torch_back(case, resolved):
    assert resolved(case)["torch"] == resolved(ALL)["torch"]
    assert_one_xgboost_for(resolved(case), 13)


@pytest.mark.parametrize("case", CUPY, ids=" ".join)
def test_cupy_still_goes_with_the_extras_that_bring_xgboost(case, resolved):
    assert_serves_kmeans(resolved(case), 13)
    assert len(named(resolved(case), "xgboost")) == 1


def test_all_brings_the_xgboost_that_matches_torch(resolved):
    assert_one_xgboost_for(resolved(ALL), 13)


@pytest.mark.parametrize("case", SMALL, ids=" ".join)
def test_a_machine_without_a_gpu_can_have_a_small_xgboost(case, resolved):
    assert named(resolved(case), "xgboost") == [SMALL[case]]


def test_the_images_install_combinations_that_are_tested_here():
    assert re.findall(r"/source\[(.*?)]", (ROOT / "Dockerfile").read_text()) == ["all,cuda13", "all-cpu"]
