"""Tools, reasoning and shaped answers from a running server, through the official client."""

import json
import re

import jsonschema
import openai
import pydantic
import pytest

from support.chat.replying import OWN, all_templates, tool, write_model
from support.metrics import metric
from support.serving import CHAT, COMPLETE, Server, user

PAGE = 32
PORT = {"enum": ["Brest", "Cork"]}
TIDE = tool("tide", port=PORT, days={"type": "integer", "minimum": 1, "maximum": 9})
NOTE = tool("note", text={"type": "string", "maxLength": 12}, pinned={"type": "boolean"})
TOOLS = [TIDE, NOTE, {"type": "function", "function": {"name": "now"}}]
ASK = {"model": "any", "messages": user("Tides at Brest and at Cork?"), "max_tokens": 2000}
# Random weights would end a reply about once in 400 tokens.
BRIEF = {"thinking_budget": 6}


def serve(folder, source, *flags, kind="control"):
    model = write_model(folder, source, kind)
    return Server(model, "-c", 16384, "--chat-template-file", folder / "template.jinja", *flags)


@pytest.fixture(scope="module")
def hermes(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("hermes"), OWN["hermes"], kind="added") as server:
        yield server


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """Its template opens the reasoning itself, and has no switch."""
    with serve(tmp_path_factory.mktemp("thinker"), OWN["qwen-xml"]) as server:
        yield server


def token(server, text):
    (found,) = server.ask("/tokenize", content=text)["tokens"]
    return found


def check_call(name, arguments):
    (function,) = [each["function"] for each in TOOLS if each["function"]["name"] == name]
    jsonschema.validate(json.loads(arguments), function.get("parameters", {"const": {}}))


def test_a_stream_of_calls_keeps_every_rule(hermes):
    counts = set()
    for seed in range(12):
        ask = ASK | {"tools": TOOLS, "tool_choice": "required", "seed": seed, "n": 2}
        *chunks, last = hermes.stream(CHAT, stream_options={"include_usage": True}, **ask, **BRIEF)
        assert last["choices"] == [] and last["usage"]["completion_tokens"] > 0
        assert len({chunk["id"] for chunk in [*chunks, last]}) == 1
        ids = []
        for whole in hermes.ask(CHAT, **ask, **BRIEF)["choices"]:
            own = [c for chunk in chunks for c in chunk["choices"] if c["index"] == whole["index"]]
            assert own[0]["delta"]["role"] == "assistant"
            assert [c["finish_reason"] for c in own] == [None] * (len(own) - 1) + ["tool_calls"]
            calls = []
            for piece in [piece for c in own for piece in c["delta"].get("tool_calls", [])]:
                if "id" in piece:
                    assert (piece["index"], piece["type"]) == (len(calls), "function")
                    ids.append(piece["id"])
                    calls.append(piece["function"])
                else:
                    assert (piece["index"], list(piece["function"])) == (
                        len(calls) - 1,
                        ["arguments"],
                    )
                    calls[-1]["arguments"] += piece["function"]["arguments"]
            assert calls == [each["function"] for each in whole["message"]["tool_calls"]]
            assert whole["message"]["content"] is None and whole["finish_reason"] == "tool_calls"
            for function in calls:
                check_call(**function)
            counts.add(len(calls))
        assert len(set(ids)) == len(ids) and all(re.fullmatch("[a-zA-Z0-9]{9}", i) for i in ids)
    assert min(counts) == 1 and max(counts) > 1


def test_the_clients_stream_helper_and_its_replay(hermes):
    class Tide(pydantic.BaseModel):
        metric: bool
        days: int = pydantic.Field(ge=1, le=9)

    chat = hermes.client().chat.completions
    ask = ASK | {"tools": [openai.pydantic_function_tool(Tide)], "extra_body": BRIEF}
    named = {"type": "function", "function": {"name": "Tide"}}
    with chat.stream(**ask, tool_choice=named, stream_options={"include_usage": True}) as stream:
        final = stream.get_final_completion()
    (made,) = final.choices[0].message.tool_calls
    assert isinstance(made.function.parsed_arguments, Tide) and final.usage
    result = {"role": "tool", "tool_call_id": made.id, "content": "High"}
    ask["messages"] = [*ask["messages"], final.choices[0].message, result]
    parsed = chat.parse(**ask, tool_choice="none", response_format=Tide)
    assert isinstance(parsed.choices[0].message.parsed, Tide)


