"""A fit that resumes reports its checkpoint's rows apart from those that it trains on."""

import pytest

import flagfall
from flagfall.events import Advanced, Measured, PassStarted, Resumed


@pytest.mark.parametrize(("kind", "length"), [("network", "model.epochs"), ("xgboost", "model.rounds")])
def test_rows_before_the_checkpoint_are_resumed_and_not_advanced(kind, length, trips):
    def fit(listener):
        settings = {length: 8, "model.checkpoint_seconds": 1e-9}
        options = {"set": settings, "out": "run", "report": False, "listener": listener}
        flagfall.fit(trips, target="fare_amount", features=["trip_distance"], model=kind, **options)

    def interrupt(event):
        if isinstance(event, Measured) and event.step >= 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(interrupt)
    events = []
    fit(events.append)

    [index] = [index for index, event in enumerate(events) if isinstance(event, Resumed)]
    started, resumed, *later = events[index - 1 :]
    next_pass = next(index for index, event in enumerate(later) if isinstance(event, PassStarted))
    trained = sum(event.rows for event in later[:next_pass] if isinstance(event, Advanced))
    assert 0 < resumed.rows == started.rows - trained
