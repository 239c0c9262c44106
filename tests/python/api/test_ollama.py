"""Ollama's protocol."""

import json
import re

import ollama
import pytest

from support.models.tiny_models import IM_END
from support.protocols import (
    BRIEF_THOUGHT,
    ENDLESS,
    OLLAMA_CHAT,
    OLLAMA_GENERATE,
    PORT,
    assert_same_prompt,
    function,
    ollama_client,
    ollama_reply,
)
from support.serving import CHAT, COMPLETE, Server, user, wait_for

SAMPLED = {"seed": 5, "temperature": 1.5, "top_k": 50, "ignore_eos": True}
both_ways = pytest.mark.parametrize("stream", [False, True])


@both_ways
def test_the_text_and_scores_are_a_chats(tiny_server, stream):
    scored = {"logprobs": True, "top_logprobs": 2}
    messages = [{"role": "system", "content": "Be brief."}, *user("Tides?")]
    chat = tiny_server.ask(CHAT, **SAMPLED, **scored, messages=messages, max_tokens=40)
    (choice,) = chat["choices"]
    ask = scored | {"options": SAMPLED | {"num_predict": 40, "num_ctx": 9}, "keep_alive": "5m"}
    chatted = ollama_reply(tiny_server, OLLAMA_CHAT, stream, **ask, messages=messages)
    ask |= {"system": "Be brief.", "prompt": "Tides?", "keep_alive": -1}
    generated = ollama_reply(tiny_server, OLLAMA_GENERATE, stream, **ask)
    assert chatted["message"] == {"role": "assistant", "content": choice["message"]["content"]}
    assert generated["response"] == chatted["message"]["content"]
    for reply in (chatted, generated):
        assert reply["logprobs"] == choice["logprobs"]["content"]
        assert (reply["done_reason"], reply["eval_count"]) == ("length", 40)
        assert reply["prompt_eval_count"] == chat["usage"]["prompt_tokens"]
        assert reply["prompt_eval_cached_count"] > 0 and reply["eval_duration"] > 0


def test_a_raw_prompt_is_a_completions(tiny_server):
    options = SAMPLED | {"num_predict": 20}
    reply = ollama_reply(tiny_server, OLLAMA_GENERATE, prompt="ebb", raw=True, options=options)
    (choice,) = tiny_server.ask(COMPLETE, **SAMPLED, prompt="ebb", max_tokens=20)["choices"]
    assert reply["response"] == choice["text"] and "context" not in reply


def test_context_carries_the_exchange_before(tiny_server):
    def generate(**body):
        reply = ollama_reply(tiny_server, OLLAMA_GENERATE, **body, format={"const": 1})
        return reply, tiny_server.ask("/detokenize", tokens=reply["context"])["content"]

    first, said = generate(prompt="one")
    assert re.search(r"user\none<\|im_end\|>\n.*\n1\s*<\|im_end\|>$", said)
    second, said = generate(prompt="two", context=first["context"])
    assert second["context"][: len(first["context"])] == first["context"] and "two" in said


def test_special_values_of_options(tiny_server):
    def generate(**options):
        options = {"ignore_eos": True, "temperature": 2, "num_predict": 20} | options
        return ollama_reply(tiny_server, OLLAMA_GENERATE, prompt="x" * 2000, options=options)

    assert generate(seed=-1)["response"] != generate(seed=-1)["response"]
    assert generate(seed=0)["response"] == generate(seed=0)["response"]
    for limit in (-1, -2):
        reply = generate(num_predict=limit)
        assert reply["prompt_eval_count"] + reply["eval_count"] == 2048
    reply = generate(stop=["aa"], logit_bias={97: 100})
    assert (reply["response"], reply["done_reason"]) == ("", "stop")


@both_ways
@pytest.mark.parametrize("path", [OLLAMA_CHAT, OLLAMA_GENERATE])
def test_nothing_to_answer_only_loads(tiny_server, stream, path):
    assert ollama_reply(tiny_server, path, stream, model="any")["done_reason"] == "load"