def test_a_call_that_the_model_begins_is_bound_by_its_schema(hermes):
    ask = ASK | BRIEF | {"tools": TOOLS, "parallel_tool_calls": False, "enable_thinking": False}
    ask["logit_bias"] = {token(hermes, "<tool_call>"): 3, token(hermes, "<|im_end|>"): -100}
    ask["logit_bias"][token(hermes, "<|endoftext|>")] = -100
    texts = []
    for seed in range(10):
        (choice,) = hermes.ask(CHAT, seed=seed, **ask)["choices"]
        (made,) = choice["message"]["tool_calls"]
        check_call(**made["function"])
        texts.append(choice["message"]["content"])
    assert any(texts)


def test_a_cut_call_is_never_presented_as_finished(hermes):
    ask = ASK | {"tools": [TIDE], "tool_choice": "required", "seed": 1, "enable_thinking": False}
    ask["parallel_tool_calls"] = False
    needed = hermes.ask(CHAT, **ask)["usage"]["completion_tokens"]
    for limit in range(0, needed, 3):
        ask["max_tokens"] = limit
        (choice,) = hermes.ask(CHAT, **ask)["choices"]
        assert choice["finish_reason"] == "length" and "tool_calls" not in choice["message"]
        chunks = hermes.stream(CHAT, **ask)
        assert chunks[-1]["choices"][0]["finish_reason"] == "length"
        assert not any("tool_calls" in chunk["choices"][0]["delta"] for chunk in chunks)


def test_a_schema_that_cannot_be_enforced(hermes):
    bad = tool("find", word={"type": "string", "pattern": "^[a-"})
    bad["function"]["strict"] = True
    reply = hermes.post(CHAT, ASK | {"tools": [TIDE, bad], "stream": True})
    message = reply.json["error"]["message"]
    assert reply.status == 400 and all(w in message for w in ("tools[1]", "pattern", "word"))
    del bad["function"]["strict"]
    assert hermes.ask(CHAT, **ASK | {"tools": [bad], "max_tokens": 1})


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"json_schema": PORT}, '"Brest"|"Cork"'),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": PORT}}}, '"\\w+"'),
        ({"response_format": {"type": "json_object", "schema": {"const": 7}}}, "7"),
        ({"response_format": {"type": "json_object", "json_schema": {"schema": PORT}}}, '"\\w+"'),
        ({"grammar": 'root ::= "a" thought\nthought ::= [b-c]{2}'}, "a[bc]{2}"),
        ({"regex": "[0-9]{3}"}, "[0-9]{3}"),
        ({"guided_choice": ['a "b"', "c\\\n"]}, 'a "b"|c\\\\\n'),
        ({"structured_outputs": {"regex": "x|y"}}, "x|y"),
    ],
)
def test_every_name_for_a_shaped_answer(thinker, fields, pattern):
    (raw,) = thinker.ask(COMPLETE, prompt="x", max_tokens=99, **fields)["choices"]
    assert re.fullmatch(pattern, raw["text"]) and raw["finish_reason"] == "stop"
    for thinks in (True, False):
        (choice,) = thinker.ask(CHAT, enable_thinking=thinks, seed=1, **ASK, **BRIEF, **fields)[
            "choices"
        ]
        assert re.fullmatch(pattern, choice["message"]["content"])
        assert ("reasoning" in choice["message"]) == thinks


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking_budget": 5},
        {"thinking_budget_tokens": 5},
        {"reasoning": {"max_tokens": 5}},
        {"thinking": {"type": "enabled", "budget_tokens": 5}},
    ],
)
def test_the_budget_ends_reasoning(thinker, fields):
    ask = ASK | fields | {"logit_bias": {ord("a"): 100}, "max_tokens": 9, "logprobs": True}
    reply = thinker.ask(CHAT, **ask)
    (choice,) = reply["choices"]
    said = {
        "role": "assistant",
        "content": "aaa",
        "reasoning_content": "aaaaa",
        "reasoning": "aaaaa",
    }
    assert choice["message"] == said and len(choice["logprobs"]["content"]) == 9
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 6
    streamed = [chunk["choices"][0] for chunk in thinker.stream(CHAT, **ask)]
    for key, text in said.items():
        assert "".join(each["delta"].get(key) or "" for each in streamed) == text
    scores = [
        score for each in streamed if each["logprobs"] for score in each["logprobs"]["content"]
    ]
    assert scores == choice["logprobs"]["content"]


