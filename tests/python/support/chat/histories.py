"""Messy conversations and tool lists, made from a seed and spelt in each protocol.

Each piece of text holds a word of its own, by which a test finds it in a prompt."""

import base64
import json
import re
from dataclasses import dataclass, field

WORD = re.compile(r"w\d+w")
PDF = base64.b64encode(b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\n%%EOF\n").decode()
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR").decode()
MARKERS = [
    *("<think>", "</think>", "<|channel|>final<|message|>", "<|channel|>analysis<|message|>"),
    *("<|channel>", "<channel|>", "[THINK]", "[/THINK]", "<|im_end|>", "<|START_RESPONSE|>"),
    *("<tool_call>", "<tool_response>", "</tool_response>", "[INST]", "{{ x }}", "\0", "é🦩\"'\\"),
]
TEXT = {"type": "string"}
SCHEMAS = [
    {"type": "object", "properties": {"port": TEXT}, "required": ["port"]},
    None,
    {},
    {"type": "object"},
    {"type": "object", "properties": {"note": {"$ref": "#/$defs/Missing"}}},
    {
        "type": "object",
        "properties": {"level": {"type": "float", "minimum": "0", "required": True}},
    },
    {"type": "OBJECT", "properties": {"at": {"type": "ARRAY"}, "any": {}, "yes": True}},
    {"type": "object", "properties": {"id": TEXT | {"pattern": "(?<!a)b"}}, "required": ["other"]},
    {"properties": {"n": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None}}},
    {"properties": {"kind": {"type": ["string", "null"], "enum": ["a", None, 3]}, "type": TEXT}},
    {"properties": {"tree": {"$ref": "#"}, "rows": {"type": "array", "items": [TEXT, TEXT]}}},
    {"anyOf": [{"properties": {"a": TEXT}}, {"properties": {"b": TEXT}}]},
    {"type": "object", "properties": [], "required": None},
]


@dataclass
class Event:
    """`kind` is system, user, reply, calls or result."""

    kind: str
    texts: list = field(default_factory=list)
    extra: str = ""  # A file, an image, reasoning or a failure.
    calls: list = field(default_factory=list)  # Of (id, name, arguments).
    id: str = ""


@dataclass
class History:
    events: list
    tools: list  # Of (name, description, schema).

    def is_beside_calls(self, at):
        kinds = [event.kind for event in self.events]
        before = [kind for kind in kinds[:at] if kind != "reply"]
        return "calls" in kinds[at + 1 : at + 2] + before[-1:]

    def words(self, *kinds):
        """But for a reply next to calls: that is text beside them, which some leave out."""
        texts = [
            text
            for at, event in enumerate(self.events)
            if event.kind in kinds and (event.kind != "reply" or not self.is_beside_calls(at))
            for text in event.texts
        ]
        return WORD.findall(" ".join(texts))


def make_history(rng):
    numbers = iter(range(1000))
    same_ids = rng.random() < 0.15

    def text():
        word = f"w{next(numbers)}w"
        return f"{word} {rng.choice(MARKERS)} w{next(numbers)}w" if rng.random() < 0.25 else word

    def texts():
        return [text() for _ in range(rng.choice([0, 1, 1, 1, 1, 2]))]

    def call():
        id_ = rng.choice(["call_{}", "toolu_01{}xyz", "abcde{:04}"]).format(next(numbers))
        id_ = "call_same" if same_ids else id_
        arguments = rng.choice([{"port": "Cork"}, {}, {"a": [1, {"b": None}]}, '{"port": "Co', ""])
        return id_, rng.choice(["tool0", "tool1", "gone"]), arguments

    events = [Event("system", texts()) for _ in range(rng.choice([0, 1, 1, 2]))]
    for _ in range(rng.randrange(0 if events else 1, 9)):
        kind = rng.choice(["user"] * 4 + ["reply"] * 3 + ["calls"] * 3 + ["result", "system"])
        if kind == "calls":
            calls = [call() for _ in range(rng.choice([1, 1, 2, 3]))]
            events.append(Event(kind, texts()[:1], rng.choice(["", "thought"]), calls))
            for id_, _, _ in calls[: rng.choice([0, 1, 3, 3, 3])]:
                extra = rng.choice(["", "", "failure", "pdf", "image"])
                events.append(Event("result", texts(), extra, id=id_))
        else:
            extras = {"user": ["", "", "pdf", "image"], "reply": ["", "thought"]}.get(kind, [""])
            events.append(Event(kind, texts(), rng.choice(extras), id=f"lost{next(numbers)}"))
    if events[-1].kind == "user" and events[-1].extra == "image":
        events[-1].extra = "pdf"  # With no conversation before it, an unreadable image is refused.
    tools = [
        (f"tool{at}", rng.choice(["Does it.", "", None]), rng.choice(SCHEMAS))
        for at in range(rng.choice([0, 1, 2, 3]))
    ]
    return History(events, tools)


