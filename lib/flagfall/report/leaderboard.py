"""The trials of `tune` as a table."""

import json

from msgspec import UNSET

from flagfall.errors import counted
from flagfall.formatting import number
from flagfall.report.tables import TextTable
from flagfall.tasks.result import SearchResult, TrialResult

MAX_RANKED_TRIALS = 60
MAX_FAILED_TRIALS = 24


def leaderboard(search: SearchResult) -> TextTable:
    """A table of the trials in `search`: the best first, and those that failed last."""
    ranked = [trial for trial in search.trials if not trial.error]
    failed = [trial for trial in search.trials if trial.error]
    rows = [_ranked_row(rank, trial) for rank, trial in enumerate(ranked[:MAX_RANKED_TRIALS], 1)]
    rows += [_failed_row(trial) for trial in failed[:MAX_FAILED_TRIALS]]

    footnote = f"The mean and standard deviation over {counted(search.folds, 'fold')} of the training rows."
    if search.ordered:
        footnote += " Each fold was predicted from the rows before it."
    footnote += " The best was refitted."
    if len(rows) < len(search.trials):
        footnote += f" result.json has all {len(search.trials):,} trials."
    headers = ["Rank", "Settings", search.metric, "Spread", "Seconds"]
    return TextTable("Leaderboard", headers, rows, text_columns=2, footnote=footnote)


def _ranked_row(rank: int, trial: TrialResult) -> list[str]:
    spread = "" if trial.spread is UNSET else number(trial.spread, 2)
    return [str(rank), _settings_text(trial), number(trial.score), spread, f"{trial.seconds:.2f}"]


def _failed_row(trial: TrialResult) -> list[str]:
    return ["failed", f"{_settings_text(trial)}: {trial.error}", "", "", f"{trial.seconds:.2f}"]


def _settings_text(trial: TrialResult) -> str:
    settings = (
        f"{key.removeprefix('model.')} = {json.dumps(value)}" for key, value in trial.settings.items()
    )
    return ", ".join(settings)