def test_a_stop_waits_for_the_answer_and_ends_the_work(thinker):
    ask = ASK | {"logit_bias": {ord("a"): 100}, "thinking_budget": 5, "stop": "aaa", "n": 2}
    reply = thinker.ask(CHAT, **ask | {"max_tokens": None})
    for choice in reply["choices"]:
        assert (choice["message"]["reasoning"], choice["message"]["content"]) == ("aaaaa", "")
        assert choice["finish_reason"] == "stop"
    assert reply["usage"]["completion_tokens"] == 2 * 9 and thinker.busy_slots() == []


def test_usage_leaves_out_what_a_stopped_choice_generates_unseen(hermes):
    bias = {ord("a"): 100, ord("b"): 98}
    ask = ASK | {"logit_bias": bias, "stop": "b", "n": 4, "seed": 1, "enable_thinking": False}
    reply = hermes.ask(CHAT, **ask)
    lengths = [len(choice["message"]["content"]) + 1 for choice in reply["choices"]]
    assert len(set(lengths)) > 1 and reply["usage"]["completion_tokens"] == sum(lengths)


@pytest.mark.parametrize("stop", ["b", [[ord("b")]]])
def test_a_stopped_choice_computes_no_more_while_the_others_go_on(thinker, stop):
    most, ahead = 2000, 400  # The engine may be 256 events and a step ahead of the parser.
    ask = ASK | {"guided_regex": "a+|cb+", "thinking_budget": 0, "ignore_eos": True, "stop": stop}
    ask |= {"logit_bias": {ord("a"): 100, ord("c"): 100}, "temperature": 50, "n": 4, "seed": 2}
    before = metric(thinker, "generated_tokens_total")
    reply = thinker.ask(CHAT, **ask, logprobs=True)
    generated = metric(thinker, "generated_tokens_total") - before
    stopped = [each for each in reply["choices"] if each["finish_reason"] == "stop"]
    assert 0 < len(stopped) < 4 and all(each["message"]["content"] == "c" for each in stopped)
    used = reply["usage"]["completion_tokens"]
    assert 0 < used - most * (4 - len(stopped)) < 10 * len(stopped)
    assert used <= generated < used + ahead * len(stopped)
    assert thinker.ask(CHAT, **ask, logprobs=True)["choices"] == reply["choices"]
    *chunks, last = thinker.stream(
        CHAT, **ask, timings_per_token=True, stream_options={"include_usage": True}
    )
    assert last["usage"]["completion_tokens"] == used
    assert max(each["timings"]["predicted_n"] for each in chunks if "timings" in each) <= used


@pytest.mark.parametrize("thinks", [True, False])
def test_a_schema_binds_the_answer_whether_or_not_the_model_thinks(hermes, thinks):
    bias = {token(hermes, "<think>"): 100, token(hermes, "</think>"): 3}
    shape = {"type": "json_schema", "json_schema": {"schema": PORT}}
    ask = ASK | {"response_format": shape, "enable_thinking": thinks, "seed": 1}
    (choice,) = hermes.ask(CHAT, **ask, logit_bias=bias, **BRIEF)["choices"]
    assert json.loads(choice["message"]["content"]) in PORT["enum"]
    assert ("reasoning" in choice["message"]) == thinks


@pytest.mark.parametrize(
    ("fields", "off"),
    [
        ({}, False),
        ({"enable_thinking": False}, True),
        ({"reasoning_effort": "none"}, True),
        ({"thinking": {"type": "disabled"}}, True),
        ({"chat_template_kwargs": {"thinking": False}}, True),
        ({"chat_template_kwargs": {"enable_thinking": True}, "reasoning_effort": "none"}, False),
    ],
)
def test_every_name_for_the_switch(hermes, fields, off):
    prompt = hermes.ask("/apply-template", messages=user("x"), **fields)["prompt"]
    assert prompt.endswith("</think>\n\n") == off


def test_a_prefill_is_continued_and_not_repeated(tiny_server):
    messages = [*user("Hi"), {"role": "assistant", "content": "Well,"}]
    ask = {"temperature": 0, "max_tokens": 12}
    prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nWell,"
    (raw,) = tiny_server.ask(COMPLETE, prompt=prompt, **ask)["choices"]
    (chat,) = tiny_server.ask(CHAT, messages=messages, continue_final_message=True, **ask)[
        "choices"
    ]
    assert chat["message"]["content"] == raw["text"] != ""


