"""The server on ggml's CPU device, and on Vulkan, for which Mesa's software will do."""

import json
import re

import numpy as np
import pytest

from support import image_requests, speculation
from support.metrics import counter
from support.models import (
    adapters,
    encoder_replies,
    family_models,
    hybrid_models,
    image_families,
    logits,
    t5_replies,
    tiny_encoders,
    tiny_models,
    vision_models,
)
from support.paths import BUILD
from support.serving import CHAT, COMPLETE, Server, user
from support.speech import tiny_whispers, transcripts
from support.staging import at_once, baton, needs_mpi, ready_stages, topology

# The most that a token's logprob may differ from the reference backend's. ggml rounds to 16 bits
# inside attention, and some drivers inside products too.
TOLERANCE = 0.05
VECTOR_TOLERANCE = 0.01  # For an element of an embedding, or a reranker's score.

MODULE = BUILD / "baton-ggml.so"
ENVIRONMENT = {"GGML_VK_VISIBLE_DEVICES": "0", "OMP_WAIT_POLICY": "passive"}
SMALL = ["-c", 512, "-np", 2, "--quant", "none"]
A = str(ord("A"))

pytestmark = pytest.mark.skipif(
    not MODULE.exists(), reason="ggml is not installed; see `make ggml`"
)


def serve(model, device, *flags, **environment):
    return Server(model, "--device", device, *flags, env=ENVIRONMENT | environment)


@pytest.fixture(scope="module")
def vulkan():
    """Its kind."""
    listed = baton("--list-devices", **ENVIRONMENT)
    assert listed.returncode == 0 and "\nggml-cpu " in listed.stdout, listed.stderr
    found = re.search(r"^Vulkan0 +(\w+)", listed.stdout, re.M)
    return found[1] if found else pytest.skip("ggml finds no Vulkan device")


def forced(seed, prompt_tokens, max_tokens, **more):
    """Every reply is "AAA...", so that a last bit cannot send two devices different ways."""
    prompt = [int(token) % 256 for token in tiny_models.random_tokens(prompt_tokens, seed)]
    asked = {"prompt": prompt, "max_tokens": max_tokens, "logit_bias": {A: 100}, "logprobs": 0}
    return asked | {"temperature": 0} | more


def scores(reply):
    return [x for x in reply["choices"][0]["logprobs"]["token_logprobs"] if x is not None]


def reference(model, bodies, *flags):
    with Server(
        model,
        "--device",
        "reference",
        "--spec",
        "off",
        "--kv-reuse",
        "off",
        "--quant",
        "none",
        *flags,
    ) as server:
        return [scores(server.ask(COMPLETE, **body)) for body in bodies]


def assert_close(replies, expected):
    for reply, wanted in zip(replies, expected, strict=True):
        assert np.std(wanted) > 4 * TOLERANCE
        np.testing.assert_allclose(scores(reply), wanted, rtol=0, atol=TOLERANCE)


def offloaded_layers(server):
    """Those that have run on ggml, with no retreat from it."""
    shown = topology(server)
    assert shown["launches"] == 1 and all(s["timings"]["steps"] > 0 for s in shown["stages"])
    assert all(stage["offloaded"] or stage["reason"] for stage in shown["stages"])
    return sum(s["end_layer"] - s["first_layer"] for s in shown["stages"] if s["offloaded"])


def ran_wholly_on_ggml(server):
    return offloaded_layers(server) == topology(server)["layers"]


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("ggml") / "m.gguf"
    return tiny_models.write_gguf(path, num_hidden_layers=3, max_position_embeddings=4096)


# ---- Vulkan ----


def test_vulkan_agrees_with_the_reference_and_fuses(vulkan, llama, monkeypatch):
    """In one test, so that the later runs find the first one's compiled kernels."""
    bodies = [forced(0, 40, 6, echo=True), forced(0, 36, 6)]
    expected = reference(llama, bodies)
    for layers in (3, 2):
        with serve(llama, "Vulkan0", *SMALL, "--spec", "off", "-ngl", layers) as server:
            replies = [server.ask(COMPLETE, **body) for body in bodies]
            assert_close(replies, expected)
            assert cached(replies[1]) >= 32 and offloaded_layers(server) == layers
            stages = ready_stages(server)
            assert stages[0]["device"].startswith("Vulkan0") and len(stages) == 4 - layers
            with open(f"/proc/{server.process.pid}/maps") as maps:
                assert "libggml" not in maps.read()
    for name, value in (ENVIRONMENT | {"GGML_VK_PERF_LOGGER": "1"}).items():
        monkeypatch.setenv(name, value)
    log = logits.call(llama, [1], "Vulkan0", "none")[0]["log"]
    launches = re.findall(r"^(\w+).*: (\d+) x ", log.split("Vulkan Timings")[-1], re.M)
    assert ("ROPE_VIEW_SET_ROWS", "3") in launches
    assert sum(int(count) for _, count in launches) <= 3 * 13 + 2, launches


