"""Runs baton with the devices of tests/mock/gpus.c."""

import json

from support.paths import BUILD
from support.serving import Server
from support.staging import plan

AMPLE = 1 << 30
WORK = 100_000  # What the mock needs beside weights and KV.


class Gpus:
    def __init__(self, folder):
        self.path = folder / "gpus.json"
        self.environment = {
            "BATON_GGML_MODULE": str(BUILD / "tests/mock-gpus.so"),
            "MOCK_GPUS": str(self.path),
            "LLAMA_ARG_DEVICE": "",
        }

    def have(self, *devices):
        """The first is called A0 and the second A1, unless they say otherwise."""
        named = [{"name": f"A{i}", "free": AMPLE} | device for i, device in enumerate(devices)]
        self.path.with_suffix(".new").write_text(json.dumps({"devices": named}))
        self.path.with_suffix(".new").rename(self.path)
        return self

    def plan(self, model, *flags):
        return plan(model, *flags, **self.environment)

    def serve(self, model, *flags, **environment):
        return Server(model, *flags, env=self.environment | environment)


def free(usable):
    """A tenth is left to the driver."""
    return {"free": int(usable / 0.9) + 2}


def layout(stages):
    placed = [stage for stage in stages if stage["state"] != "absent"]
    return [(s["device"].split()[0], s["first_layer"], s["end_layer"]) for s in placed]
