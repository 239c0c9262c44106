"""OpenAI's Responses protocol."""

import json
import re

import openai
import pytest

from support.models.tiny_models import IM_END
from support.protocols import (
    BRIEF_THOUGHT,
    ENDLESS,
    NOTHING,
    PORT,
    RESPONSES,
    assert_same_prompt,
    function,
    named_events,
    response,
)
from support.serving import CHAT, user

SAMPLED = {"seed": 5, "temperature": 1, "ignore_eos": True}
TIDE = {"type": "function", "name": "tide", "description": "Tides.", "parameters": PORT}
CLOCK = {"type": "function", "name": "clock", "parameters": NOTHING, "strict": None}
PATCH = {"type": "custom", "name": "apply_patch", "description": "Edits."}
SEA = {"type": "namespace", "name": "mcp__sea", "description": "The sea.", "tools": [TIDE, PATCH]}
FORMAT = {"format": {"type": "json_schema", "name": "port", "strict": True, "schema": PORT}}
QUOTE = ord('"')
both_ways = pytest.mark.parametrize("stream", [False, True])


def text_of(reply):
    (item,) = [item for item in reply["output"] if item["type"] == "message"]
    return item["content"][0]["text"]


@both_ways
def test_the_text_and_scores_are_a_chats(tiny_server, stream):
    ask = SAMPLED | {"top_logprobs": 2, "logit_bias": dict.fromkeys(range(97, 123), 50)}
    reply = response(tiny_server, stream, **ask, input="Tides?", max_output_tokens=40)
    chat = tiny_server.ask(CHAT, **ask, messages=user("Tides?"), max_tokens=40, logprobs=True)
    (choice,) = chat["choices"]
    assert text_of(reply) == choice["message"]["content"] and len(set(text_of(reply))) > 5
    assert reply["output"][0]["content"][0]["logprobs"] == choice["logprobs"]["content"]
    assert reply["status"] == reply["output"][0]["status"] == "incomplete"
    assert reply["incomplete_details"] == {"reason": "max_output_tokens"}
    assert reply["usage"]["total_tokens"] == chat["usage"]["total_tokens"]


@both_ways
def test_what_agents_send_is_tolerated_and_settings_are_echoed(tiny_server, stream):
    echoed = {"instructions": "Be\nbrief/é", "metadata": {"a": "b"}, "prompt_cache_key": "k"}
    echoed |= {"reasoning": {"summary": "auto"}, "tools": [], "text": {}, "tool_choice": "auto"}
    ignored = {"include": ["reasoning.encrypted_content"], "client_metadata": {"x": 1}}
    ignored |= {"store": True, "previous_response_id": None, "truncation": "auto"}
    ask = echoed | ignored | {"input": user("x"), "logit_bias": {IM_END: 100}}
    reply = response(tiny_server, stream, **ask, max_output_tokens=2**40)
    assert {key: reply[key] for key in echoed} == echoed
    assert (reply["status"], reply["store"], text_of(reply)) == ("completed", False, "")


def test_the_official_client(tiny_server):
    responses = tiny_server.client().responses
    ask = {"model": "any", "input": "tide " * 50, "text": FORMAT}
    with responses.stream(**ask) as stream:
        streamed = stream.get_final_response()
    whole = responses.create(**ask)
    assert json.loads(streamed.output_text) == json.loads(whole.output_text) == {"port": "Tromsø"}
    assert whole.usage.input_tokens_details.cached_tokens > 100 and whole.id != streamed.id
    assert responses.input_tokens.count(**ask).input_tokens == whole.usage.input_tokens