def test_auto_takes_no_software(vulkan, llama):
    done = baton("plan", llama, "--json", **ENVIRONMENT, BATON_GGML_MODULE=str(MODULE))
    (stage,) = json.loads(done.stdout)["stages"]
    assert stage["offloaded"] == (vulkan != "software")
    said = [line.split(" ", 1)[1] for line in done.stderr.splitlines()]
    unused = ["no GPU is used: ggml lists none that --device auto takes"]
    assert said == ([] if stage["offloaded"] else unused)


# ---- Every family, on ggml's CPU device ----

DECODERS = {
    **{name: tiny_models.write_folder for name in tiny_models.VARIANTS},
    **{name: family_models.write_folder for name in family_models.RECIPES},
    **{name: hybrid_models.write_folder for name in hybrid_models.VARIANTS},
}


@pytest.mark.parametrize("name", DECODERS)
def test_decoders(tmp_path, name):
    model = DECODERS[name](tmp_path / "model", name)
    bodies = [forced(1, 70, 8, echo=True), forced(2, 20, 8, echo=True)]
    expected = reference(model, bodies, *SMALL)
    with serve(model, "ggml-cpu", *SMALL, "--spec", "off", "--batch-wait-ms", 60000) as server:
        replies = at_once(server, bodies)
        assert ran_wholly_on_ggml(server)
    if "mxfp4" not in name:
        assert_close(replies, expected)
        return
    # Its weights meet eight-bit activations, which may send a few tokens to another expert.
    errors = np.abs(np.concatenate(list(map(scores, replies))) - np.concatenate(expected))
    assert np.quantile(errors, 0.9) < TOLERANCE < np.std(np.concatenate(expected)) / 4


# One of each way in which a family joins its experts to the rest of a layer.
MIXTURES = ["qwen3-moe-mixed", "gpt-oss", "gemma4-experts", "inkling"]
MIXTURES += ["deepseek4", "nemotron-latent"]


@pytest.mark.parametrize("name", MIXTURES)
def test_mixtures_with_their_experts_on_the_cpu(tmp_path, name):
    model = DECODERS[name](tmp_path / "model", name)
    bodies = [forced(1, 40, 4, echo=True), forced(2, 20, 4, echo=True)]
    flags = [*SMALL, "--spec", "off", "--batch-wait-ms", 60000]
    with serve(
        model, "ggml-cpu", *flags, *(["-ncmoe", 5] if name == "inkling" else ["-cmoe"])
    ) as server:
        assert_close(at_once(server, bodies), reference(model, bodies, *SMALL))
        assert ran_wholly_on_ggml(server) and ready_stages(server)[0]["cpu_expert_bytes"] > 0


def test_guesses_and_adapters_with_experts_on_the_cpu(tmp_path):
    model = hybrid_models.write_folder(tmp_path / "m", "qwen35moe")
    shapes = {
        name: shape
        for name, shape in adapters.shapes_of(model, ends=False).items()
        if "shared_expert." in name and "mtp" not in name
    }
    lora = ["--lora", adapters.Adapter(shapes, size=1).write_folder(tmp_path / "a")]
    bodies = [forced(4, 30, 24, echo=True, lora=[{"id": 0, "scale": scale}]) for scale in (0, 1)]
    expected = reference(model, bodies, *lora)
    assert np.abs(np.subtract(*expected)).max() > 4 * TOLERANCE
    flags = ["--spec", "mtp", "--spec-fixed", "--spec-max", 4, "--spec-deadline-ms", 180_000]
    with serve(model, "ggml-cpu", *SMALL, *flags, *lora, "--cpu-moe") as server:
        assert_close([server.ask(COMPLETE, **body) for body in bodies], expected)
        assert counter(server, "spec_accepted_tokens_total") > 0 and ran_wholly_on_ggml(server)
        assert ready_stages(server)[0]["cpu_experts_end"] == topology(server)["layers"]


