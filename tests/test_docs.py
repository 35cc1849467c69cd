"""The manual's examples run, and its links lead somewhere. A `console` block is for show only."""

import re
import shlex
from pathlib import Path

import pytest

import flagfall
from flagfall.models.kinds import KINDS, settings_type
from flagfall.pipeline.config.job_files import built_in_jobs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, cli):
    text, names = page.read_text(), {"__name__": "example"}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "python" and "transformers" not in code:  # test_fine_tuning.py runs that one
            exec(code, names)
        elif language == "toml" and "[project" not in code:
            Path("example.toml").write_text(code)
            assert flagfall.run("example.toml").report
        for line in code.splitlines() if language == "sh" else []:
            assert cli(*shlex.split(line, comments=True)[1:])
    for target, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in re.findall(
            r"^#+-(.*)", linked.read_text().lower().replace(" ", "-"), re.M
        )


def test_every_job_and_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    settings = {field for kind in KINDS for field in settings_type(kind).__struct_fields__} - {"module"}
    assert [name for name in (*built_in_jobs(), *KINDS, *settings) if f"`{name}`" not in manual] == []