@both_ways
@pytest.mark.parametrize("raw", [False, True])
def test_structured_output(tiny_server, stream, raw):
    reply = ollama_reply(tiny_server, OLLAMA_GENERATE, stream, prompt="x", raw=raw, format=PORT)
    assert json.loads(reply["response"]) == {"port": "Tromsø"}
    ask = {"messages": user("x"), "format": "json", "options": {"logit_bias": {ord("}"): 100}}}
    assert (
        json.loads(ollama_reply(tiny_server, OLLAMA_CHAT, stream, **ask)["message"]["content"])
        == {}
    )


@both_ways
def test_calls_come_whole_with_objects_for_arguments(tiny_server, stream):
    more_calls = {IM_END: -100, ord("<"): 100}
    options = {"tool_choice": "required", "num_predict": 300, "logit_bias": more_calls}
    ask = {"messages": user("x"), "options": options}
    reply = ollama_reply(tiny_server, OLLAMA_CHAT, stream, **ask, tools=[function("tide", PORT)])
    calls = reply["message"]["tool_calls"]
    assert len({call["id"] for call in calls}) == len(calls) > 1
    assert [call["function"] for call in calls] == [
        {"index": index, "name": "tide", "arguments": {"port": "Tromsø"}}
        for index in range(len(calls))
    ]
    cut = ollama_reply(tiny_server, OLLAMA_CHAT, stream, **ask, tools=[function("note", ENDLESS)])
    assert (cut["message"], cut["done_reason"]) == ({"role": "assistant", "content": ""}, "length")


def test_a_history_is_the_same_prompt_as_a_chats(tiny_server):
    def history(arguments, **named):
        call = {"function": {"name": "tide", "arguments": arguments}}
        return [
            *user("Brest?"),
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "content": "High", **named},
        ]

    tools = [function("tide", PORT)]
    body = {"messages": history({"port": "Brest", "day": 1}, tool_name="tide"), "tools": tools}
    messages = history('{"port": "Brest", "day": 1}', name="tide")
    assert_same_prompt(tiny_server, OLLAMA_CHAT, body, messages=messages, tools=tools)


def test_a_side_request_and_a_new_num_ctx_leave_the_chat_in_the_cache(tiny_server):
    def ask(text, window):
        options = {"num_predict": 1, "num_ctx": window}
        return ollama_reply(tiny_server, OLLAMA_CHAT, messages=user(text), options=options)

    first = ask("flood " * 60, 512)
    ask("Make a title. " * 20, 1024)
    assert ask("flood " * 61, 2048)["prompt_eval_cached_count"] >= first["prompt_eval_count"] - 32


@both_ways
def test_thinking(thinking_server, stream):
    def chat(think):
        ask = {"messages": user("x"), "format": PORT, "options": BRIEF_THOUGHT}
        said = ollama_reply(thinking_server, OLLAMA_CHAT, stream, **ask, think=think)["message"]
        assert json.loads(said["content"]) == {"port": "Tromsø"}
        return said

    assert set(chat(True)["thinking"]) == set(chat("low")["thinking"]) == {"a"}
    assert "thinking" not in chat(False)
    assert "thinking" in thinking_server.ask("/api/show", model="any")["capabilities"]


def test_the_model_as_the_official_client_sees_it(tiny_server):
    client = ollama_client(tiny_server)
    (listed,), (running,) = client.list().models, client.ps().models
    assert listed.model == running.model == "org/tiny:Q8_0"
    assert re.fullmatch("[0-9a-f]{64}", listed.digest) and running.context_length == 2048
    assert (listed.details.family, listed.details.quantization_level) == ("llama", "Q8_0")
    shown = client.show(listed.model)
    assert re.search(r"^num_ctx 2048$", shown.parameters, re.M) and ".Suffix" not in shown.template
    assert shown.modelinfo["llama.context_length"] == 2048
    assert shown.capabilities == ["completion", "tools"]
    assert tiny_server.ask("/api/show", name="old")["template"] == shown.template
    assert re.fullmatch(r"\d+\.\d+\.\d+", tiny_server.get("/api/version").json["version"])


