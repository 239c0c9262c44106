"""A Hugging Face cache and an Ollama store of a test's own."""

import hashlib
import json
import subprocess

from huggingface_hub import snapshot_download

from support.mock_hub import REPO, MockHub
from support.models import tiny_models
from support.paths import BUILD
from support.serving import PATIENCE

LAYER = "application/vnd.ollama.image."


class Machine:
    def __init__(self, folder):
        self.cache, self.store = folder / "hub", folder / "olla[m]a"
        self.environment = {"HF_HUB_CACHE": str(self.cache), "OLLAMA_MODELS": str(self.store)}
        self.environment |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder)}
        self.gguf = tiny_models.write_gguf(folder / "tiny.gguf").read_bytes()

    def baton(self, *arguments):
        command = [BUILD / "baton", *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=PATIENCE
        )

    def names(self):
        return self.baton("list", "--names").stdout.split()

    def download(self, files):
        """With Hugging Face's own client."""
        with MockHub() as hub:
            hub.files = files
            snapshot_download(REPO, cache_dir=self.cache, endpoint=hub.url, token=False)

    def blob(self, content):
        digest = hashlib.sha256(content).hexdigest()
        (self.store / "blobs").mkdir(parents=True, exist_ok=True)
        (self.store / f"blobs/sha256-{digest}").write_bytes(content)
        return {"digest": f"sha256:{digest}", "size": len(content)}

    def layers(self, *kinds):
        layers = [self.blob(self.gguf if kind == "model" else b"{}") for kind in kinds]
        return {
            "layers": [a | {"mediaType": LAYER + b} for a, b in zip(layers, kinds, strict=True)]
        }

    def tag(self, place, manifest):
        (self.store / place).parent.mkdir(parents=True, exist_ok=True)
        (self.store / place).write_text(json.dumps(manifest))
