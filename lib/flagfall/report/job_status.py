"""The jobs on a cluster, as the dashboard's page and as the table of `status`."""

from datetime import datetime
from typing import Any

from flagfall.report.tables import TextTable, number

JOBS_ON_PAGE = 12


def status_page(states: list[dict[str, Any]]) -> str:
    from flagfall.report.charts import line_chart
    from flagfall.report.html import render

    jobs = []
    for state in states[:JOBS_ON_PAGE]:
        steps, values = zip(*state["curve"], strict=True) if state["curve"] else ((), ())
        name = state.get("measure", "").title()
        jobs.append(
            (state, facts(state), line_chart(name, "Step", name, steps, {"": values}) if steps else None)
        )
    return render("board.html", jobs=jobs)


def facts(state: dict[str, Any]) -> dict[str, str]:
    if state["state"] != "running" or not state["stage"]:
        return {
            "stage": state["stage"] * (state["state"] != "finished"),
            "progress": "",
            "speed": "",
            "left": "",
        }
    left = state["seconds_left"]
    return {
        "stage": state["stage"],
        "progress": f"{min(state['done'] / max(state['total'], 1), 1):.0%}",
        "speed": f"{number(float(round(state['rate'])))} {state['unit']}/s",
        "left": "" if left is None else f"{left:,.0f} s" if left < 120 else f"{left / 60:,.0f} min",
    }


def status_table(states: list[dict[str, Any]]) -> TextTable:
    rows = []
    for state in states:
        stage, *figures = facts(state).values()
        rows.append(
            [
                state["id"],
                f"{datetime.fromtimestamp(state['started']):%Y-%m-%d %H:%M}",
                state["state"],
                state["out"],
                stage,
                *figures,
            ]
        )
    return TextTable(
        "", ["ID", "Started", "State", "Run folder", "Stage", "Done", "Speed", "Left in this pass"], rows, 5
    )
