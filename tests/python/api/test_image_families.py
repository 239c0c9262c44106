"""Images in Qwen3-VL and the Gemmas: agreement with transformers from each form of their files, and
exactness where an image's rows see each other or bring features for several layers."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.command import baton
from support.image_requests import FIRST, SECOND, ask, question, refusal, scores
from support.metrics import counter
from support.model_stores import LAYER, Machine
from support.models import image_families as families
from support.models import vision_models
from support.models.image_families import QUESTIONS, RECIPES, ROWS
from support.models.tiny_models import write_json
from support.models.vision_models import encoded, file_of, picture
from support.paths import BUILD
from support.serving import Server, user

EXACT = ("--quant", "none")
# An mmproj file does not keep the processor's limits, and no flag gives Qwen's lower one.
LIMITED = ("--image-max-tokens", ROWS)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    return {name: families.write_folder(root / name, name) for name in RECIPES}


def check_answers(server, name, questions=slice(None), tolerance=0.01):
    pairs = list(zip(QUESTIONS, families.golden(name)["answers"], strict=True))
    for sizes, expected in pairs[questions]:
        reply = ask(server, question(*(file_of(picture(*size)) for size in sizes)), 3)
        assert reply["usage"]["prompt_tokens"] == expected["prompt_tokens"]
        steps = scores(reply)  # An end token has none.
        np.testing.assert_allclose(steps, expected["top"][: len(steps)], atol=tolerance)


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


# ---- Against transformers ----


@pytest.mark.parametrize("name", RECIPES)
def test_folders(folders, name):
    with Server(folders[name], *EXACT) as server:
        check_answers(server, name)
    with Server(folders[name], *EXACT, "--device", "reference") as server:
        check_answers(server, name, slice(1))


@pytest.mark.parametrize("name", [name for name in RECIPES if "gemma4" not in name])
def test_patches_as_mlx_saves_them(tmp_path, name):
    path = families.write_folder(tmp_path / "model", name) / "model.safetensors"
    weights = load_file(path)
    (key,) = (key for key, values in weights.items() if values.ndim > 3)
    save_file(weights | {key: np.ascontiguousarray(np.moveaxis(weights[key], 1, -1))}, path)
    with Server(path.parent, *EXACT) as server:
        check_answers(server, name, slice(1))


def test_gemma3_as_transformers_5_saves_it(tmp_path):
    path = families.write_folder(tmp_path / "model", "gemma3") / "model.safetensors"
    weights = load_file(path)
    save_file({name.replace("vision_model.", ""): value for name, value in weights.items()}, path)
    with Server(path.parent, *EXACT) as server:
        check_answers(server, "gemma3", slice(1))


@pytest.mark.parametrize("name", RECIPES)
def test_the_converters_files(folders, name):
    model, projector = families.convert(folders[name], name)
    with Server(model, "--mmproj", projector, *LIMITED) as server:
        check_answers(server, name, slice(2 if "qwen" in name else None))


@pytest.mark.skipif(not (BUILD / "baton-ggml.so").exists(), reason="ggml is not installed")
@pytest.mark.parametrize("name", ["qwen3vl", "qwen4exp", "gemma3", "gemma4-small"])
def test_on_ggml(folders, name):
    with Server(folders[name], *EXACT, "--device", "ggml-cpu", "-c", 512) as server:
        check_answers(server, name, slice(1, 2), 0.05)


@pytest.mark.parametrize("name", families.OLLAMAS_NAMES)
def test_ollamas_single_files(folders, tmp_path, name):
    """Its templates know only text, and have no place for an image."""
    template = (
        "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
        "<|im_start|>assistant\n"
    )
    model = families.write_as_ollama(tmp_path / "model.gguf", folders[name], name)
    machine = Machine(tmp_path)
    files = {"model": model.read_bytes(), "template": template.encode()}
    layers = [machine.blob(data) | {"mediaType": LAYER + kind} for kind, data in files.items()]
    machine.tag("manifests/registry.ollama.ai/library/eyes/latest", {"layers": layers})
    with Server("eyes", *LIMITED, env=machine.environment) as server:
        check_answers(server, name, slice(1, 3))
        ollama = {"stream": False, "images": [encoded(FIRST)], "options": {"num_predict": 1}}
        context = server.ask("/api/generate", prompt="What?", **ollama)["context"]
        assert server.ask("/api/generate", prompt="And?", context=context, **ollama)["done"]


# ---- Exactness ----

CHATS = [
    question(FIRST),
    question(SECOND, FIRST),
    user("No image."),
    question(FIRST),
    question(FIRST, SECOND, text="And this?"),
]
WAYS = {
    "chunked": ["--prefill-policy", "fixed", "--prefill-chunk", 7, "-t", 2],
    "unshared": ["--kv-reuse", "off", "--prefill-policy", "fixed", "--prefill-chunk", 50],
    "staged": ["--stages", 2, "--spec-fixed"],
    "in ranks": ["--tensor-parallel", 2, "--spec-fixed"],
}


@pytest.mark.parametrize("name", ["qwen3vl", "qwen4exp", "gemma3", "gemma4"])
def test_the_bits_do_not_depend_on_how_it_is_run(folders, name):
    """Without guesses choices advance together, so two that outgrow the pool bring a pause."""
    more = {"ignore_eos": True}
    with Server(folders[name], *EXACT, "-c", 1600, "--spec", "off") as server:
        expected = [
            scores(ask(server, chat, 20, cache_salt=str(at), **more))
            for at, chat in enumerate(CHATS)
        ]
        both = ask(server, CHATS[0], 800, n=2, **more)
        assert counter(server, "pauses_total") > 0
        assert scores(both, 0) == scores(both, 1) and scores(both)[:20] == expected[0]
    for way, flags in WAYS.items():
        with (
            Server(folders[name], *EXACT, "--batch-wait-ms", 100, *flags) as server,
            ThreadPoolExecutor(len(CHATS)) as pool,
        ):
            replies = pool.map(lambda chat: ask(server, chat, 20, **more), CHATS)
            assert list(map(scores, replies)) == expected, way


def test_a_prompt_may_resume_inside_an_image(folders):
    """The last page edge of the prompt, where a checkpoint is kept, is inside the image."""
    chat = question(FIRST, text="")
    with Server(folders["gemma3"], *EXACT) as server:
        first = ask(server, chat)
        again = ask(server, chat)
        assert 8 < cached(again) < 8 + RECIPES["gemma3"]["mm_tokens_per_image"]
        assert scores(again) == scores(first)


# ---- What is refused ----


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("gemma3", {"do_pan_and_scan": True}, "do_pan_and_scan"),
        ("gemma3", {"size": {"height": 32}}, "height"),
        ("gemma4", {"do_normalize": True}, "do_normalize"),
        ("gemma4", {"max_soft_tokens": 140}, "has 210 positions"),
        ("qwen3vl", {"deepstack_visual_indexes": [1, 0]}, "in order"),
    ],
)
def test_a_folder_that_baton_cannot_follow_reads_no_images(tmp_path, name, changes, cause):
    path = families.write_folder(tmp_path / "model", name) / "preprocessor_config.json"
    write_json(path, json.loads(path.read_text()) | changes)
    with Server(path.parent) as server:
        assert "does not read images" in refusal(server, question(FIRST))
        assert cause in server.log


def test_a_projector_with_other_taps_is_refused(folders, tmp_path):
    model = families.convert(folders["qwen3vl"], "qwen3vl")[0]
    projector = families.convert(folders["qwen3vl-experts"], "qwen3vl-experts")[1]
    done = baton("serve", model, "--mmproj", projector, "--port", 0)
    assert done.returncode != 0 and "projector of another family" in done.stderr
    projector = families.convert(folders["qwen3vl"], "qwen3vl")[1]
    plain = vision_models.write_gguf(tmp_path / "model.gguf", "qwen35")
    done = baton("serve", plain, "--mmproj", projector, "--port", 0)
    assert done.returncode != 0 and "v.deepstack.0" in done.stderr
