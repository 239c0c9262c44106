"""`system_fingerprint` is the same when replies must be, and only then."""

import json
import shutil

import pytest

from support.models import tiny_models, vision_models
from support.serving import CHAT, COMPLETE, Server, user

ASK = {"messages": user("ebb and flow"), "seed": 3, "max_tokens": 24, "logprobs": True}
ROOM = ["-c", 512]


def answer(model, *flags):
    with Server(model, *ROOM, *flags) as server:
        reply = server.ask(CHAT, **ASK)
    assert reply["system_fingerprint"]
    return reply["system_fingerprint"], reply["choices"]


@pytest.fixture(scope="module")
def usual(tiny_model):
    return answer(tiny_model)


@pytest.fixture
def copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "copy")


def test_every_chunk_and_route_has_the_same(tiny_server):
    replies = [tiny_server.ask(CHAT, **ASK), tiny_server.ask(COMPLETE, prompt="a", max_tokens=2)]
    replies += tiny_server.stream(CHAT, **ASK, stream_options={"include_usage": True})
    replies += tiny_server.stream(COMPLETE, prompt="b", max_tokens=4, temperature=0)
    (only,) = {reply["system_fingerprint"] for reply in replies}
    assert only.startswith("baton-")


@pytest.mark.parametrize(
    "flags",
    [
        ["-t", 2, "-np", 3, "--alias", "other", "--seed", 9, "--prefill-max", 128],
        ["--no-disk-cache", "--kv-reuse", "off", "--spec", "off", "--no-repack"],
        ["--quant", "q8_0", "--spec", "ngram", "--spec-fixed"],
        ["--stages", 2],
    ],
)
def test_what_changes_no_reply_leaves_it(copy, usual, flags):
    assert answer(copy, *flags) == usual


def test_a_remembered_hash_gives_the_same(tiny_model, usual, tmp_path):
    for _ in range(2):
        with Server(tiny_model, *ROOM, env={"BATON_CACHE_DIR": str(tmp_path)}) as server:
            assert server.ask(CHAT, **ASK)["system_fingerprint"] == usual[0]


def test_each_setting_that_can_change_a_reply_changes_it(tiny_model, usual, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("Today: " + tiny_models.TEMPLATE)
    changes = [
        ["--quant", "none"],
        ["-ctk", "q8_0"],
        ["-ctv", "q8_0"],
        ["--device", "reference"],
        ["-c", 256],
        ["--temp", 0.3],
        ["-n", 7],
        ["--samplers", "top_k"],
        ["--ignore-eos"],
        ["--logit-bias", "97+1"],
        ["--grammar", 'root ::= "a"'],
        ["--reverse-prompt", "x"],
        ["--chat-template-file", template],
        ["--chat-template-kwargs", '{"a": 1}'],
        ["--reasoning", "off"],
    ]
    seen = {usual[0]: []}
    for flags in changes:
        assert seen.setdefault(answer(tiny_model, *flags)[0], flags) == flags


def test_one_bit_of_the_weights_changes_it(copy, usual):
    data = bytearray((copy / "model.safetensors").read_bytes())
    data[-4000] ^= 1
    (copy / "model.safetensors").write_bytes(data)
    assert answer(copy)[0] != usual[0]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config.json", {"rope_theta": 600}),
        ("tokenizer.json", {"normalizer": {"type": "Lowercase"}}),
        ("tokenizer_config.json", {"eos_token": "<|endoftext|>"}),
    ],
)
def test_a_folders_other_files_change_it(copy, usual, name, change):
    tiny_models.write_json(copy / name, json.loads((copy / name).read_text()) | change)
    assert answer(copy)[0] != usual[0]


def test_a_projector_and_the_limits_on_images_change_it(tmp_path):
    model = vision_models.write_gguf(tmp_path / "model.gguf", "smolvlm")
    files = [
        vision_models.write_projector(tmp_path / f"{i}.bin", "smolvlm", seed=seed)
        for i, seed in enumerate([0, 0, 5])
    ]
    first, same, other = (answer(model, "--mmproj", file)[0] for file in files)
    assert first == same != other
    for limit in "--max-images", "--image-max-megapixels":
        assert answer(model, "--mmproj", files[0], limit, 1)[0] != first


def test_the_day_changes_it_only_where_the_template_shows_one(tiny_model, tmp_path):
    def across_the_date_line(*flags):
        found = set()
        for zone in ["EAST-13", "WEST+12"]:  # 25 hours apart, so never on the same day.
            with Server(tiny_model, *ROOM, *flags, env={"TZ": zone}) as server:
                found.add(server.ask(CHAT, **ASK)["system_fingerprint"])
        return len(found)

    template = tmp_path / "template.jinja"
    template.write_text("{{ strftime_now('%d') }}" + tiny_models.TEMPLATE)
    assert across_the_date_line() == 1
    assert across_the_date_line("--chat-template-file", template) == 2
