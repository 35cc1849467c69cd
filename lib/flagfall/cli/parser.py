"""The commands and their options. Nothing slow is imported here, so that `--help` is instant."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence

from flagfall import __version__

INPUT_HELP = "a file, folder, glob, URL or catalogue name"
TABLE_HELP = (
    "a .csv, .parquet or .zarr file, or with no suffix a folder of Parquet parts that the workers write"
)


_AddCommand = Callable[[str, str], ArgumentParser]  # takes a command's name and its summary


def parse_arguments(arguments: Sequence[str] | None) -> Namespace:
    """Parse `arguments`, or the process's own if None. The result's `command` is the command's name."""
    parser = _build_parser()
    options, rest = parser.parse_known_args(arguments)
    # argparse takes only the inputs that come before the first option.
    if hasattr(options, "inputs") and not any(word.startswith("-") for word in rest):
        options.inputs += rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return options


def _build_parser() -> ArgumentParser:
    parser = ArgumentParser("flagfall", description="Machine learning on data larger than memory.")
    parser.add_argument("--version", action="version", version=f"flagfall {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    _training_commands(command)
    _applying_commands(command)
    _input_commands(command)
    _other_commands(command)
    _cluster_commands(command)
    _submitted_job_commands(command)
    return parser


def _training_commands(command: _AddCommand) -> None:
    run = command("run", "run a job")
    _job_arguments(run)
    _run_options(run)

    fit = command("fit", "fit a model without a job file: predict a target, or else cluster")
    _input_arguments(fit)
    fit.add_argument("--target", metavar="COL", help="the column to predict")
    _features_option(fit)
    fit.add_argument(
        "--model", metavar="KIND", help="auto, kmeans, pca, linear, logistic, forest, xgboost, network, ..."
    )
    _run_options(fit)

    tune = command("tune", "search a job's [tune] grid, and refit the best")
    _job_arguments(tune)
    _run_options(tune)


def _applying_commands(command: _AddCommand) -> None:
    predict = command("predict", "write a saved model's prediction for each input row")
    predict.add_argument("run", metavar="RUN", help="a run folder")
    _input_arguments(predict)
    _table_options(predict)
    _columns_option(predict)
    _reading_options(predict)
    _device_option(predict)

    evaluate = command("evaluate", "measure a saved model on new data, beside a baseline")
    evaluate.add_argument("run", metavar="RUN", help="a run folder")
    _input_arguments(evaluate)
    _json_option(evaluate)
    _reading_options(evaluate)
    _device_option(evaluate)


def _input_commands(command: _AddCommand) -> None:
    describe = command("describe", "show each column's statistics and kind")
    _input_arguments(describe)
    _json_option(describe)
    _file_options(describe, "also write an HTML page with histograms")
    _reading_options(describe)

    prepare = command("prepare", "write the cleaned table without fitting")
    _input_arguments(prepare)
    _table_options(prepare)
    _features_option(prepare)
    _reading_options(prepare)

    fetch = command("fetch", "download data sets into the cache")
    fetch.add_argument(
        "names", metavar="NAME", nargs="+", help="like penguins, mnist or yellow:2024-01..2024-12"
    )


def _other_commands(command: _AddCommand) -> None:
    export = command("export", "write a run's kept rows with their cluster or prediction")
    export.add_argument("run", metavar="RUN", help="a run folder")
    _table_options(export)
    _columns_option(export)
    _cluster_options(export)
    _device_option(export)

    compare = command("compare", "show runs side by side: metrics, maps and a cross-table of clusters")
    compare.add_argument("runs", metavar="RUN", nargs="+", help="a run folder")
    _file_options(compare, "the HTML page (default: runs/compare-TIMESTAMP.html)")
    compare.add_argument("--no-report", action="store_true", help="skip the HTML page")

    jobs = command("jobs", "list the built-in jobs, or print one to copy and edit")
    jobs.add_argument("name", metavar="NAME", nargs="?")


def _cluster_commands(command: _AddCommand) -> None:
    cluster = command("cluster", "start a persistent Dask cluster on this machine, or stop one")
    actions = cluster.add_subparsers(dest="action", required=True)
    up = actions.add_parser("up", help="start it, and keep it running until `cluster down` or Ctrl-C")
    up.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: loopback)")
    up.add_argument("--port", type=int, default=0, help="the scheduler's port (default: a free one)")
    up.add_argument("--dashboard", metavar="[HOST:]PORT", default="8787", help="default: 8787, on loopback")
    _local_cluster_options(up)
    _device_option(up)
    down = actions.add_parser("down", help="stop its workers and its scheduler, unless it is at work")
    down.add_argument("--drain", action="store_true", help="let its jobs end first")
    down.add_argument("--force", action="store_true", help="cancel its jobs, which can be resumed later")
    _scheduler_options(down)
    keys = actions.add_parser("keys", help="only make its certificate, for a deployment")
    for action in (up, down, keys):
        action.add_argument(
            "--folder", metavar="DIR", help="for the certificate, the scheduler file and the history"
        )


