"""Small results, made without running a job."""

import re
from html import unescape

from flagfall.schema.features import Feature
from flagfall.tasks.result import InputInfo, Result, RowCounts, RunMetrics

MARKUP = "<script>alert(1)</script>"


def make_result(task, model, rows=100, **fields):
    defaults = {
        "format": 2,
        "version": "0",
        "fingerprint": "",
        "job": "fit",
        "description": "",
        "input": InputInfo("table.csv", synthetic=False),
        "device": "cpu",
        "rows": RowCounts(read=rows, kept=rows, dropped={}, train=rows, test=0),
        "features": [Feature("a", "continuous"), Feature("b", "continuous")],
        "metrics": RunMetrics(train={}, test={}),
        "notes": [],
        "seconds": {"fit": 1.0},
        "reused": [],
    }
    return Result(task=task, model=model, **defaults | fields)


def visible_text(page):
    """What a reader sees of a page, with single spaces."""
    body = page.partition("<body>")[2]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())
