"""Every bad request gets a 4xx in OpenAI's envelope that names what is wrong."""

import copy
import json
import random

import pytest

from support.serving import CHAT, COMPLETE, Server, encode, read_reply, user

GOOD = {
    CHAT: {"messages": user("x"), "max_tokens": 1, "stream": True},
    COMPLETE: {"prompt": "x", "max_tokens": 1, "stream": True},
}
NOT_NUMBERS = ["1x", "true", True, [1], {}]
NOT_INTEGERS = [*NOT_NUMBERS, 1.5, 2**64, -(2**63) - 1, 1e300]
NOT_BOOLS = ["yes", "1", 1, 0, []]
BAD_NAMES = [1, "a\0b", "x" * 1025]
BAD_ON_BOTH = {
    "model": [1, []],
    "temperature": [*NOT_NUMBERS, -0.001, 101, 1e39, 10**30],
    "top_p": [*NOT_NUMBERS, -0.1, 1.00000001],
    "min_p": [*NOT_NUMBERS, -0.1, 1.1],
    "top_k": [*NOT_INTEGERS, -2, 2**31, 2**32 + 1],
    "repeat_penalty": [*NOT_NUMBERS, -1, 1e-60],
    "repetition_penalty": [-1],
    "repeat_last_n": [*NOT_INTEGERS, -2, 2**32],
    "presence_penalty": [*NOT_NUMBERS, 2.1, -2.1],
    "frequency_penalty": [*NOT_NUMBERS, 2.1, -2.1],
    "max_tokens": [*NOT_INTEGERS, -2, 2**63],
    "max_completion_tokens": [*NOT_INTEGERS, -2],
    "n": [*NOT_INTEGERS, -1, 129, 2**32 + 1],
    "best_of": [2, -1],
    "seed": NOT_INTEGERS,
    "stop": [1, {"a": 1}, [1], [[-1]], ["x"] * 257],
    "logit_bias": [
        *[[1], [[1]], [[9999, 1]], "x", {"1": 101}, {"x": 101}, {"1": "x"}, {"1": True}],
        *[{key: 1} for key in ("-1", "9999", str(2**32 + 1), "9" * 30)],
    ],
    "stream": NOT_BOOLS,
    "ignore_eos": NOT_BOOLS,
    "echo": NOT_BOOLS,
    "stream_options": [True, {"include_usage": 1}],
    "session_id": BAD_NAMES,
    "prompt_cache_key": BAD_NAMES,
    "cache_salt": BAD_NAMES,
    "response_format": [{"type": "yaml"}, {"type": "json_schema"}, "text"],
    "suffix": ["x"],
    "grammar": [1, {}],
    "guided_json": [1],
    "guided_choice": [[1], "a"],
    "structured_outputs": [{"a": 1}, 1, {"regex": 1}],
    "modalities": [["text", "audio"]],
    "mirostat": [2],
    "typical_p": [*NOT_NUMBERS, -0.1, 1.1],
    "xtc_probability": [*NOT_NUMBERS, -0.1, 1.1],
    "dry_multiplier": [*NOT_NUMBERS, -1],
    "dry_allowed_length": [*NOT_INTEGERS, -1, 1025],
    "samplers": [1, "z", [1], [None], ["top_k"] * 17, "top_k;magic"],
    "min_tokens": [*NOT_INTEGERS, -1],
    "stop_token_ids": [1, [-1], [9999], ["x"]],
}
TOOL = {"type": "function", "function": {"name": "f"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
BAD_ON_CHAT = {
    "messages": [None, [], "x", {}, [1], [None], [{}]],
    "logprobs": ["yes", 1, []],
    "top_logprobs": [*NOT_INTEGERS, -1, 21, 1],
    "echo": [True],
    "tools": [{"a": 1}, [1], [{}], [{"type": "unheard_of"}], [{"function": {"name": 1}}]]
    + [[{"function": {"name": name}}] for name in ("", "a\0b")],
    "tool_choice": ["required", TOOL, "other", 1],
    "functions": [{"a": 1}, [{"name": ""}]],
    "parallel_tool_calls": NOT_BOOLS,
    "add_generation_prompt": NOT_BOOLS,
    "continue_final_message": [True],
    "reasoning_effort": [1],
    "chat_template_kwargs": [[1], {"messages": []}, {"bos_token": "x"}],
}
BAD_ON_COMPLETION = {
    "prompt": [None, "", 1, {}, [], [[]], [-1], [9999], [2**32], [1.5], [1, "x"], ["x", 1]]
    + [["x", None], [[[1]]], ["x"] * 2049],
    "logprobs": ["x", [1], {}, 1.5, 2**64, -1, 21],
    "top_logprobs": [1],
}


def refusal(reply, status=400):
    assert reply.status == status, reply.data
    error = reply.json["error"]
    assert list(error) == ["message", "type", "param", "code"]
    assert error["type"] == "invalid_request_error" and error["message"]
    return error


@pytest.mark.parametrize(
    ("path", "key", "values"),
    [
        pytest.param(path, key, values, id=f"{path} {key}")
        for path, table in [
            (CHAT, BAD_ON_BOTH),
            (COMPLETE, BAD_ON_BOTH),
            (CHAT, BAD_ON_CHAT),
            (COMPLETE, BAD_ON_COMPLETION),
        ]
        for key, values in table.items()
    ],
)
def test_a_bad_value_is_named(tiny_server, path, key, values):
    for value in values:
        error = refusal(tiny_server.post(path, GOOD[path] | {key: value}))
        assert error["param"].startswith(key) and key in error["message"], value


@pytest.mark.parametrize(
    ("message", "place"),
    [
        ({"role": "robot", "content": "x"}, "role"),
        ({"role": "user\0", "content": "x"}, "role"),
        ({"role": "user", "contents": "x"}, "content"),
        ({"role": "user", "content": 1}, "content"),
        ({"role": "user", "content": [1]}, "content[0]"),
        ({"role": "user", "content": [IMAGE]}, "content[0].image_url.url"),
        ({"role": "user", "content": [{"type": "text", "txt": "x"}]}, "content[0].text"),
        ({"role": "user", "content": "x", "tool_calls": [TOOL]}, "tool_calls"),
        ({"role": "assistant", "tool_calls": ["f"]}, "tool_calls[0]"),
        ({"role": "user", "function_call": {"name": "f"}}, "function_call"),
    ],
)
def test_a_bad_message_is_named_in_full(tiny_server, message, place):
    for path in (CHAT, "/apply-template", "/v1/fit"):
        error = refusal(tiny_server.post(path, {"messages": [*user("x"), message]}))
        assert error["param"] == f"messages[1].{place}"


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/tokenize", {}, "content"),
        ("/tokenize", {"content": [1]}, "content"),
        ("/tokenize", {"content": "x", "add_special": 1}, "add_special"),
        ("/detokenize", {}, "tokens"),
        ("/detokenize", {"tokens": "1"}, "tokens"),
        ("/detokenize", {"tokens": [1, 2**32 + 1]}, "tokens[1]"),
        ("/detokenize", {"tokens": [None]}, "tokens[0]"),
        ("/v1/fit", {"prompt": ["a", "b"]}, "prompt"),
        ("/slots", {}, "count"),
        ("/slots", {"count": 0}, "count"),
        ("/slots", {"count": 2**32 + 1}, "count"),
        (COMPLETE, b'{"prompt":"x","top_p":NaN}', "top_p"),
        (COMPLETE, b'{"prompt":"x","temperature":1e999}', "temperature"),
        (COMPLETE, b'{"prompt":"\xff"}', "prompt"),
        (COMPLETE, b'{"prompt":' + b"[" * 100_000, "prompt"),
        *[(COMPLETE, body, None) for body in (b"", b"null", b"[]", b"{", b'{"prompt":"x"}x')],
    ],
    ids=lambda value: str(value)[:30],
)
def test_other_bad_bodies(tiny_server, path, body, param):
    assert refusal(tiny_server.post(path, body))["param"] == param


