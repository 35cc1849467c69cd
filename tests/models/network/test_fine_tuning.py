"""The manual's example of fine-tuning, on a folder that is too small to learn from alone."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import flagfall

MANUAL = Path(__file__).parents[3] / "docs/python.md"
CORNERS = {"triangle": 3, "square": 4, "circle": 40}


def save_shapes(folder, count, seed):
    """Of any colour, size, place and angle."""
    rng = np.random.default_rng(seed)
    for name, corners in CORNERS.items():
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            image = Image.new("RGB", (64, 64), tuple(rng.integers(100, size=3)))
            circle = (*rng.uniform(24, 40, 2), rng.uniform(14, 24))
            colour = tuple(rng.integers(130, 256, size=3))
            ImageDraw.Draw(image).regular_polygon(circle, corners, rng.uniform(0, 360), colour)
            image.save(Path(folder, name, f"{number}.png"))


def test_a_pretrained_network_learns_shapes_from_a_hundred_images():
    pytest.importorskip("transformers")
    from huggingface_hub import hf_hub_download

    try:
        for file in ("config.json", "model.safetensors"):
            hf_hub_download("microsoft/resnet-18", file)
    except Exception as error:  # the hub's client has many errors for being offline
        pytest.skip(f"the model cannot be fetched: {error}")
    save_shapes("photos", 40, seed=0)
    save_shapes("new", 20, seed=1)
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S)
    (example,) = [code for code in blocks if "transformers" in code]
    names = {"__name__": "example"}
    exec(example, names)
    run = flagfall.open_run("runs/photos", module=names["Classifier"](3))
    assert run.evaluate("new")["metrics"]["accuracy"] >= 0.9
