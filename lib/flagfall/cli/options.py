"""Parsed options as the keyword arguments of the Python verbs."""

from argparse import Namespace
from typing import Any

from flagfall.pipeline.config.overrides import parse_override

CLUSTER_OPTIONS = ("scheduler", "scheduler_file", "workers", "threads", "memory_limit", "device", "wait")


def cluster_arguments(options: Namespace) -> dict[str, Any]:
    """The cluster options that the command in `options` has."""
    return {name: getattr(options, name) for name in CLUSTER_OPTIONS if hasattr(options, name)}


def reading_arguments(options: Namespace) -> dict[str, Any]:
    """`set` and the cluster options in `options`, for a verb that reads an input."""
    return {"set": dict(map(parse_override, options.set)), **cluster_arguments(options)}


def run_arguments(options: Namespace) -> dict[str, Any]:
    """The `reading_arguments` and the run folder's options in `options`, for a verb that fits a model."""
    return {
        "out": options.out,
        "overwrite": options.overwrite,
        "report": not options.no_report,
        **reading_arguments(options),
    }
