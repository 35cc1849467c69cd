import threading
from pathlib import Path

import pytest

import flagfall
from flagfall.engine.cluster.connect import connect
from flagfall.engine.options import ClusterOptions
from flagfall.events import ignore


@pytest.fixture
def on_the_cluster():
    """In this file, passes take the route that users get."""


def test_a_short_pass_stays_in_the_calling_thread_unless_the_fixture_sends_it(request):
    item = ["sent or shared"]

    def where(seen):
        return threading.get_ident(), id(seen)

    with connect(ClusterOptions(), ignore) as engine:
        assert list(engine.map("short", where, [item], seconds=0)) == [where(item)]
        [long_pass] = engine.map("long", where, [item], seconds=1)
        request.getfixturevalue("every_pass_on_the_cluster")
        [short_pass] = engine.map("short", where, [item], seconds=0)
    for thread, item_id in (long_pass, short_pass):
        assert thread != threading.get_ident()
        assert item_id != id(item)  # it has been pickled


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"address": null}', '{"address": 8786}'])
def test_a_scheduler_file_without_an_address_is_refused(content):
    Path("scheduler.json").write_text(content)
    with (
        pytest.raises(flagfall.UserError, match="Cannot read the scheduler file"),
        connect(ClusterOptions(scheduler_file="scheduler.json"), ignore),
    ):
        pass
