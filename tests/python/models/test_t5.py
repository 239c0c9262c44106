"""T5 and Flan-T5 through the server, against transformers."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.models import converter
from support.models import real_encoders as real
from support.models import tiny_encoders as tiny
from support.models.t5_replies import GOLDEN, assert_golden, assert_tiny
from support.serving import CHAT, COMPLETE, Server, user
from support.skips import download


def assert_real(server, name):
    for text, expected in assert_golden(server, name, real.PROMPTS, max_tokens=real.MAX_TOKENS):
        assert text == expected["text"]


@pytest.mark.parametrize("variant", tiny.T5S)
def test_tiny_models_match_transformers(tmp_path, variant):
    folder = tiny.write_folder(tmp_path / "model", variant)
    with Server(folder) as server:
        assert_tiny(server, variant, tiny.PROMPTS)
    with Server(folder, "--device", "reference") as server:
        assert_tiny(server, variant, tiny.PROMPTS[:2])


def test_gguf(tmp_path):
    folder = tiny.write_folder(tmp_path / "model", "flan-t5")
    with Server(tiny.write_gguf(folder, "flan-t5")) as server:
        assert_tiny(server, "flan-t5", tiny.PROMPTS)


@pytest.mark.parametrize("name", real.T5S)
def test_real_greedy_text(name):
    with Server(download(name)) as server:
        assert_real(server, name)
        reply = server.ask(CHAT, messages=user(real.PROMPTS[0]), temperature=0)
        assert reply["choices"][0]["message"]["content"] == GOLDEN[name][0]["text"]


def test_real_model_from_the_converter(tmp_path):
    with Server(converter.convert(download(real.FLAN), tmp_path / "m.gguf")) as server:
        assert_real(server, real.FLAN)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write_folder(tmp_path_factory.mktemp("served") / "t5", "flan-t5")


# Inputs that end inside a page and at its edge, with more reply than they reserve.
REQUESTS = [
    {
        "prompt": tiny.prose(words, seed),
        "seed": seed,
        "n": 1 + seed % 3,
        "max_tokens": 600 if seed < 2 else 50,
    }
    for seed, words in enumerate([40, 31, 1, 63, 290, 40, 75, 8])
]


def generate(server, request):
    reply = server.ask(COMPLETE, temperature=0.7, ignore_eos=True, logprobs=0, **request)
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    choices = [
        (choice["text"], choice["logprobs"]["token_logprobs"]) for choice in reply["choices"]
    ]
    return choices, reply["usage"]["completion_tokens_details"]


@pytest.fixture(scope="module")
def alone(folder):
    with Server(folder, "-np", 1, "--spec", "off") as server:
        replies = [generate(server, request)[0] for request in REQUESTS]
    assert len({text for choices in replies for text, _ in choices}) == sum(map(len, replies))
    return replies


@pytest.mark.parametrize(
    "flags", [("-t", 3), ("--stages", 2), ("--tensor-parallel", 2), ("-np", 2, "-c", 1216)]
)
def test_company_changes_no_bit(folder, alone, flags):
    with Server(folder, "--spec", "off", *flags) as server, ThreadPoolExecutor(8) as pool:
        assert [
            choices for choices, _ in pool.map(lambda r: generate(server, r), REQUESTS)
        ] == alone


def test_a_pause_changes_no_bit(folder, alone):
    """The pool has room for both choices' reservations, and not for their replies."""
    with Server(folder, "--spec", "off", "-c", 1120) as server:
        assert generate(server, REQUESTS[1])[0] == alone[1]
        assert re.search(rb"^baton_pauses_total\S* [1-9]", server.get("/metrics").data, re.M)


def test_a_choice_that_is_left_with_part_of_the_input(folder):
    """The first ends at once, and takes with it the last page, which the others had yet to copy."""
    request = {"prompt": tiny.prose(75), "seed": 1, "n": 4, "max_tokens": 1}
    replies = []
    for slots in (1, 4):
        with Server(folder, "-np", slots) as server:
            replies.append(generate(server, request)[0])
            computed = re.search(
                rb"^baton_computed_tokens_total\S* (\d+)", server.get("/metrics").data, re.M
            )
            assert computed and int(computed[1]) > 2 * 76
    assert replies[0] == replies[1]


def test_speculation_changes_no_bit(folder, alone):
    with Server(folder, "--spec", "ngram", "--spec-fixed") as server, ThreadPoolExecutor(8) as pool:
        choices, details = zip(*pool.map(lambda r: generate(server, r), REQUESTS), strict=True)
    assert list(choices) == alone
    assert sum(item["accepted_prediction_tokens"] for item in details) > 0
    assert sum(item["rejected_prediction_tokens"] for item in details) > 0


def test_prompts(folder):
    def rendered(*texts):
        roles = ["system", "user", "assistant", "user"]
        messages = [
            {"role": role, "content": text} for role, text in zip(roles, texts, strict=False)
        ]
        return server.ask("/apply-template", messages=messages)["prompt"]

    with Server(folder) as server:
        assert rendered("a", "b") == "a b</s>"
        assert rendered("a", "b", "c", "d") == "a User: b Assistant: c User: d Assistant:</s>"
        usage = server.ask(COMPLETE, prompt=tiny.prose(2045), ignore_eos=True)["usage"]
        assert (usage["prompt_tokens"], usage["completion_tokens"]) == (2046, 1)
        error = server.post(COMPLETE, {"prompt": tiny.prose(2046)}).json["error"]
        assert error["code"] == "context_length_exceeded"
        error = server.post(COMPLETE, {"prompt": "a", "echo": True, "logprobs": 1}).json["error"]
        assert "no logprobs for its prompt" in error["message"]
