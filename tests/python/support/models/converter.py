"""Runs llama.cpp's convert_hf_to_gguf.py, which BATON_CONVERTER names. It needs PyTorch, which
BATON_CONVERTER_PYTHON may have if this Python does not."""

import fcntl
import functools
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.models import tiny_models as tiny
from support.paths import BUILD

WORKER = Path(__file__).with_name("converter_worker.py")


def is_present():
    return "BATON_CONVERTER" in os.environ


def script():
    if not is_present():
        pytest.skip("BATON_CONVERTER does not name convert_hf_to_gguf.py")
    return os.environ["BATON_CONVERTER"]


def python():
    return os.environ.get("BATON_CONVERTER_PYTHON", sys.executable)


@functools.cache
def worker():
    """It stays, since PyTorch takes far longer to import than a tiny model to convert."""
    return subprocess.Popen(
        [python(), WORKER, Path(script()).parent],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run(**job):
    print(json.dumps(job, default=str), file=worker().stdin, flush=True)
    failure = json.loads(worker().stdout.readline())
    assert not failure, failure


def convert(folder, path):
    """A published model, with its own vocabulary."""
    run(command=[script(), folder, "--outfile", path, "--outtype", "f32"])
    return path


def convert_tiny(folder, options, vocabulary=None):
    """`vocabulary` has the tokenizer's keys, by default those of tiny_models; or it names the
    pre-tokenizer of the folder's own. The file is kept in the build folder."""
    vocabulary = vocabulary or tiny.gguf_tokenizer(len(tiny.TOKENS))
    job = {"options": options, "vocabulary": vocabulary}
    hashed = hashlib.sha256(json.dumps(job).encode())
    for file in (WORKER, Path(script()), *sorted(filter(Path.is_file, Path(folder).rglob("*")))):
        hashed.update(file.read_bytes())
    path = BUILD / "converted" / f"{hashed.hexdigest()[:16]}.gguf"
    path.parent.mkdir(exist_ok=True)
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            run(folder=folder, path=path.with_suffix(".part"), **job)
            path.with_suffix(".part").rename(path)
    return path