@pytest.mark.parametrize("variant", tiny_encoders.EMBEDDERS | tiny_encoders.RERANKERS)
def test_encoders(tmp_path, variant):
    texts = tiny_encoders.TEXTS[:5]
    with serve(tiny_encoders.write_folder(tmp_path / "model", variant), "ggml-cpu") as server:
        if variant in tiny_encoders.RERANKERS:
            actual = encoder_replies.scores_of(server, tiny_encoders.QUERY, texts)
        else:
            actual = encoder_replies.embed(server, texts, truncate=True)[:, :16]
        assert np.abs(actual - encoder_replies.GOLDEN[variant][:5]).max() < VECTOR_TOLERANCE
        assert ran_wholly_on_ggml(server)


@pytest.mark.parametrize("variant", tiny_encoders.T5S)
def test_encoder_decoders(tmp_path, variant):
    with serve(tiny_encoders.write_folder(tmp_path / "model", variant), "ggml-cpu") as server:
        t5_replies.assert_tiny(server, variant, tiny_encoders.PROMPTS[:2])
        assert ran_wholly_on_ggml(server)


@pytest.mark.parametrize("variant", tiny_whispers.VARIANTS)
def test_whispers(tmp_path, variant):
    with serve(tiny_whispers.write_folder(tmp_path / "model", variant), "ggml-cpu") as server:
        transcripts.assert_tiny(server, variant, TOLERANCE)
        assert ran_wholly_on_ggml(server)


def assert_tower_agrees(folder, *flags):
    """With transformers, as the CPU's does, on images of several sizes."""
    name = folder.name
    if name in vision_models.KINDS:
        questions, golden = vision_models.QUESTIONS, image_requests.GOLDEN[name]
    else:
        questions, golden = image_families.QUESTIONS, image_families.golden(name)
    with serve(folder, *flags, "-c", 1024, "-np", 2, "--quant", "none") as server:
        for sizes, answer in zip(questions[:2], golden["answers"][:2], strict=True):
            files = [vision_models.file_of(vision_models.picture(*size)) for size in sizes]
            reply = image_requests.ask(server, image_requests.question(*files), 2)
            steps = image_requests.scores(reply)
            np.testing.assert_allclose(steps, answer["top"][: len(steps)], rtol=0, atol=TOLERANCE)
        assert re.search("the vision tower takes .* of ggml-cpu", server.log)
        assert "warning" not in server.log and reply["system_fingerprint"] is None
        assert flags[0] == "cpu" or ran_wholly_on_ggml(server)


@pytest.mark.parametrize("kind", vision_models.KINDS)
def test_vision_models(tmp_path, kind):
    assert_tower_agrees(vision_models.write_folder(tmp_path / kind, kind), "ggml-cpu")


@pytest.mark.parametrize("name", image_families.RECIPES)
def test_vision_towers(tmp_path, name):
    folder = image_families.write_folder(tmp_path / name, name)
    assert_tower_agrees(folder, "cpu", "--mmproj-device", "ggml-cpu")


def assert_draft_changes_no_bit(model, device):
    body = forced(0, 40, 20, temperature=1, logit_bias=speculation.LETTERS)
    with Server(model, *SMALL, "--spec", "off") as server:
        expected = server.ask(COMPLETE, **body)
    flags = ["--spec", "draft", "-md", model, "-devd", device, *speculation.FORCED]
    with serve(model, "cpu", *SMALL, *flags) as server:
        reply = server.ask(COMPLETE, **body)
        assert reply["choices"] == expected["choices"] and speculation.counts(reply)[0] > 10
        assert re.search(f"the draft model: stage 0 .* {device}", server.log)
        assert "warning" not in server.log


def test_a_draft_on_ggmls_cpu(llama):
    assert_draft_changes_no_bit(llama, "ggml-cpu")


def test_a_draft_on_vulkan(vulkan, llama):
    """Its kernels have been compiled for an earlier test. A vision tower's would take 20 s more."""
    assert_draft_changes_no_bit(llama, "Vulkan0")


