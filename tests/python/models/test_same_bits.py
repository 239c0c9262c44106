"""Every family gives the same reply, to the last bit, on every set of kernels.

BATON_OTHER_PROGRAM is the command of another build to compare with instead, such as one for Arm
under qemu, or another compiler's.
"""

import os
import re
import shlex

import pytest

from support import image_requests
from support.models import (
    family_models,
    hybrid_models,
    image_families,
    tiny_encoders,
    tiny_models,
    vision_models,
)
from support.serving import COMPLETE, Server
from support.staging import baton, complete, request

OTHER_PROGRAM = shlex.split(os.environ.get("BATON_OTHER_PROGRAM", ""))
# Between them, the two use each sampler that does arithmetic of its own.
SAMPLED = request(1, 40, 6) | {"top_p": 0.95, "typical_p": 0.9, "dynatemp_range": 0.5}
PENALISED = request(2, 9, 4) | {"top_n_sigma": 2, "min_p": 0.01, "dry_multiplier": 1}


@pytest.fixture(scope="module")
def others():
    """Each is a program's command, or None for this build's, and its flags."""
    if OTHER_PROGRAM:
        return [(OTHER_PROGRAM, [])]
    devices = re.findall(r"^(cpu-\w+) ", baton("serve", "--list-devices").stdout, re.MULTILINE)
    if len(devices) < 2:
        pytest.skip("this CPU has only the portable kernels")
    return [(None, ["--device", device]) for device in devices[1:]]


def assert_same(others, ask, model, *flags):
    with Server(model, "--spec", "off", *flags) as server:
        expected = ask(server)
    for command, device in others:
        with Server(model, "--spec", "off", *flags, *device, command=command) as server:
            assert ask(server) == expected, device
    return expected


def generate(server):
    replies = [complete(server, body) for body in (SAMPLED, PENALISED)]
    assert len(set(replies[0][1])) > 1
    return replies


@pytest.mark.parametrize("variant", tiny_models.VARIANTS)
def test_llamas(others, tmp_path, variant):
    assert_same(others, generate, tiny_models.write_folder(tmp_path / "model", variant))


@pytest.mark.parametrize("name", family_models.RECIPES)
def test_other_decoders(others, tmp_path, name):
    assert_same(others, generate, family_models.write_folder(tmp_path / "model", name))


@pytest.mark.parametrize("variant", hybrid_models.VARIANTS)
def test_hybrids(others, tmp_path, variant):
    assert_same(others, generate, hybrid_models.write_folder(tmp_path / "model", variant))


@pytest.mark.parametrize(
    ("quant", "keys", "values"), [("none", "q8_0", "q4_0"), ("q4_0", "q4_0", "q8_0")]
)
def test_weights_and_kv_of_other_types(others, tmp_path, quant, keys, values):
    model = tiny_models.write_folder(tmp_path / "model", dtype="BF16")
    assert_same(others, generate, model, "--quant", quant, "-ctk", keys, "-ctv", values)


@pytest.mark.parametrize(
    "variant", tiny_encoders.EMBEDDERS | tiny_encoders.RERANKERS | tiny_encoders.T5S
)
def test_encoders(others, tmp_path, variant):
    def ask(server):
        texts = tiny_encoders.PROMPTS[:2]
        if variant in tiny_encoders.EMBEDDERS:
            return server.ask("/v1/embeddings", input=texts)["data"]
        if variant in tiny_encoders.RERANKERS:
            return server.ask("/rerank", query=tiny_encoders.QUERY, documents=texts)["results"]
        return server.ask(COMPLETE, prompt=texts[1], max_tokens=4, logprobs=3)["choices"]

    assert assert_same(others, ask, tiny_encoders.write_folder(tmp_path / "model", variant))


@pytest.mark.parametrize("kind", vision_models.KINDS)
def test_images(others, tmp_path, kind):
    picture = vision_models.picture(150, 90)
    files = [vision_models.file_of(picture, name) for name in ("JPEG", "PNG", "WEBP")]

    def ask(server):
        return image_requests.scores(image_requests.ask(server, image_requests.question(*files)))

    assert_same(others, ask, vision_models.write_folder(tmp_path / "model", kind))


@pytest.mark.parametrize("name", ["qwen3vl", "gemma3", "gemma4-small"])
def test_images_of_other_families(others, tmp_path, name):
    def ask(server):
        chat = image_requests.question(image_requests.FIRST)
        return image_requests.scores(image_requests.ask(server, chat, 1))

    assert_same(others, ask, image_families.write_folder(tmp_path / "model", name))


def test_saved_state_moves_between_them(others, tmp_path):
    model = hybrid_models.write_folder(tmp_path / "model", next(iter(hybrid_models.VARIANTS)))
    cache = {"BATON_CACHE_DIR": str(tmp_path / "cache")}
    body = request(3, 300, 6)
    with Server(model, env=cache) as server:
        first = server.ask(COMPLETE, **body)
    for command, device in others:
        with Server(model, *device, env=cache, command=command) as server:
            again = server.ask(COMPLETE, **body)
        assert again["usage"]["prompt_tokens_details"]["cached_tokens"] >= 256
        assert again["choices"] == first["choices"]
        assert again["system_fingerprint"] == first["system_fingerprint"]
