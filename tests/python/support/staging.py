"""What the tests of pipelines share: requests whose replies show every bit, and the stages."""

import json
import os
import random
import string
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.paths import BUILD
from support.serving import COMPLETE, PATIENCE, wait_for

LAYERS = 7
MODEL_SETTINGS = {"num_hidden_layers": LAYERS, "max_position_embeddings": 1 << 18}
# Capitals are single tokens that never merge, so a reply's text can be sent back as a prediction.
CAPITALS = {str(ord(letter)): 100 for letter in string.ascii_uppercase}

needs_mpi = pytest.mark.skipif(
    not (BUILD / "baton-stage").exists(), reason="baton-stage is built only where MPI is installed"
)


def baton(*arguments, program=BUILD / "baton", **environment):
    return subprocess.run(
        [program, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


def plan(*arguments, **environment):
    done = baton("plan", *arguments, "--json", **environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["stages"]


def at_once(server, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: server.ask(COMPLETE, **body), bodies))


def request(seed, prompt_tokens, max_tokens, common=0):
    """The first `common` tokens are the same for every seed."""
    prompt = random.Random(0).choices(range(256), k=common)
    prompt += random.Random(seed + 1).choices(range(256), k=prompt_tokens - common)
    sampling = {"temperature": 1, "seed": seed, "logit_bias": CAPITALS}
    return sampling | {"prompt": prompt, "max_tokens": max_tokens, "logprobs": 2}


def predicting(body, reply):
    """The request, with guesses of which most are right."""
    text = "".join("?" if at % 9 == 8 else letter for at, letter in enumerate(reply[0]))
    return body | {"prediction": {"type": "content", "content": text}}


def bits(choices):
    """The text and logprobs of a reply's one choice, or of a stream's."""
    scores = [choice["logprobs"] for choice in choices if choice["logprobs"]]
    return (
        "".join(choice["text"] for choice in choices),
        [value for part in scores for value in part["token_logprobs"]],
        [value for part in scores for value in part["top_logprobs"]],
    )


def complete(server, body):
    return bits(server.ask(COMPLETE, **body)["choices"])


def speculated(usage):
    details = usage["completion_tokens_details"]
    return details["accepted_prediction_tokens"] > 0 and details["rejected_prediction_tokens"] > 0


def topology(server):
    return server.get("/v1/topology").json


def ready_stages(server):
    return [stage for stage in topology(server)["stages"] if stage["state"] == "ready"]


def ranges(stages):
    return [(stage["first_layer"], stage["end_layer"]) for stage in stages]


def wait_for_state(server, state):
    return wait_for(lambda: (shown := topology(server))["state"] == state and shown)


def is_alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until_gone(stages):
    wait_for(lambda: not any(is_alive(stage["process_id"]) for stage in stages))
