"""Parsed options as the arguments of the Python verbs."""

from argparse import Namespace
from typing import Any


def cluster_settings(options: Namespace) -> dict[str, Any]:
    names = ("scheduler", "scheduler_file", "workers", "threads", "memory_limit", "device")
    return {name: getattr(options, name) for name in names if hasattr(options, name)}


def reading_settings(options: Namespace) -> dict[str, Any]:
    from flagfall.pipeline.config.overrides import parse_override

    return {"set": dict(map(parse_override, options.set)), **cluster_settings(options)}


def run_settings(options: Namespace) -> dict[str, Any]:
    return {
        "out": options.out,
        "overwrite": options.overwrite,
        "report": not options.no_report,
        **reading_settings(options),
    }
