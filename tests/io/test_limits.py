"""Input past a limit is refused within a small memory cap."""

import resource
import subprocess
import sys
from pathlib import Path

import pytest

CAP = 1500 << 20
CASES = {
    "columns": (
        lambda: ",".join(f"c{each}" for each in range(300_000)) + "\n" + "1," * 299_999 + "1\n",
        [],
        "the limit is 20,000",
    ),
    "line": (lambda: "a,b\n" + "x" * (200 << 20), [], "line of over 16 MB"),
    "categories": (
        lambda: "a,b\n" + "".join(f"v{each},1\n" for each in range(500_000)),
        ["--features=a"],
        "more than 10,000",
    ),
    "k": (lambda: "a\n1\n2\n", ["--set=model.k=1000000000"], "<= 10000"),
    "rule": (lambda: "a\n1\n2\n", [f"--set=data.keep=['a in [{'1,' * 50_000}]']"], "the limit is 20,000"),
    "value": (lambda: "a\n1\n2e300\n", ["--features=a"], "the limit is 1e+18"),
}


@pytest.mark.parametrize("case", CASES)
def test_past_a_limit(case):
    content, arguments, message = CASES[case]
    Path("table.csv").write_text(content())
    done = subprocess.run(
        [sys.executable, "-m", "flagfall", "fit", "table.csv", "--threads=1", *arguments],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
    )
    Path("table.csv").unlink()
    assert (done.returncode, message in done.stderr.splitlines()[-1]) == (2, True), done.stderr[-2000:]