def test_a_pull_confirms_the_served_model_and_fetches_no_other(tiny_server):
    client = ollama_client(tiny_server)
    assert client.pull("org/tiny:Q8_0").status == "success"
    assert [line.status for line in client.pull("org/tiny:Q8_0:latest", stream=True)] == ["success"]
    with pytest.raises(ollama.ResponseError, match="starts a download.*404"):
        client.pull("org/tiny")


@both_ways
def test_a_long_prompt_is_refused_and_never_cut(tiny_server, stream):
    with pytest.raises(ollama.ResponseError, match="maximum context length is 2048 .*400"):
        list(ollama_client(tiny_server).chat("any", user("x" * 3000), stream=stream))


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (OLLAMA_CHAT, {"messages": [{"role": "user", "images": ["AA=="]}]}, "does not read images"),
        (OLLAMA_GENERATE, {"images": ["AA=="]}, "does not read images"),
        (OLLAMA_CHAT, {"messages": [{"role": "narrator"}]}, "'messages[0].role'"),
        (OLLAMA_CHAT, {"format": "yaml"}, "'format'"),
        (OLLAMA_CHAT, {"format": {"type": "string", "pattern": "^[a-"}}, "pattern"),
        (OLLAMA_CHAT, {"think": 3}, "'think'"),
        (OLLAMA_CHAT, {"options": {"mirostat": 2}}, "'options.mirostat' is not supported"),
        (OLLAMA_CHAT, {"options": {"num_predict": -3}}, "'options.num_predict'"),
        (OLLAMA_GENERATE, {"template": "Q: {{ .Prompt }}"}, "'template' is not supported"),
        (OLLAMA_GENERATE, {"context": [1, 10**6]}, "'context[1]'"),
        (OLLAMA_GENERATE, {"suffix": "end"}, "cannot fill in the middle"),
    ],
)
def test_refusals_name_the_cause(tiny_server, path, body, words):
    reply = tiny_server.post(path, {"messages": user("x"), "prompt": "x"} | body)
    assert reply.status == 400 and words in reply.json["error"], reply.data


def test_the_clients_own_description_of_a_function(tiny_server):
    def moor(berth: bool | int, tug: None = None):
        """Moors."""

    quotes = {ord(character): 9 for character in '"}'}
    options = {"tool_choice": "required", "seed": 1, "logit_bias": quotes, "num_predict": 150}
    reply = ollama_client(tiny_server).chat("any", user("x"), tools=[moor], options=options)
    assert isinstance(reply.message.tool_calls[0].function.arguments["berth"], int)


def test_a_request_to_unload_does_so(tiny_model):
    with Server(tiny_model, env={"MALLOC_PERTURB_": "165"}) as server:  # Spoils what is freed.
        client = ollama_client(server)
        listed = server.get("/v1/models").json
        for keep_alive in (0, "0s", "0m0.0s"):
            assert client.generate("any", keep_alive="30m").done_reason == "load"
            assert client.ps().models
            assert client.generate("any", keep_alive=keep_alive).done_reason == "unload"
            wait_for(lambda: not client.ps().models)
        wait_for(lambda: server.log.count("unloaded tiny\n") == 3)
        assert server.get("/v1/models").json == listed
        assert client.chat("any", [], keep_alive=0).done_reason == "unload"
        assert not client.ps().models and server.get("/health").status == 200
        answer = client.generate("any", "x", keep_alive=0, options={"num_predict": 2})
        assert answer.eval_count == 2


def test_only_an_admin_may_unload(tiny_model):
    with Server(tiny_model, "--api-key", "user", "--admin-key", "admin") as server:
        statuses = [
            server.request(
                "POST", OLLAMA_CHAT, {"keep_alive": 0}, f"Authorization: Bearer {key}\r\n"
            ).status
            for key in ("user", "admin")
        ]
        assert statuses == [403, 200]