def run_tool_loop(server, tools, **fields):
    """Each turn's usage. The first system line changes every time, as Claude Code's does."""
    chat, history, usages = server.client().chat.completions, user("Tides at Cork, day by day?"), []
    for turn in range(10):
        system = f"x-anthropic-billing-header: cch={turn};\nYou know the sea."
        reply = chat.create(
            **ASK | {"messages": [{"role": "system", "content": system}, *history]},
            tools=tools,
            tool_choice="required",
            parallel_tool_calls=False,
            seed=turn,
            extra_body=fields,
        )
        (made,) = reply.choices[0].message.tool_calls
        check_call(made.function.name, made.function.arguments)
        history.append(reply.choices[0].message.model_dump(exclude_none=True))
        history.append({"role": "tool", "tool_call_id": made.id, "content": f"High at {turn}:00"})
        usages.append(reply.usage)
    return usages


def recomputed(usages):
    """By turn: how much of the previous prompt was not taken from the cache."""
    pairs = zip(usages, usages[1:], strict=False)
    return [old.prompt_tokens - new.prompt_tokens_details.cached_tokens for old, new in pairs]


# One ends its prompts with instructions, and one adds empty reasoning to each past reply.
UNSTABLE = ("CohereForAI-c4ai-command-r-plus", "MiroThinker")


@pytest.mark.parametrize(
    "template",
    [t for t in all_templates() if not t.name.startswith(UNSTABLE)],
    ids=lambda t: t.name,
)
def test_a_tool_loop_computes_only_what_is_new(template, tmp_path):
    with serve(tmp_path, template.source) as server:
        usages = run_tool_loop(server, TOOLS, **BRIEF)
    assert max(recomputed(usages)) <= PAGE


def test_a_real_models_tool_loop_computes_only_what_is_new(real_model):
    with Server(real_model, "-c", 2048) as server:
        usages = run_tool_loop(server, [TIDE], temperature=0)
    print(
        [
            (u.prompt_tokens, u.prompt_tokens_details.cached_tokens, u.completion_tokens)
            for u in usages
        ]
    )
    assert max(recomputed(usages)) <= PAGE
    # Mostly even the call is reused, since it is rendered as it was generated.
    assert min(recomputed(usages)) < 0


def test_a_real_model_that_would_talk_on_makes_no_more_calls(real_model):
    ask = ASK | {"tools": [tool("tide", port=PORT)], "tool_choice": "required", "temperature": 0}
    ask |= {"messages": user("When is high tide at Cork?"), "max_tokens": 110}
    with Server(real_model, "-c", 2048) as server:
        (choice,) = server.ask(CHAT, **ask)["choices"]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)


def test_the_servers_defaults(tmp_path):
    source = "{{ mood }}" + OWN["hermes"]
    flags = ["--chat-template-kwargs", '{"mood": "calm"}', "--reasoning", "off", "--lenient-tools"]
    flags += ["--tool-format", "generic", "--prefill-assistant", "--whole-tool-calls"]
    flags += ["--reasoning-budget", 2, "--reasoning-format", "none"]
    with serve(tmp_path, source, *flags) as server:

        def prompt(messages, **fields):
            return server.ask("/apply-template", messages=messages, **fields)["prompt"]

        assert re.fullmatch("calm.*</think>\n\n", prompt(user("x")), re.S)
        own = {"chat_template_kwargs": {"mood": "wild"}, "enable_thinking": True}
        assert re.fullmatch("wild.*assistant\n", prompt(user("x"), **own), re.S)
        assert "You have these tools" in prompt(user("x"), tools=TOOLS)
        begun = [*user("x"), {"role": "assistant", "content": "So"}]
        assert prompt(begun).endswith("So")
        assert not prompt(begun, continue_final_message=False).endswith("So")

        begun[-1] = {"role": "assistant", "reasoning": "Hm"}
        ask = {"messages": begun, "logit_bias": {ord("a"): 100}, "max_tokens": 4} | own
        message = server.ask(CHAT, **ask)["choices"][0]["message"]
        assert message == {"role": "assistant", "content": "<think>\naa\n</think>\n\na"}

        odd = tool("pick", port=PORT | {"pattern": "^[a-"})
        chunks = server.stream(
            CHAT, **ASK, tools=[odd], tool_choice="required", parallel_tool_calls=False
        )
        (piece,) = [p for c in chunks for p in c["choices"][0]["delta"].get("tool_calls", [])]
        assert json.loads(piece["function"]["arguments"])["port"] in PORT["enum"]
