import pytest
import xarray

import flagfall
from flagfall.events import Advanced, PassStarted, Resumed
from flagfall.ingest.task import IngestTask
from tests.support.trips import make_trips


@pytest.mark.parametrize("name", ["trips.parquet", "trips.csv"])
def test_finished_partitions_are_not_read_again_nor_counted_as_speed(name, small_blocks, monkeypatch):
    monkeypatch.setattr("flagfall.inputs.partitions._MAX_BYTES_COUNTED", 0)  # so a CSV's rows are estimated
    trips = make_trips(3000)
    trips.to_parquet("trips.parquet", row_group_size=500)
    trips.to_csv("trips.csv", index=False)
    stored, real_store = [], IngestTask._store

    def store_failing_once(task, partition, *others):
        stored.append(partition.index)
        if stored == [0, 1, 2]:
            raise flagfall.UserError("cut off")
        return real_store(task, partition, *others)

    monkeypatch.setattr(IngestTask, "_store", store_failing_once)
    with pytest.raises(flagfall.UserError, match="cut off"):
        flagfall.run("taxi", name, out="run", report=False, threads=1)
    events = []
    flagfall.run("taxi", name, out="run", report=False, threads=1, listener=events.append)
    assert stored.count(0) == stored.count(1) == 1

    passes = [index for index, event in enumerate(events) if isinstance(event, PassStarted)]
    start = next(index for index in passes if events[index].stage == "ingest")
    begun, resumed, *others = events[start : passes[passes.index(start) + 1]]
    assert isinstance(resumed, Resumed)
    assert resumed.rows + sum(event.rows for event in others if isinstance(event, Advanced)) == begun.rows

    flagfall.run("taxi", name, out="calm", report=False)
    assert xarray.open_zarr("run/data.zarr").equals(xarray.open_zarr("calm/data.zarr"))