def test_a_real_model_answers(real_model):
    question = user("What is the capital of France? Answer in one sentence.")
    with serve(real_model, "ggml-cpu", "-c", 512) as server:
        reply = server.ask(CHAT, messages=question, temperature=0, max_tokens=40)["choices"][0]
        assert "Paris" in reply["message"]["content"] and reply["finish_reason"] == "stop"
        assert offloaded_layers(server) == 30


# ---- The engine's features ----


@pytest.fixture(scope="module", params=["llama", "window", "hybrid"])
def stateful(request, llama, tmp_path_factory):
    """A model for each kind of state."""
    folder = tmp_path_factory.mktemp("ggml") / "model"
    if request.param == "window":
        sliding = {"sliding_window": 100, "max_position_embeddings": 8192}
        return tiny_models.write_folder(folder, "qwen2-window", version=5, **sliding)
    return llama if request.param == "llama" else hybrid_models.write_folder(folder, "qwen35")


@pytest.mark.parametrize("split", [[], ["-ngl", 1]], ids=["whole", "split"])
def test_prefixes_are_shared_and_outlive_a_restart(stateful, tmp_path, split):
    bodies = [forced(3, 200, 6), forced(3, 230, 6)]
    expected = reference(stateful, bodies)

    def visit(device):
        flags = [*SMALL, *split, "--disk-cache-min-tokens", 64, "-v"]
        with serve(stateful, device, *flags, BATON_CACHE_DIR=str(tmp_path)) as server:
            server.wait_for_log("the disk cache is ready")
            replies = [server.ask(COMPLETE, **body) for body in bodies]
            assert_close(replies, expected)
            assert cached(replies[1]) >= 192 and (device == "cpu" or offloaded_layers(server))
            return counter(server, "disk_restored_pages_total")

    assert visit("ggml-cpu") == 0
    assert visit("ggml-cpu") >= 6
    assert split or visit("cpu") == 0


@needs_mpi
def test_an_mpi_rank_is_measured_and_placed(llama, tmp_path):
    bodies = [forced(5, 40, 6, echo=True)]
    (tmp_path / "hosts").write_text("localhost speed=1\nlocalhost device=ggml-cpu\n")
    with serve(llama, "cpu", *SMALL, "--hostfile", tmp_path / "hosts") as server:
        assert_close(at_once(server, bodies), reference(llama, bodies))
        _, rank = ready_stages(server)
        assert rank["offloaded"] and rank["speed"] > 0 and rank["timings"]["steps"] > 0


def test_a_reply_that_is_not_exact_has_no_fingerprint(llama):
    with serve(llama, "ggml-cpu", *SMALL) as server:
        assert server.ask(COMPLETE, **forced(0, 4, 1))["system_fingerprint"] is None


def test_pausing(llama):
    """A request's choices advance together, so two that outgrow the pool always bring a pause."""
    body = forced(0, 20, 620)
    with Server(llama, "--spec", "off") as server:
        expected = scores(server.ask(COMPLETE, **body))
    with serve(llama, "ggml-cpu", "-c", 1120, "--spec", "off") as server:
        choices = server.ask(COMPLETE, **body, n=2)["choices"]
        assert_close([{"choices": [choice]} for choice in choices], [expected] * 2)
        assert counter(server, "pauses_total") > 0 and ran_wholly_on_ggml(server)


@pytest.mark.parametrize("source", ["ngram", "draft", "mtp"])
def test_speculation(llama, tmp_path, source):
    model = hybrid_models.write_folder(tmp_path / "m", "qwen35") if source == "mtp" else llama
    body = forced(4, 30, 24)
    expected = reference(model, [body])
    if source == "ngram":
        body |= {"prediction": {"type": "content", "content": "AAAAA?" * 4}}
    flags = ["--spec", source, "--spec-fixed", "--spec-max", 4, "--spec-deadline-ms", 180_000]
    with serve(model, "ggml-cpu", *SMALL, *flags, *["-md", llama] * (source == "draft")) as server:
        assert_close([server.ask(COMPLETE, **body)], expected)
        accepted = counter(server, "spec_accepted_tokens_total")
        assert accepted > 0 and ran_wholly_on_ggml(server)
        assert source != "ngram" or counter(server, "spec_proposed_tokens_total") > accepted
