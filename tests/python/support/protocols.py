"""Readers of each protocol's replies. Each checks a reply against its SDK's own types, checks a
stream's order, and folds the stream into the reply that it stands for."""

import json

import anthropic
import httpx
import ollama
import pydantic
from openai.types.responses import Response, ResponseStreamEvent

from support.models.tiny_models import TOKENS
from support.serving import CHAT, strict_json

MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
OLLAMA_CHAT = "/api/chat"
OLLAMA_GENERATE = "/api/generate"
LLAMA = "/completion"

MESSAGE_EVENT = pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent)
RESPONSE_EVENT = pydantic.TypeAdapter(ResponseStreamEvent)

# Whatever the model's weights, a call of these has one spelling.
PORT = {"type": "object", "properties": {"port": {"const": "Tromsø"}}, "required": ["port"]}
PORT |= {"additionalProperties": False}
NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}
# No reply is long enough to finish it.
ENDLESS = {"type": "object", "properties": {"text": {"type": "string", "minLength": 400}}}
ENDLESS |= {"required": ["text"]}
# The penalty wears "a" down, until the end of the reasoning is likelier.
BRIEF_THOUGHT = {"logit_bias": {97: 100, TOKENS.index("</think>"): 60}, "frequency_penalty": 2}


def function(name, parameters, description="Tides."):
    """A tool as a chat has it."""
    spec = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": spec}


def anthropic_client(server):
    transport = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(
        base_url=server.url, api_key="none", max_retries=0, http_client=transport
    )


def ollama_client(server):
    return ollama.Client(server.url, trust_env=False, timeout=httpx.Timeout(None))


def strictly(kind, value):
    validate = getattr(kind, "validate_json", None) or kind.model_validate_json
    return validate(json.dumps(value), strict=True)


def named_events(reply):
    assert (reply.status, reply.headers["Content-Type"]) == (200, "text/event-stream"), reply.data
    *blocks, rest = reply.data.split(b"\n\n")
    assert rest == b""
    events = []
    for block in blocks:
        name, data = block.split(b"\n")
        assert data.startswith(b"data: ")
        events.append(strict_json(data[6:]))
        assert name.decode() == f"event: {events[-1]['type']}"
    return events


def lines(reply):
    assert (reply.status, reply.headers["Content-Type"]) == (200, "application/x-ndjson"), (
        reply.data
    )
    *each, rest = reply.data.split(b"\n")
    assert rest == b""
    return [strict_json(line) for line in each]


def fold_message(events):
    start, *middle, delta, stop = [event for event in events if event["type"] != "ping"]
    for event in (start, *middle, delta, stop):
        strictly(MESSAGE_EVENT, event)
    assert events[0] is start and start["type"] == "message_start"
    assert (delta["type"], stop["type"]) == ("message_delta", "message_stop")
    assert start["message"]["content"] == [] and start["message"]["stop_reason"] is None
    blocks = []
    for event in middle:
        if event["type"] == "content_block_start":
            assert not blocks or "unfinished" not in blocks[-1]
            blocks.append(event["content_block"] | {"unfinished": ""})
        block = blocks[-1]
        assert event["index"] == len(blocks) - 1 and "unfinished" in block
        if event["type"] == "content_block_delta":
            (key,) = set(event["delta"]) - {"type"}
            block["unfinished" if key == "partial_json" else key] += event["delta"][key]
        elif event["type"] == "content_block_stop" and (arguments := block.pop("unfinished")):
            block["input"] = json.loads(arguments)
    assert not any("unfinished" in block for block in blocks)
    return start["message"] | delta["delta"] | {"content": blocks, "usage": delta["usage"]}


