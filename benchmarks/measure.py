"""Time whole processes, and keep the table of results and targets."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from threading import Event, Thread

import psutil

from benchmarks.inputs import FOLDER

POLL_SECONDS = 0.1


@dataclass
class Timing:
    seconds: float
    megabytes: float = 0
    answer: object = None
    log: str = ""


def timed(*command):
    """Wall time and peak resident memory of a command, with its child processes."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=log)
        done, peaks = Event(), [0]
        Thread(target=_watch_memory, args=(process.pid, done, peaks), daemon=True).start()
        process.wait()
        seconds = time.perf_counter() - start
        done.set()
        out.seek(0)
        log.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{log.read()}")
        return Timing(seconds, max(peaks) / 1e6, out.read(), log.read())


def _watch_memory(pid, done, peaks):
    while not done.wait(POLL_SECONDS):
        with suppress(psutil.Error, OSError, IndexError):
            parent = psutil.Process(pid)
            sizes = [each.memory_info().rss for each in [parent, *parent.children(recursive=True)]]
            peaks.append(sum(sizes))
            if sys.platform == "linux":  # the kernel's own record misses no spike between polls
                peaks.append(
                    1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
                )


def flagfall(*arguments):
    return timed(sys.executable, "-m", "flagfall", *arguments)


def import_seconds(*arguments):
    """What a command spends importing other packages than Flagfall, by Python's own count."""
    lines = timed(sys.executable, "-X", "importtime", "-m", "flagfall", *arguments).log
    found = re.findall(r"import time: +(\d+) \| +\d+ \| +(\w+)", lines)
    return sum(int(microseconds) for microseconds, package in found if package != "flagfall") / 1e6


def fresh_run(*arguments, report=False):
    """Run into a new folder. The answer is its result.json."""
    out = FOLDER / "run"
    shutil.rmtree(out, ignore_errors=True)
    timing = flagfall(*arguments, "--out", out, *([] if report else ["--no-report"]))
    timing.answer = json.loads((out / "result.json").read_text())
    return timing


def peer(name, *arguments):
    """Run a function of `benchmarks.peers` as its own process. The answer is what it returns."""
    timing = timed(sys.executable, "-m", "benchmarks.peers", name, json.dumps(arguments, default=str))
    timing.answer = json.loads(timing.answer.splitlines()[-1])
    return timing


@dataclass
class Scoreboard:
    seeds: range
    spark: bool = False
    targets: list = field(default_factory=list)

    def __post_init__(self):
        print(
            f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, median of {len(self.seeds)}\n"
        )
        print("| Case | Tool | Seconds | Range | Peak MB | Quality |\n|---|---|--:|--:|--:|--:|")

    def row(self, case, tool, timings, quality=None):
        """Print the median of `timings`, and return it."""
        times, peak = [each.seconds for each in timings], max(each.megabytes for each in timings)
        memory, score = f"{peak:,.0f}" if peak else "", "" if quality is None else f"{quality:,.7g}"
        print(
            f"| {case} | {tool} | {median(times):.3g} | {min(times):.3g}–{max(times):.3g} | {memory} | {score} |",
            flush=True,
        )
        return Timing(median(times), peak, quality)

    def at_least(self, name, value, target):
        self.targets.append((name, value, f"≥ {target:g}", value >= target))

    def at_most(self, name, value, target):
        self.targets.append((name, value, f"≤ {target:g}", value <= target))

    @contextmanager
    def going_on(self, name):
        """A case that fails counts as a missed target, and the others still run."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.targets.append((f"{name} ran to its end", 0, "1", False))

    def finish(self):
        shutil.rmtree(FOLDER / "run", ignore_errors=True)
        print("\n| Target | Measured | Wanted | |\n|---|--:|--:|---|")
        for name, value, wanted, met in self.targets:
            print(f"| {name} | {value:.5g} | {wanted} | {'met' if met else 'MISSED'} |")
        return 0 if all(met for *_, met in self.targets) else 1
