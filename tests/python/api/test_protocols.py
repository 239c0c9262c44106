"""What every protocol must do, each in its own words: refuse, wait, fail late and stop early."""

import copy
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anthropic
import ollama
import openai
import pytest

from support import protocols
from support.load import ROOMY, running
from support.protocols import LLAMA, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, PORT, RESPONSES
from support.serving import Server, read_reply, user, wait_for


@dataclass
class Protocol:
    path: str
    prompt: str  # The field that holds it.
    limit: dict  # Of two tokens.
    heartbeat: bytes
    fold: object  # From a stream to the count of tokens that it ends with.
    explain: object  # From an error's body to its message.

    def body(self, text="x", **more):
        prompt = user(text) if self.prompt == "messages" else text
        return {self.prompt: prompt, "stream": False} | self.limit | more


def anthropic_error(body):
    if body["error"]["type"] != "request_too_large":  # The API has it, and the SDK's types do not.
        protocols.strictly(anthropic.types.ErrorResponse, body)
    return body["error"]["message"]


def openai_error(body):
    return protocols.strictly(openai.types.ErrorObject, body["error"]).message


def llama_error(body):
    assert isinstance(body["error"]["code"], int) and body["error"]["type"].endswith("_error")
    return body["error"]["message"]


def ollama_protocol(path, prompt):
    return Protocol(
        path,
        prompt,
        {"options": {"num_predict": 2, "ignore_eos": True}},
        b'"done":false}\n',
        lambda reply: protocols.fold_lines(protocols.lines(reply))["eval_count"],
        lambda body: body["error"] + "",
    )


def folding(fold):
    return lambda reply: fold(protocols.named_events(reply))["usage"]["output_tokens"]


EVERY = [
    Protocol(
        MESSAGES,
        "messages",
        {"max_tokens": 2, "ignore_eos": True},
        b'event: ping\ndata: {"type":"ping"}\n\n',
        folding(protocols.fold_message),
        anthropic_error,
    ),
    Protocol(
        RESPONSES,
        "input",
        {"max_output_tokens": 2, "ignore_eos": True},
        b"event: response.in_progress\n",
        folding(protocols.fold_response),
        openai_error,
    ),
    ollama_protocol(OLLAMA_CHAT, "messages"),
    ollama_protocol(OLLAMA_GENERATE, "prompt"),
    Protocol(
        LLAMA,
        "prompt",
        {"n_predict": 2, "ignore_eos": True},
        b": waiting\n\n",
        lambda reply: reply.events[-1]["tokens_predicted"],
        llama_error,
    ),
]
every = pytest.mark.parametrize("protocol", EVERY, ids=lambda protocol: protocol.path)


@pytest.fixture(scope="module")
def one_slot(tiny_model):
    flags = ["-np", 1, "--header-wait", 0, "--heartbeat", 0.02, "--max-body-mib", 1]
    with Server(tiny_model, *ROOMY, *flags) as server:
        yield server


@every
def test_every_refusal_speaks_the_routes_protocol(one_slot, protocol):
    def refused(status, reply):
        assert reply.status == status
        words = protocol.explain(reply.json)
        assert "context" not in words and "too long" not in words
        return words

    assert "JSON object" in refused(400, one_slot.post(protocol.path, []))
    assert refused(400, one_slot.post(protocol.path, b"{"))
    assert "use POST" in refused(405, one_slot.get(protocol.path))
    assert "1 MiB" in refused(413, one_slot.post(protocol.path, b" " * (2 << 20)))


def test_so_does_a_route_that_is_not_there(tiny_server):
    reply = tiny_server.post("/v1/messages/batches", {})
    assert (reply.status, reply.json["error"]["type"]) == (404, "not_found_error")
    assert "no route" in tiny_server.post("/api/create", {}).json["error"]
    assert tiny_server.get("/v1/responses/resp_1").json["error"]["code"] == "not_found"


@every
def test_headers_and_queries_change_nothing(tiny_server, protocol):
    headers = "Accept: application/json\r\nAuthorization: Bearer a\r\nx-api-key: b\r\n"
    headers += "anthropic-version: 2099-01-01\r\nanthropic-beta: any\r\nUpgrade: h2c\r\n"
    body = protocol.body("a\0b \ud83c", stream=True, model="any", unknown=[1], stop=None)
    reply = tiny_server.request("POST", f"{protocol.path}?beta=true", body, headers)
    assert protocol.fold(reply) == 2


@every
@pytest.mark.parametrize("stream", [False, True])
def test_heartbeats_carry_a_wait_in_the_queue(one_slot, protocol, stream):
    beat = protocol.heartbeat if stream else b"1\r\n \r\n"
    with running(one_slot):
        waiting = one_slot.send(protocol.path, protocol.body(stream=stream))
        wait_for(lambda: waiting.recv(1 << 16, socket.MSG_PEEK).count(beat) >= 3)
    with waiting:
        reply = read_reply(waiting)
    assert protocol.fold(reply) == 2 if stream else reply.json["model"]


@every
def test_heartbeats_carry_a_prefill_and_a_hang_up_keeps_its_work(one_slot, protocol):
    body = protocol.body("x" * 120_000, stream=True, cache_salt=protocol.path)

    def progress(key):
        return sum(slot[key] for slot in one_slot.busy_slots())

    with one_slot.send(protocol.path, body) as first:
        wait_for(lambda: progress("computed_tokens") > 1000)
        first.recv(1 << 20)
        wait_for(lambda: first.recv(1 << 20, socket.MSG_PEEK).count(protocol.heartbeat) >= 2)
        assert progress("generated_tokens") == 0
    wait_for(lambda: not one_slot.busy_slots())
    with one_slot.send(protocol.path, body):
        assert wait_for(lambda: progress("cached_tokens")) > 900
    wait_for(lambda: not one_slot.busy_slots())


