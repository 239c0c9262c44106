"""The index in docs/testing.md, and those of its tests that belong to no other file."""

import itertools
import json
import re

import numpy as np
import pytest

from support.metrics import counter
from support.models import tiny_models
from support.models.tiny_models import random_tokens
from support.paths import ROOT
from support.serving import CHAT, COMPLETE, Server, read_reply, user, wait_for

LETTERS = {str(token): 100 for token in range(ord("A"), ord("Z") + 1)}


def test_the_index_names_tests_that_exist():
    lines = (ROOT / "docs/testing.md").read_text().partition("## Common faults")[2].splitlines()
    rows = [line for line in lines if line.startswith("| ") and not line.startswith("| fault")]
    assert len(rows) > 50
    for row in rows:
        named = re.findall(r"`([\w.]+) (\w+)`", row.split(" | ")[-1])
        assert named, row
        for file, name in named:
            if file.endswith(".c"):
                (source,) = ROOT.glob(f"tests/unit/**/{file[:-2]}_test.c")
                assert f"static void {name}(void **state)" in source.read_text(), row
            else:
                (source,) = ROOT.glob(f"tests/python/*/test_{file}.py")
                assert f"def test_{name}(" in source.read_text(), row


@pytest.fixture(scope="module")
def extreme(tmp_path_factory):
    """Its logits are millions apart, and after token 1 they are NaN."""
    tensors = tiny_models.gguf_tensors(tiny_models.make_config("llama"), 0)
    table = tensors["token_embd.weight"].copy()
    changed = {"output.weight": table * np.float32(1e8), "token_embd.weight": table}
    table[1] = np.nan
    path = tiny_models.write_gguf(tmp_path_factory.mktemp("extreme") / "m.gguf", tensors=changed)
    with Server(path, "-c", 512) as server:
        yield server


def test_logprobs_are_finite_and_nan_fails_its_own_request(extreme):
    ask = {"max_tokens": 1, "logprobs": 5, "temperature": 0, "ignore_eos": True}
    failed = extreme.post(COMPLETE, ask | {"prompt": [1]})
    assert failed.status == 500 and "NaN" in failed.json["error"]["message"]
    (choice,) = extreme.ask(COMPLETE, **ask, prompt="x")["choices"]
    assert sorted(choice["logprobs"]["top_logprobs"][0].values()) == [-9999] * 4 + [0]


def test_the_pool_is_whole_after_twenty_times_its_size(extreme):
    """A third of the requests finish, a third fail and a third are abandoned."""
    for index in range(54):
        prompt = [max(token, 2) for token in random_tokens(200, seed=index)]
        body = {
            "prompt": prompt + [1] * (index % 3 == 1),
            "max_tokens": 5,
            "logit_bias": {1: False},
        }
        with extreme.send(COMPLETE, body) as connection:
            assert index % 3 == 2 or read_reply(connection).status == (200, 500)[index % 3]
    assert extreme.ask(COMPLETE, prompt=[2] * 511)["usage"]["total_tokens"] == 512
    wait_for(
        lambda: counter(extreme, "kv_used_tokens") == counter(extreme, "kv_reserved_tokens") == 0
    )


@pytest.mark.parametrize("kind", ["input_audio", "file", "video_url", "unheard-of"])
def test_a_part_of_another_type_is_not_dropped(tiny_server, kind):
    prompt = tiny_server.ask("/apply-template", messages=user([{"type": kind, kind: {}}]))["prompt"]
    assert (f'"type": "{kind}"' if kind == "unheard-of" else "was attached here") in prompt


def shaped(server, schema, **fields):
    shape = {"type": "json_schema", "json_schema": {"schema": schema}}
    reply = server.ask(CHAT, messages=user("x"), response_format=shape, max_tokens=400, **fields)
    (choice,) = reply["choices"]
    assert choice["finish_reason"] == "stop"
    return json.loads(choice["message"]["content"])


