"""Checking a job reads no input and changes nothing."""

from copy import deepcopy

import msgspec
import pytest

import flagfall
from flagfall.inputs.config import DataSettings
from flagfall.models.kinds import KINDS, settings_type
from flagfall.pipeline.config.job import check_job
from flagfall.pipeline.config.job_files import built_in_jobs
from flagfall.pipeline.opening import locate
from tests.support.tables import make_table


@pytest.mark.parametrize("job", [*built_in_jobs(), {"data": {"target": "y"}}, {}], ids=str)
def test_a_job_is_checked_without_its_input(job):
    assert check_job(job, ["absent.csv"], {}).job.data.input[0].endswith("/absent.csv")


def test_the_callers_tables_are_left_alone():
    job = {"data": {"input": "absent.csv"}, "model": {"kind": "linear", "formula": "y ~ a + C(b)"}}
    overrides = {"data.hints": {"a": "continuous"}, "data.hints.c": "ignored"}
    before = deepcopy([job, overrides])
    data = check_job(job, [], overrides).job.data
    assert [job, overrides] == before
    assert (data.target, data.features) == ("y", ["a", "b"])
    assert data.hints == {"a": "continuous", "b": "categorical", "c": "ignored"}


@pytest.mark.parametrize("kind", KINDS)
def test_no_kind_changes_what_it_checks(kind):
    settings = msgspec.convert({"kind": kind}, settings_type(kind))
    data = DataSettings(target="y" if settings.supervised else None)
    before = deepcopy([settings, data])
    settings.data_for(data)
    settings.check(data)
    assert [settings, data] == before


def test_the_input_is_opened_once_when_it_decides_the_kind(monkeypatch):
    make_table(100).to_csv("table.csv", index=False)
    opened = []
    open_file = locate.open_file
    monkeypatch.setattr(
        locate, "open_file", lambda path, options: opened.append(path) or open_file(path, options)
    )
    run = flagfall.fit("table.csv", target="amount", set={"model.effort": "fast"}, report=False)
    assert run.result["model"]["kind"] == "auto"
    assert len(opened) == 1
