"""Each command loads only the slow packages that it needs."""

import subprocess
import sys

SCRIPT = """
import sys
from pathlib import Path

from flagfall.cli.main import main

def check(*unwanted):
    assert not set(unwanted) & set(sys.modules), set(unwanted) & set(sys.modules)

check("numpy", "pyarrow", "msgspec", "rich")  # all that --help imports
assert main(["jobs"]) == 0
check("numpy", "pyarrow")

Path("table.csv").write_text("a,b\\n1,2\\n3,4\\n")
assert main(["describe", "table.csv"]) == 0
import flagfall.cli.run_commands, flagfall.api.verbs
check("distributed", "numba", "jinja2", "pandas", "PIL")

import flagfall.cli.cluster_commands, flagfall.api.submitting
check("numba", "pandas")
"""


def test_light_commands_stay_light():
    finished = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