def test_references_resolve_in_any_order_and_nesting(tiny_server):
    def holding(key, target):
        return {"type": "object", "properties": {key: {"$ref": target}}, "required": [key]}

    definitions = {
        "a": holding("b", "#/$defs/b"),
        "b": holding("c", "#/$defs/c/$defs/x~1y") | {"additionalProperties": False},
        "c": {"$defs": {"x/y": {"$ref": "#/$defs/d/properties/e"}}},
        "d": {"properties": {"e": {"const": 7}}},
    }
    for order in itertools.permutations(definitions.items()):
        members = [("$ref", "#/$defs/a"), ("$defs", dict(order))]
        for schema in (dict(members), dict(reversed(members))):
            assert shaped(tiny_server, schema, seed=1)["b"] == {"c": 7}


@pytest.mark.parametrize("space", " \n\t")
def test_a_model_that_loves_whitespace_still_closes_its_object(tiny_server, space):
    schema = {"properties": {"z": {"enum": [1]}, "a": {"type": "array", "maxItems": 0}}}
    schema |= {"required": ["z", "a"], "additionalProperties": False}
    assert shaped(tiny_server, schema, logit_bias={ord(space): 100}) == {"z": 1, "a": []}


def test_greedy_text_is_the_same_beside_seven_others(tiny_model):
    prompts = [random_tokens(10 + 13 * index, seed=index) for index in range(8)]
    ask = {"temperature": 0, "max_tokens": 200, "ignore_eos": True, "logprobs": 1}
    flags = ["-c", 4096, "--kv-reuse", "off", "--spec", "off", "--batch-wait-ms", 60000]
    with Server(tiny_model, *flags, "-np", 1) as server:
        (alone,) = server.ask(COMPLETE, **ask, prompt=prompts[0])["choices"]
        before = counter(server, "steps_total")
        server.ask("/slots", count=8)
        assert server.ask(COMPLETE, **ask, prompt=prompts)["choices"][0] == alone
        assert counter(server, "steps_total") - before < 2 * 200


def test_greedy_text_and_caps_are_the_same_with_any_number_of_guesses(tiny_model):
    """The longest caps run into the end of the context."""
    ask = {"prompt": "x", "temperature": 0, "logprobs": 1, "logit_bias": LETTERS}
    ask |= {"repeat_penalty": 1.1}
    caps = {0: 0, 1: 1, 2: 2, -1: 63, None: 63, 2**40: 63}
    expected = {}
    for most in range(9):
        flags = ["-c", 64, "--quant", "q4_0", "--spec-fixed", "--spec-max", most]
        with Server(tiny_model, *flags, "--spec-deadline-ms", 100_000) as server:
            for cap, count in caps.items():
                reply = server.ask(COMPLETE, **ask, max_tokens=cap)
                assert reply["choices"] == expected.setdefault(cap, reply["choices"])
                assert reply["usage"]["completion_tokens"] == count
            accepted = reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"]
            assert (accepted > 0) == (most > 0)
        text = expected[None][0]["text"]
        ask["prediction"] = {"type": "content", "content": text[:30] + "?" + text[31:] + "ABC"}


def test_a_busy_server_refuses_what_can_never_fit_and_answers_probes(tiny_model):
    """Nothing runs until a second slot's request comes."""
    short = {"prompt": "x", "max_tokens": 1}
    flags = ["-c", 256, "-np", 2, "--batch-wait-ms", 60000]
    with Server(tiny_model, *flags) as server:
        assert server.get("/v1/models").json["data"][0]["max_model_len"] == 256
        waiting = [server.send(COMPLETE, short | {"session_id": "s"}) for _ in range(200)]
        wait_for(lambda: counter(server, "waiting_requests") == 199)
        assert server.get("/health").status == 200
        refused = server.post(COMPLETE, {"prompt": [1] * 257})
        assert (refused.status, refused.json["error"]["code"]) == (400, "context_length_exceeded")
        server.ask(COMPLETE, **short)
        assert [read_reply(connection).status for connection in waiting] == [200] * 200


def test_health_is_503_while_a_step_is_overdue(tiny_model):
    flags = ["-c", 1 << 18, "--device", "reference", "--stall-timeout", 0.001]
    with Server(tiny_model, *flags) as server:
        assert server.get("/health").status == 200
        with server.send(COMPLETE, {"prompt": [1] * 200_000}):
            reply = wait_for(lambda: (got := server.get("/health")).status == 503 and got)
            assert "stalled" in reply.json["error"]["message"]
        wait_for(lambda: server.get("/health").status == 200)