@pytest.mark.parametrize("path", [CHAT, COMPLETE])
def test_what_is_harmless_is_accepted(tiny_server, path):
    nulls = dict.fromkeys([*BAD_ON_BOTH, *BAD_ON_CHAT, *BAD_ON_COMPLETION])
    off = {"response_format": {"type": "text"}, "suffix": "", "typical_p": 1.0, "best_of": 1}
    for extra in (nulls, off, {"unknown": {"a": [1]}, "store": False}):
        assert tiny_server.post(path, extra | GOOD[path]).events[-1] == "[DONE]"
    assert tiny_server.post(path, b"\xef\xbb\xbf" + encode(GOOD[path])).status == 200
    for headers in (
        "Content-Type: application/x-www-form-urlencoded\r\n",
        "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n",
        "Expect: 100-continue\r\nAuthorization: Bearer x\r\n",
    ):
        assert tiny_server.request("POST", path, GOOD[path], headers).events[-1] == "[DONE]"


def test_unknown_routes_and_methods(tiny_server):
    for path in ("/web/absent.js", "/v1", "/healthy", "/v3/health", "/%ff%0a"):
        refusal(tiny_server.get(path), 404)
    refusal(tiny_server.post("/v1/nothing", {"a": "x" * 100_000}), 404)
    for method, path, allowed in [("GET", CHAT, "POST"), ("DELETE", "/slots", "GET, POST")]:
        reply = tiny_server.request(method, path)
        refusal(reply, 405)
        assert reply.headers["Allow"] == allowed
    with tiny_server.send("/health", method="HEAD") as connection:
        assert connection.recv(1000).startswith(b"HTTP/1.1 200 ")


