"""Has Ollama itself, which BATON_OLLAMA names, convert a folder. Its files are not llama.cpp's."""

import contextlib
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

START_SECONDS = 60


def wait_until_listening(port, server):
    deadline = time.monotonic() + START_SECONDS
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert server.poll() is None and time.monotonic() < deadline, "Ollama did not start"
        time.sleep(0.05)


@contextlib.contextmanager
def running(home):
    """Gives a function from a folder to the path of its GGUF file, which lies under `home`."""
    if "BATON_OLLAMA" not in os.environ:
        pytest.skip("BATON_OLLAMA does not name the ollama program")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program, store = os.environ["BATON_OLLAMA"], Path(home) / "models"
    env = {"HOME": str(home), "OLLAMA_MODELS": str(store), "OLLAMA_HOST": f"127.0.0.1:{port}"}
    env |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_LLM_LIBRARY": "cpu"}

    def convert(folder):
        (folder / "Modelfile").write_text("FROM .\n")
        done = subprocess.run(
            [program, "create", "tiny"], cwd=folder, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-500:]
        manifest = json.loads(next(store.glob("manifests/*/*/tiny/latest")).read_text())
        layer = next(layer for layer in manifest["layers"] if layer["mediaType"].endswith(".model"))
        return store / "blobs" / layer["digest"].replace(":", "-")

    with open(Path(home) / "log", "w") as log:
        server = subprocess.Popen([program, "serve"], env=env, stdout=log, stderr=log)
    try:
        wait_until_listening(port, server)
        yield convert
    finally:
        server.kill()
        server.wait()
