"""The size at which images are read, and their flips and crops."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import zarr
from PIL import ExifTags, Image

import flagfall
from flagfall.dataset.encoding import Encoding
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.models.network.augmentation import Augmentation
from tests.support.networks import fit_images, save_images, weights


def save_folder(folder, height, width, count=8):
    """Class 1 is brighter. Returns the pixels, in the order in which they are read."""
    images = np.random.default_rng(0).integers(100, size=(2, count, height, width, 3), dtype=np.uint8)
    images[1] += 150
    for label, number in np.ndindex(2, count):
        Path(folder, str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[label, number]).save(f"{folder}/{label}/{number:03}.bmp")
    return images.reshape(2 * count, -1)


def shape_of(folder, **data):
    described = flagfall.describe(folder, set={f"data.{key}": value for key, value in data.items()})
    return described.columns[1]["shape"], described.notes


def test_large_images_keep_every_pixel_in_small_blocks():
    pixels = save_folder("images", 224, 224, count=20)
    settings = {"model.hidden": [], "model.epochs": 3, "model.learning_rate": 1e-5, "data.task": "regression"}
    run = flagfall.fit("images", target="label", set=settings)
    assert not any("resized" in note for note in run.result["notes"])
    assert len(run.predict("images")) == 40

    stored = zarr.open_group(run.path / "data.zarr", mode="r")
    assert stored["features"].shape == (3, 224 * 224 * 3 + 1, 16)
    rows = stored["features"][:].transpose(0, 2, 1).reshape(48, -1)[:40]
    np.testing.assert_array_equal(rows[:, :-1], pixels)
    assert not stored["offset"][:, :5].any()
    labels = rows[:, -1] + stored["offset"][:, -1].repeat(16)[:40]
    np.testing.assert_array_equal(labels, np.repeat([0, 1], 20))

    # Ranks and tasks are sent these, so nothing in them may grow with both the pixels and the blocks.
    blocks = [
        each
        for (each,) in Subset.whole(Dataset(run.path / "data.zarr")).windows(Encoding.of(run.schema._schema))
    ]
    assert len(pickle.dumps(blocks)) < len(pickle.dumps(blocks[:1])) + 2000
    assert blocks[2].load().targets().tolist() == [[1]] * 8


def test_image_size_resizes_with_a_note_and_predict_uses_the_trained_size():
    save_folder("images", 20, 30)
    save_folder("other", 50, 40)
    assert shape_of("images") == ((20, 30, 3), [])
    assert shape_of("images", image_size=8) == ((8, 8, 3), ["The images are resized to 8 × 8 × 3."])
    run = flagfall.fit("images", target="label", set={"data.image_size": [6, 10]}, report=False)
    with pytest.warns(UserWarning, match="resized to 6 × 10 × 3"):
        assert run.predict("other").prediction.astype(int).tolist() == [0] * 8 + [1] * 8


def test_a_turned_photograph_keeps_its_upright_size():
    Path("images").mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (30, 20)).save("images/a.jpg", exif=exif)
    assert shape_of("images") == ((30, 20, 3), [])


def test_sizes_that_cannot_be_had_are_refused():
    Path("images").mkdir()
    Image.new("L", (1200, 900)).save("images/a.png")
    with pytest.raises(flagfall.UserError, match=r"900 × 1200 pixels; the limit.*Set data\.image_size"):
        shape_of("images")
    assert shape_of("images", image_size=32)[0] == (32, 32)
    with pytest.raises(flagfall.UserError, match="asks for 5000 × 5000"):
        shape_of("images", image_size=5000)
    save_images()
    with pytest.raises(flagfall.UserError, match="resizes image files"):
        shape_of("x.npy", image_size=4)
    with pytest.raises(flagfall.UserError, match="Set it below 6"):
        fit_images(crop_padding=6)


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3), (3, 5, 7)])
def test_flips_and_crops_match_slicing(shape):
    rng = np.random.default_rng(0)
    images = rng.random((200, *shape), np.float32)
    augmentation = Augmentation(shape, flip=True, padding=2)
    draws = augmentation.draw(rng, 200)
    found = (
        augmentation.apply(torch.tensor(images).flatten(1), torch.tensor(draws)).view(images.shape).numpy()
    )
    assert [np.unique(each).tolist() for each in draws.T] == [[0, 1, 2, 3, 4], [0, 1, 2, 3, 4], [0, 1]]
    if shape[0] == 3:
        images, found = (np.moveaxis(each, 1, -1) for each in (images, found))
    for image, result, (top, left, mirrored) in zip(images, found, draws, strict=True):
        crop = np.pad(np.atleast_3d(image), [(2, 2), (2, 2), (0, 0)])[top : top + 5, left : left + 7]
        np.testing.assert_array_equal(np.atleast_3d(result), np.fliplr(crop) if mirrored else crop)


@pytest.mark.parametrize("setting", [{"flip": True}, {"crop_padding": 1}])
def test_only_training_steps_see_changed_images(setting):
    save_images()
    plain, changed = fit_images(hidden=[]), fit_images(hidden=[], **setting)
    assert not torch.equal(weights(plain)["0.weight"], weights(changed)["0.weight"])
    first_losses = [run.result["model"]["history"]["train loss"][0] for run in (plain, changed)]
    assert first_losses[0] == first_losses[1]