def test_an_agents_history_is_the_same_prompt_as_a_chats(tiny_server):
    def parts(kind, *texts):
        return [{"type": kind, "text": text} for text in texts]

    call = {"type": "function_call", "name": "tide"}
    items = [
        {"role": "developer", "content": parts("input_text", "Be ", "kind.")},
        {"type": "message", "role": "user", "content": "Brest and Cork?"},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "AAAA"},
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"role": "assistant", "content": parts("output_text", "Looking.")},
        call | {"call_id": "a", "arguments": '{"port": "Brest", "day": 1}'},
        call | {"call_id": "b", "arguments": '{"port":', "namespace": "mcp__sea"},
        {"type": "function_call_output", "call_id": "a", "output": "High"},
        {"type": "function_call_output", "call_id": "b", "output": parts("input_text", "No", "pe")},
        {"role": "assistant", "content": "Done."},
        {"type": "additional_tools", "role": "developer", "tools": [SEA | {"tools": [TIDE]}]},
        *user("Thanks."),
    ]
    body = {"instructions": "Be brief.", "input": items, "tools": [TIDE, {"type": "web_search"}]}
    calls = [
        {"id": "a", "function": {"name": "tide", "arguments": '{"port": "Brest", "day": 1}'}},
        {"id": "b", "function": {"name": "mcp__sea__tide", "arguments": '{"port":'}},
    ]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": "Be \nkind."},
        *user("Brest and Cork?"),
        {"role": "assistant", "content": "Looking.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "High"},
        {"role": "tool", "tool_call_id": "b", "content": "No\npe"},
        {"role": "assistant", "content": "Done."},
        *user("Thanks."),
    ]
    tools = [function("tide", PORT), function("mcp__sea__tide", PORT, "The sea.\n\nTides.")]
    assert_same_prompt(tiny_server, RESPONSES, body, messages=messages, tools=tools)


@both_ways
@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"type": "function", "name": "clock"}, (None, "clock", {})),
        ({"type": "function", "name": "tide"}, (None, "tide", {"port": "Tromsø"})),
        (
            {"type": "function", "namespace": "mcp__sea", "name": "tide"},
            ("mcp__sea", "tide", {"port": "Tromsø"}),
        ),
        ({"type": "allowed_tools", "mode": "required", "tools": [CLOCK]}, (None, "clock", {})),
    ],
)
def test_a_forced_function_keeps_the_clients_name(tiny_server, stream, choice, expected):
    ask = {"input": "x", "tools": [SEA, TIDE, CLOCK], "parallel_tool_calls": False}
    reply = response(tiny_server, stream, **ask, tool_choice=choice)
    (call,) = reply["output"]
    assert (call.get("namespace"), call["name"], json.loads(call["arguments"])) == expected
    assert reply["status"] == call["status"] == "completed" and call["call_id"] != call["id"]


@both_ways
def test_a_custom_tool_takes_free_text_and_its_call_replays_from_the_cache(tiny_server, stream):
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "a"+'}
    ask = {"tools": [PATCH | {"format": grammar}], "max_output_tokens": 400}
    # The penalty wears "a" down, until the quotation mark that ends the text is likelier.
    ask |= {"temperature": 0, "logit_bias": {97: 100, QUOTE: 60}, "frequency_penalty": 2}
    choice = {"type": "custom", "name": "apply_patch"}
    first = response(tiny_server, stream, **ask, input=user("x"), tool_choice=choice)
    (call,) = first["output"]
    assert (call["type"], call["name"]) == ("custom_tool_call", "apply_patch")
    assert set(call["input"]) == {"a"}
    output = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Done"}
    ask["max_output_tokens"] = 1
    second = response(tiny_server, input=[*user("x"), call, output], **ask)["usage"]
    assert second["input_tokens_details"]["cached_tokens"] >= first["usage"]["input_tokens"] - 32
    plain = tiny_server.ask(f"{RESPONSES}/input_tokens", input="x", tools=[PATCH])
    assert first["usage"]["input_tokens"] > plain["input_tokens"] + len(grammar["definition"])


def test_a_custom_tools_regular_expression_is_enforced(tiny_server):
    tool = PATCH | {"format": {"type": "grammar", "syntax": "regex", "definition": r'"\d{3}\\'}}
    ask = {"input": "x", "tools": [tool], "tool_choice": {"type": "custom", "name": "apply_patch"}}
    texts = {response(tiny_server, **ask, seed=seed)["output"][0]["input"] for seed in range(12)}
    assert len(texts) > 2 and all(re.fullmatch(tool["format"]["definition"], t) for t in texts)