def test_the_body_limit(tiny_model):
    def raw(rest):
        with server.connect() as connection:
            connection.sendall(b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\n" + rest)
            return read_reply(connection)

    def chunked(body):
        return raw(b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))

    largest = b'{"content":"a"}'.ljust(1 << 20)
    with Server(tiny_model, "-c", 256, "--max-body-mib", 1) as server:
        assert server.post("/tokenize", largest).json == chunked(largest).json == {"tokens": [97]}
        assert "1 MiB" in refusal(server.post("/tokenize", largest + b" "), 413)["message"]
        refusal(server.post("/tokenize", largest * 20), 413)
        refusal(chunked(largest + b" "), 413)
        refusal(raw(b"Content-Length: 99999999999\r\n\r\n"), 413)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_no_mutation_of_a_good_request_is_a_server_error(tiny_server):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    settings = {"n": 2, "seed": 1, "stop": ["ab", [1, 2]], "logit_bias": {"5": 1}, "stream": False}
    settings |= {key: 1 for key in BAD_ON_BOTH if key.endswith(("penalty", "_p", "_k", "ture"))}
    settings |= {"stream_options": {"include_usage": True}, "session_id": "s", "cache_salt": "t"}
    messages = [*user([{"type": "text", "text": "x"}]), {"role": "assistant", "tool_calls": [call]}]
    chat = {"messages": messages, "logprobs": True, "top_logprobs": 2, "tools": [TOOL]}
    chat |= settings | {"tool_choice": "none", "chat_template_kwargs": {"a": 1}}
    completion = settings | {"prompt": [[1, 2], "x"], "logprobs": 2, "echo": True}
    starts = [(CHAT, chat), (COMPLETE, completion), ("/v1/fit", chat), ("/apply-template", chat)]
    starts += [("/tokenize", {"content": "x"}), ("/detokenize", {"tokens": [1, 2]})]
    values = [None, True, False, 0, -1, 1, 2, 20, 100, 0.01, 1e-45, -1e308, 2**31, 2**63, 2**64]
    values += ["", "\0", "\ud83c", "<|im_end|>", "text", [], [[]], [None], {}, {"": {}}, 272, 319]
    generator = random.Random(2)
    statuses = []
    for _ in range(1500):
        path, body = copy.deepcopy(generator.choice(starts))
        for _ in range(generator.randint(1, 2)):
            holder, key = generator.choice(list(places(body)))
            holder[key] = copy.deepcopy(generator.choice(values))
        data = json.dumps(body).encode()
        if generator.random() < 0.2:
            at = generator.randrange(1, len(data))
            data = data[:at] + generator.randbytes(generator.randint(0, 1)) + data[at + 1 :]
        reply = tiny_server.post(path, b'{"max_completion_tokens":2,' + data[1:])
        statuses.append(reply.status)
        if reply.status != 200:
            refusal(reply)
        elif reply.headers["Content-Type"] == "text/event-stream":
            assert reply.events[-1] == "[DONE]", data
        else:
            assert "error" not in reply.json, data
    assert statuses.count(200) > 200 and statuses.count(400) > 200
