"""What a finished job's status says of its run: the scores, the whole learning curve, and the report."""

from hashlib import sha256
from pathlib import Path

from flagfall.engine.monitoring.job_status import MAX_CURVE_POINTS, JobStatus
from flagfall.errors import UserError, first_line
from flagfall.report.metrics import headline_first
from flagfall.store.files import as_path
from flagfall.store.run_folder import REPORT
from flagfall.tasks.result import Result
from flagfall.tasks.summaries import ClusterSummary, SupervisedSummary, TransformSummary

TRAINING_LOSSES = ("train loss", "loss")  # what the kinds call it in their learning curves


def with_result(job: JobStatus, run_folder: Path) -> JobStatus:
    """`job` with what the finished run in `run_folder` found. Raises a `UserError` if that cannot be read."""
    result = Result.read(run_folder)
    job = job.changed(result=_scores(result))
    if result.metrics.headline:
        job = _with_learning_curve(job, result.summary(SupervisedSummary))
    report = run_folder / REPORT
    if report.is_file():
        job = job.changed(report_sha256=sha256(report.read_bytes()).hexdigest())
    return job


def read_report(job: JobStatus) -> bytes:
    """The report that `job` wrote.

    Raises:
        UserError: If it cannot be read, or if anything else has taken its place.
    """
    report = as_path(job.out) / REPORT
    try:
        if not report.is_file():
            raise FileNotFoundError("it is not there")
        content = report.read_bytes()
    except Exception as error:  # each object store has its own errors
        raise UserError(
            f"The scheduler cannot read {report}: {first_line(error)}. Open it from the run folder."
        ) from error
    if sha256(content).hexdigest() != job.report_sha256:
        raise UserError(
            f"{report} is no longer the report of job {job.id}. A later run may have replaced it."
        )
    return content


def _scores(result: Result) -> dict[str, float]:
    if result.task == "clustering":
        clusters = result.summary(ClusterSummary)
        return {"inertia": clusters.inertia, "clusters": clusters.count}
    if result.task == "transform":
        transform = result.summary(TransformSummary)
        scores: dict[str, float] = {}
        if transform.explained_variance_ratio:
            scores["explained variance"] = sum(transform.explained_variance_ratio)
        return scores | {"outputs": len(transform.outputs)}
    part = "test" if result.metrics.test else "train"
    metrics = headline_first(result.metrics.headline, result.metrics.headline_metric)
    return {f"{part} {name}": value for name, value in metrics.items() if value is not None}


def _with_learning_curve(job: JobStatus, summary: SupervisedSummary) -> JobStatus:
    """The live curve has only what was reported in passing, and nothing from before a resume."""
    history = summary.history or {}
    loss_name = next((name for name in TRAINING_LOSSES if name in history), None)
    if loss_name is None:
        return job
    unit, steps = next(iter(history.items()))
    points = zip(steps, history[loss_name], strict=False)
    curve = [(step, loss) for step, loss in points if step is not None and loss is not None]
    stride = len(curve) // MAX_CURVE_POINTS + 1
    thinned = curve[:-1:stride] + curve[-1:]
    return job.changed(measure="loss", curve_unit=unit, curve=thinned)
