"""Tiny models for bench/soak.py: `python -m tools.soak_models FOLDER` writes them there."""

import sys
from pathlib import Path

from support.models import tiny_encoders, tiny_models, vision_models


def write(folder):
    """One with each kind of state, of which the recurrent one reads images, and two encoders."""
    return [
        tiny_models.write_folder(folder / "dense"),
        tiny_models.write_folder(folder / "window", "qwen2-window"),
        vision_models.write_folder(folder / "hybrid", "qwen35"),
        tiny_encoders.write_folder(folder / "embedder", "bert"),
        tiny_encoders.write_folder(folder / "ranker", "bert-rank"),
    ]


if __name__ == "__main__":
    write(Path(sys.argv[1]))