def fold_response(events):
    """The last event's response, once it is shown to be what the events before it built."""
    for event in events:
        strictly(RESPONSE_EVENT, event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    first, *middle, last = [event for event in events if event["type"] != "response.in_progress"]
    assert first["type"] == "response.created" and first["response"]["output"] == []
    final = last["response"]
    assert last["type"] == f"response.{final['status']}" and final["id"] == first["response"]["id"]
    assert [event["output_index"] for event in middle] == sorted(e["output_index"] for e in middle)
    assert {event["output_index"] for event in middle} == set(range(len(final["output"])))
    for index, item in enumerate(final["output"]):
        check_item(item, [event for event in middle if event["output_index"] == index])
    return final


def check_builtin_call(item, events):
    added, *middle, done = events
    assert (added["type"], done["type"]) == (
        "response.output_item.added",
        "response.output_item.done",
    )
    assert (added["item"]["id"], added["item"]["status"]) == (item["id"], "in_progress")
    assert done["item"] == item
    commands = item["action"]["commands"] if item["type"] == "shell_call" else []
    assert [(e["type"], e["command_index"], e.get("delta", e.get("command"))) for e in middle] == [
        (f"response.shell_call_command.{step}", index, text)
        for index, command in enumerate(commands)
        for step, text in (("added", ""), ("delta", command), ("done", command))
    ]


def check_item(item, events):
    if "name" not in item and "content" not in item:
        return check_builtin_call(item, events)
    stem, key = {
        "message": ("output_text", "text"),
        "reasoning": ("reasoning_text", "text"),
        "function_call": ("function_call_arguments", "arguments"),
        "custom_tool_call": ("custom_tool_call_input", "input"),
    }[item["type"]]
    deltas = [event["delta"] for event in events if "delta" in event]
    opening, closing = ["output_item.added"], [f"{stem}.done", "output_item.done"]
    if "content" in item:
        opening.append("content_part.added")
        closing.insert(1, "content_part.done")
        assert events[0]["item"]["content"] == [] and events[-2]["part"] == item["content"][0]
    order = [*opening, *[f"{stem}.delta"] * len(deltas), *closing]
    assert [event["type"] for event in events] == [f"response.{name}" for name in order]
    assert "".join(deltas) == item.get("content", [item])[0][key]
    assert {event.get("item_id") or event["item"]["id"] for event in events} == {item["id"]}
    assert events[0]["item"]["status"] == "in_progress"
    assert not closing or events[-1]["item"] == item


def fold_lines(each):
    assert [line["done"] for line in each] == [False] * (len(each) - 1) + [True]
    whole = json.loads(json.dumps(each[-1]))
    for key in ("content", "response", "thinking", "tool_calls", "logprobs"):
        holders = [line if key == "logprobs" else line.get("message", line) for line in each]
        if pieces := [holder[key] for holder in holders if key in holder]:
            joined = "".join(pieces) if isinstance(pieces[0], str) else sum(pieces, [])
            (whole if key == "logprobs" else whole.get("message", whole))[key] = joined
    return whole


def message(server, stream=False, **body):
    if stream:
        return fold_message(named_events(server.post(MESSAGES, body | {"stream": True})))
    reply = server.ask(MESSAGES, **body)
    strictly(anthropic.types.Message, reply)
    return reply


def response(server, stream=False, **body):
    if stream:
        return fold_response(named_events(server.post(RESPONSES, body | {"stream": True})))
    reply = server.ask(RESPONSES, **body)
    strictly(Response, reply)
    return reply


def ollama_reply(server, path, stream=False, **body):
    each = lines(server.post(path, body)) if stream else [server.ask(path, **body, stream=False)]
    for line in each:
        strictly(ollama.ChatResponse if path == OLLAMA_CHAT else ollama.GenerateResponse, line)
    return fold_lines(each)


def assert_same_prompt(server, path, body, **chat):
    """The body's prompt is the chat's, token for token: it puts all of that in the cache."""
    salt = {"cache_salt": json.dumps([path, body])[-1000:]}
    limits = {"max_tokens": 1, "max_output_tokens": 1, "stream": False}
    options = {"options": {"num_predict": 1} | body.get("options", {})}
    reply = server.ask(path, **body | salt | limits | options)
    usage = server.ask(CHAT, **chat | salt, max_tokens=1)["usage"]
    again = server.ask(CHAT, **chat | salt, max_tokens=1)["usage"]
    count = reply.get("prompt_eval_count") or reply["usage"]["input_tokens"]
    assert count == usage["prompt_tokens"] and usage == again
    assert usage["prompt_tokens_details"]["cached_tokens"] > count - 64