def as_string(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def content_of(event, rng, kind, extras):
    parts = [{"type": kind, "text": text} for text in event.texts]
    if event.extra in extras:
        return [*parts, extras[event.extra]]
    return "\n".join(event.texts) if rng.random() < 0.6 else parts


def as_chat(history, rng):
    extras = {
        "pdf": {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{PDF}"}},
        "image": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        "thought": {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
    }
    roles = {"reply": "assistant", "calls": "assistant", "result": "tool"}
    messages = []
    for event in history.events:
        role = roles.get(event.kind, event.kind)
        role = rng.choice(["system", "developer"]) if role == "system" else role
        message = {"role": role, "content": content_of(event, rng, "text", extras) or None}
        if event.kind == "result":
            message["tool_call_id"] = event.id
        for id_, name, arguments in event.calls:
            function = {"name": name, "arguments": as_string(arguments)}
            call = {"id": id_, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        messages.append(message)
    return {"messages": messages, "tools": wrapped_tools(history)}


def wrapped_tools(history):
    return [
        {"type": "function", "function": {"name": name, "description": words, "parameters": schema}}
        for name, words, schema in history.tools
    ]


def as_responses(history, rng):
    extras = {
        "pdf": {"type": "input_file", "filename": "a.pdf", "file_data": PDF},
        "image": {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"},
    }
    items = []
    for event in history.events:
        is_reply = event.kind in ("reply", "calls")
        content = content_of(event, rng, "output_text" if is_reply else "input_text", extras)
        if event.extra == "thought":
            summary = rng.choice([[], [{"type": "summary_text", "text": "Hm."}]])
            items.append({"type": "reasoning", "summary": summary, "encrypted_content": "gAAA"})
        if event.kind == "result":
            kind = rng.choice(["function_call_output", "multi_agent_call_output"])
            items.append({"type": kind, "call_id": event.id, "output": content})
        elif event.kind == "user" and rng.random() < 0.2:
            items.append({"type": "agent_message", "author": "a", "content": content})
        elif event.kind != "calls" or event.texts:
            items.append({"role": "assistant" if is_reply else event.kind, "content": content})
        for id_, name, arguments in event.calls:
            call = {"call_id": id_, "name": name, "arguments": as_string(arguments)}
            items.append({"type": "function_call"} | call)
        if event.kind == "reply" and rng.random() < 0.2:
            items.append({"type": "compaction", "encrypted_content": "gAAA"})
    return {
        "input": items,
        "tools": [t["function"] | {"type": "function"} for t in wrapped_tools(history)],
    }


def as_anthropic(history, rng):
    source = {"type": "base64", "media_type": "application/pdf", "data": PDF}
    extras = {
        "pdf": {"type": "document", "source": source},
        "image": {"type": "image", "source": source | {"media_type": "image/png", "data": PNG}},
        "thought": {"type": "redacted_thinking", "data": "c2ln"},
    }
    messages = []
    for event in history.events:
        role = {"reply": "assistant", "calls": "assistant"}.get(event.kind, event.kind)
        content = content_of(event, rng, "text", extras)
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if event.kind == "result":
            result = {"type": "tool_result", "tool_use_id": event.id, "content": content}
            role, blocks = "user", [result | {"is_error": event.extra == "failure"}]
        for id_, name, arguments in event.calls:
            blocks.append({"type": "tool_use", "id": id_, "name": name, "input": arguments})
        if role == "user" and messages and messages[-1]["role"] == "user":
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    if all(message["role"] != "assistant" for message in messages):
        messages[-1]["content"] = [b for b in messages[-1]["content"] if b["type"] != "image"]
    tools = [
        {"name": name, "description": words, "input_schema": schema}
        for name, words, schema in history.tools
    ]
    return {"protocol": "anthropic", "messages": messages, "tools": tools}


def as_ollama(history, rng):
    messages = []
    for event in history.events:
        role = {"reply": "assistant", "calls": "assistant", "result": "tool"}.get(event.kind)
        role = rng.choice([str.lower, str.lower, str.title])(role or event.kind)
        message = {"role": role, "content": "\n".join(event.texts)}
        message |= {"image": {"images": [PNG]}, "thought": {"thinking": "Hm."}}.get(event.extra, {})
        calls = [{"function": {"name": name, "arguments": given}} for _, name, given in event.calls]
        messages.append(message | {"tool_calls": calls})
    return {"protocol": "ollama", "messages": messages, "tools": wrapped_tools(history)}


PROTOCOLS = (as_chat, as_responses, as_anthropic, as_ollama)