def _submitted_job_commands(command: _AddCommand) -> None:
    submit = command("submit", "start a job on a cluster, and leave it running there")
    _job_arguments(submit)
    submit.add_argument("--tune", action="store_true", help="search the job's [tune] grid")
    _run_options(submit, local=False)

    status = command("status", "show the jobs on a cluster, and those in the history")
    status.add_argument("id", metavar="ID", nargs="?")
    status.add_argument("--follow", action="store_true", help="wait for the job, or the newest, to end")
    status.add_argument("--all", action="store_true", help="also list the older jobs that have ended")
    _json_option(status)
    _scheduler_options(status)

    logs = command("logs", "show a job's notices, its stages and how it ended")
    logs.add_argument("id", metavar="ID")
    logs.add_argument("--follow", action="store_true", help="go on showing new lines until the job ends")
    _scheduler_options(logs)

    cancel = command("cancel", "stop a job on a cluster")
    cancel.add_argument("id", metavar="ID")
    _scheduler_options(cancel)


def _job_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a built-in job's name or a .toml file")
    parser.add_argument("inputs", metavar="INPUT", nargs="*", help=f"{INPUT_HELP}, in place of data.input")


def _input_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help=INPUT_HELP)


def _features_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--features",
        metavar="A,B",
        type=_split_names,
        default=[],
        help="the columns to use (default: all that suit)",
    )


def _json_option(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")


def _reading_options(parser: ArgumentParser) -> None:
    _set_option(parser, "data.decimal=,")
    _cluster_options(parser)


def _run_options(parser: ArgumentParser, local: bool = True) -> None:
    _set_option(parser, "model.k=8")
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: runs/JOB-TIMESTAMP)")
    parser.add_argument("--overwrite", action="store_true", help="replace another run in --out")
    parser.add_argument("--no-report", action="store_true", help="skip the HTML report")
    _scheduler_options(parser)
    if local:
        _local_cluster_options(parser)
    _device_option(parser)


def _set_option(parser: ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help=f"override a job field, like {example}",
    )


def _table_options(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FILE|FOLDER", required=True, help=TABLE_HELP)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE or FOLDER if it exists")


def _file_options(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument("--out", metavar="FILE", help=meaning)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def _columns_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--columns", metavar="A,B", type=_split_names, default=[], help="source columns to add"
    )


def _cluster_options(parser: ArgumentParser) -> None:
    _scheduler_options(parser)
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=float,
        help="give up if it has no workers for so long (default: never)",
    )
    _local_cluster_options(parser)


def _scheduler_options(parser: ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="use an existing Dask cluster")
    parser.add_argument("--scheduler-file", metavar="FILE", help="the same, from Dask's scheduler file")


def _local_cluster_options(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", metavar="N", type=int, help="local worker processes")
    parser.add_argument("--threads", metavar="N", type=int, help="threads for each worker")
    parser.add_argument("--memory-limit", metavar="SIZE", help="memory for each worker, like 4GB")


def _device_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=["auto", "cpu", "gpu"], default="auto", help="default: a GPU where it saves time"
    )


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
