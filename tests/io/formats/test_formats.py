import gzip
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image

import flagfall
from tests.support.trips import make_trips

PIXELS = np.random.default_rng(0).integers(256, size=(30, 6, 5), dtype=np.uint8)
LABELS = np.arange(30, dtype=np.uint8) % 3


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def save_images(kind):
    if kind == "idx":
        Path("a-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(PIXELS)))
        Path("a-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
        return "a-images-idx3-ubyte.gz", {}
    if kind == "folder":
        for number, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
            Path(f"images/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"images/{label}/{number:02}.png")
        return "images", {}
    save = np.save if kind == "npy" else zarr.save_array
    save(f"x.{kind}", PIXELS)
    save(f"y.{kind}", LABELS)
    return f"x.{kind}", {"data.labels": f"y.{kind}"}


@pytest.mark.parametrize("kind", ["idx", "npy", "zarr", "folder"])
@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_images_keep_every_pixel_and_their_labels(cli, kind):
    path, settings = save_images(kind)
    run = flagfall.fit(
        path, target="label", model="knn", set=settings | {"data.test_fraction": 0, "model.neighbors": 1}
    )
    order = np.argsort(LABELS, kind="stable") if kind == "folder" else np.arange(30)
    np.testing.assert_allclose(
        run.schema.to_dask_array(path).compute(), PIXELS[order].reshape(30, -1) / 255, atol=1e-6
    )
    assert run.predict(path).prediction.astype(int).tolist() == LABELS[order].tolist()
    assert run.export("rows.csv").rows == 30
    shown = cli(
        "describe", path, "--out", "page.html", *(f"--set={key}={value}" for key, value in settings.items())
    )
    assert "image, 6 × 5" in shown
    assert "#" in shown
    assert "<img" in Path("page.html").read_text()


def test_images_of_mixed_sizes_are_resized_and_a_broken_one_is_named():
    save_images("folder")
    Image.new("RGB", (40, 30), "red").save("images/0/large.JPG")
    described = flagfall.describe("images")
    assert described.rows == 31
    assert described.notes == [
        "The images are resized to 64 × 64 × 3, because their sizes differ. Set data.image_size for another size."
    ]
    Path("images/1/broken.png").write_bytes(b"not a picture")
    with pytest.raises(flagfall.UserError, match=r"broken\.png"):
        flagfall.describe("images")


def test_faulty_arrays_are_refused():
    np.save("objects.npy", np.array([{}, {}]))
    np.save("x.npy", PIXELS)
    np.save("y.npy", LABELS[:5])
    Path("cut-images-idx3-ubyte").write_bytes(idx(PIXELS)[:-9])
    for path, settings, message in [
        ("objects.npy", {}, "without objects"),
        ("x.npy", {"data.labels": "y.npy"}, "differ in length"),
        ("cut-images-idx3-ubyte", {}, "cut short"),
    ]:
        with pytest.raises(flagfall.UserError, match=message):
            flagfall.describe(path, set=settings)


def test_a_two_dimensional_array_is_columns():
    np.save("x.npy", rows := np.random.default_rng(0).normal(size=(40, 3)))
    assert [each["mean"] for each in flagfall.describe("x.npy").columns] == pytest.approx(rows.mean(0))


def test_hive_partitions_are_columns():
    frame = pd.DataFrame(
        {"x": np.arange(40.0), "year": [2023, 2024] * 20, "city": ["New York"] * 30 + ["a/b"] * 10}
    )
    frame.to_parquet("hive", partition_cols=["year", "city"])
    made = pd.read_parquet(
        flagfall.prepare("hive", out="flat.parquet", set={"data.keep": ["year == 2024"]}).path
    )
    pd.testing.assert_frame_equal(
        made.sort_values("x", ignore_index=True),
        frame[frame.year == 2024].reset_index(drop=True),
        check_dtype=False,
    )


@pytest.mark.usefixtures("every_pass_on_the_cluster")
def test_many_files_one_group_and_frames_give_the_same_result(trips, tmp_path):
    frame, expected = pd.read_parquet(trips), flagfall.run("taxi", trips, report=False).result
    (tmp_path / "many").mkdir()
    for start in range(0, len(frame), 25):
        frame[start : start + 25].to_parquet(f"many/{start:05}.parquet")
    for source in ("many", frame, dd.from_pandas(frame, npartitions=12)):
        result = flagfall.run("taxi", source, report=False).result
        assert (result["rows"], result["model"]["sizes"]) == (expected["rows"], expected["model"]["sizes"])
    assert result["input"]["name"] == "a data frame"
    assert not list(tmp_path.glob(".*"))


def test_the_same_frame_finds_its_finished_run():
    first, again = (flagfall.run("taxi", make_trips(300), out="run", report=False).result for _ in range(2))
    assert first == again