def test_a_failure_after_the_headers_makes_every_client_raise(tiny_model):
    flags = ["-np", 1, "--header-wait", 0, "--heartbeat", 0.02, "--admission-timeout", 0.2]
    ask = {"model": "any", "stream": True}
    with Server(tiny_model, *ROOMY, *flags) as server, running(server):
        stream = protocols.anthropic_client(server).messages.create(
            **ask, messages=user("x"), max_tokens=1
        )
        with pytest.raises(anthropic.APIStatusError, match="rate_limit_error"):
            list(stream)
        stream = server.client().chat.completions.create(**ask, messages=user("x"))
        with pytest.raises(openai.APIError, match="KV token budget"):
            list(stream)
        stream = server.client().responses.create(**ask, input="x")
        seen = []
        with pytest.raises(openai.APIError, match="KV token budget"):
            for event in stream:
                seen.append(event)
        assert seen[-1].response.error.code == "rate_limit_exceeded"
        with pytest.raises(ollama.ResponseError, match="KV token budget"):
            list(protocols.ollama_client(server).chat(**ask, messages=user("x")))
        assert server.post(LLAMA, ask | {"prompt": "x"}).events[-1]["error"]["code"] == 429


def test_a_shutdown_in_mid_reply_is_an_error_and_no_ending(tiny_model):
    unlimited = {"max_tokens": None, "max_output_tokens": None, "n_predict": None}
    unlimited |= {"options": {"ignore_eos": True, "logit_bias": {97: 100}}, "logit_bias": {97: 100}}
    with Server(tiny_model, *ROOMY, "-np", len(EVERY), "--grace", 0) as server:
        streams = [server.send(each.path, each.body(stream=True) | unlimited) for each in EVERY]
        for stream in streams:
            wait_for(lambda stream=stream: b'"a"' in stream.recv(1 << 16, socket.MSG_PEEK))
        server.process.terminate()
        with ThreadPoolExecutor(len(EVERY)) as pool:
            replies = list(pool.map(read_reply, streams))
        assert server.process.wait() == 0
    for protocol, reply, stream in zip(EVERY, replies, streams, strict=True):
        stream.close()
        last = reply.data.strip().split(b"\n")[-1].removeprefix(b"data: ")
        assert protocol.explain(json.loads(last))


RICH = {
    "temperature": 0.5,
    "top_logprobs": 1,
    "logprobs": True,
    "stop_sequences": ["z"],
    "system": "s",
    "instructions": "s",
    "chat_template_kwargs": {"a": 1},
}
TEXT = [{"type": "text", "text": "x"}]
TOOL = {"type": "function", "name": "t", "description": "d", "parameters": PORT}
SAMPLES = {
    MESSAGES: {
        "system": TEXT,
        "tools": [{"name": "t", "input_schema": PORT}],
        "tool_choice": {"type": "tool", "name": "t"},
        "thinking": {"type": "enabled", "budget_tokens": 1},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": PORT}},
        "messages": [
            *user([{"type": "document", "source": {"type": "content", "content": TEXT}}]),
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "x"},
                    {"type": "tool_use", "id": "a", "name": "t", "input": {"a": 1}},
                ],
            },
            *user([{"type": "tool_result", "tool_use_id": "a", "content": TEXT}]),
        ],
    },
    RESPONSES: {
        "tools": [
            {"type": "namespace", "name": "n", "description": "d", "tools": [TOOL]},
            {"type": "custom", "name": "c", "format": {"syntax": "lark", "definition": "d"}},
        ],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [TOOL]},
        "text": {"format": {"type": "json_schema", "schema": PORT}},
        "include": ["x"],
        "input": [
            *user(TEXT),
            {"type": "reasoning", "summary": TEXT, "content": TEXT},
            {"type": "function_call", "call_id": "a", "namespace": "n", "name": "t"},
            {"type": "custom_tool_call", "call_id": "b", "name": "c", "input": "x"},
            {"type": "function_call_output", "call_id": "a", "output": TEXT},
            {"type": "additional_tools", "tools": [TOOL]},
        ],
    },
    OLLAMA_CHAT: {
        "tools": [protocols.function("t", PORT)],
        "think": "low",
        "format": PORT,
        "messages": [
            {"role": "user", "content": "x", "images": []},
            {"role": "assistant", "thinking": "x", "tool_calls": [{"function": {"name": "t"}}]},
            {"role": "tool", "content": "x", "tool_name": "t"},
        ],
    },
    OLLAMA_GENERATE: {"suffix": "", "raw": False, "context": [1, 2], "format": "json"},
    LLAMA: {"prompt": [["x", 1], "y"], "logit_bias": [[1, 2]], "n_probs": 1, "stop": ["z", [3]]},
}
ODD = [None, True, -1, 2**64, 0.5, "", "\0", "text", [], [[]], [None], {}, {"type": "text"}]


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@every
def test_no_value_in_any_place_is_more_than_a_400(tiny_server, protocol):
    sample = json.loads(json.dumps(protocol.body() | RICH | SAMPLES[protocol.path]))
    assert tiny_server.post(protocol.path, sample).status == 200
    chance, statuses = random.Random(1), []
    for index in range(len(list(places(sample)))):
        for odd in chance.sample(ODD, 4):
            body = copy.deepcopy(sample)
            holder, key = list(places(body))[index]
            holder[key] = odd
            reply = tiny_server.post(protocol.path, body | protocol.limit)
            statuses.append(reply.status)
            assert reply.status == 200 or (reply.status == 400 and protocol.explain(reply.json)), (
                body
            )
    assert statuses.count(200) > 10 and statuses.count(400) > 10