@both_ways
def test_a_cut_call_is_never_finished(tiny_server, stream):
    ask = {"input": "x", "tools": [TIDE | {"parameters": ENDLESS}], "tool_choice": "required"}
    reply = response(tiny_server, stream, **ask, max_output_tokens=90)
    calls = [item["status"] for item in reply["output"] if item["type"] == "function_call"]
    assert (reply["status"], calls) == ("incomplete", [])


@both_ways
def test_reasoning_is_an_item_that_goes_back_into_the_prompt(thinking_server, stream):
    ask = {"input": "x", "text": FORMAT} | BRIEF_THOUGHT
    reply = response(thinking_server, stream, **ask, reasoning={"effort": "high"})
    thought, answer = reply["output"]
    words = thought["content"][0]["text"]
    assert thought["summary"] == [] and set(words) == {"a"}
    assert json.loads(text_of(reply)) == {"port": "Tromsø"}
    assert reply["usage"]["output_tokens_details"]["reasoning_tokens"] >= len(words)
    assert (
        len(response(thinking_server, stream, **ask, reasoning={"effort": "none"})["output"]) == 1
    )
    replayed = {"role": "assistant", "content": text_of(reply), "reasoning_content": words}
    body = {"input": [*user("x"), thought, answer, *user("y")]}
    assert_same_prompt(
        thinking_server, RESPONSES, body, messages=[*user("x"), replayed, *user("y")]
    )


def test_overflow_is_a_400_or_else_the_events_that_codex_and_the_sdks_read(tiny_server):
    ask = {"model": "any", "input": "x" * 3000}
    reply = tiny_server.post(RESPONSES, ask)
    error = reply.json["error"]
    assert (reply.status, error["code"], error["param"]) == (
        400,
        "context_length_exceeded",
        "input",
    )
    assert error["message"].startswith("This model's maximum context length is 2048 tokens.")
    created, failed, raised = named_events(tiny_server.post(RESPONSES, ask | {"stream": True}))
    assert (created["type"], failed["type"]) == ("response.created", "response.failed")
    assert failed["response"]["error"] == {key: error[key] for key in ("code", "message")}
    assert (raised["type"], raised["error"]) == ("error", error)
    with pytest.raises(openai.APIError, match="maximum context length"):
        list(tiny_server.client().responses.create(**ask, stream=True))


BAD_PATTERN = {"type": "json_schema", "schema": {"type": "string", "pattern": "^[a-"}}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": None}, "'input' is required"),
        ({"input": []}, "'input' must hold"),
        ({"previous_response_id": "resp_1"}, "nothing is stored"),
        ({"response_format": {"type": "json_object"}}, "use 'text.format'"),
        ({"conversation": "conv_1"}, "nothing is stored"),
        ({"background": True}, "nothing is stored"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "nothing is stored"),
        ({"input": [{"type": "compaction_trigger"}]}, "'input[0]' asks to compact"),
        ({"input": [{"role": "robot", "content": "x"}]}, "'input[0].role'"),
        ({"input": user([{"type": "input_image"}])}, "'input[0].content[0].image_url' cannot"),
        ({"tools": [SEA | {"tools": [SEA]}]}, "'tools[0].tools[0]' is a namespace inside"),
        ({"tools": [{"type": "function"}]}, "'tools[0].name' is required"),
        ({"tools": [TIDE], "tool_choice": {"type": "web_search"}}, "'tool_choice.type'"),
        ({"text": {"format": {"type": "json_schema"}}}, "'text.format.schema' is required"),
        ({"text": {"format": BAD_PATTERN}}, "pattern"),
    ],
)
def test_refusals_name_the_cause(tiny_server, body, words):
    reply = tiny_server.post(RESPONSES, {"input": "x", "stream": True} | body)
    assert reply.status == 400 and words in reply.json["error"]["message"], reply.data
