"""Requests to the server, and models' replies."""

from seeds.cases import compact, literals, within
from support.chat import replying
from support.models import vision_models
from support.speech import recordings, tiny_whispers, transcripts

PARAMETERS = {
    "type": "object",
    "properties": {"a": {"type": "string"}, "b": {"type": "integer"}, "c": {}},
    "additionalProperties": True,
}
FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def reply():
    """In the order of the markers in reply.c."""
    trigger, head, trigger2, head2, tail, next_, close, quote = map(chr, range(14, 22))
    key, value, string, after, think, thought, resume, answer, remark, end = map(chr, range(22, 32))
    spellings = [
        '{"a": "é\\"}", "b": 1, "c": [{"d": null}]}',
        f"{{a:{quote}é}}{quote},b:1,c:[{{d:None}},true]}}",
        f'{key}a{string}{value}é<{after}{key}b{value}1{after}{key}c{value}["x", True]{after}',
    ]
    for number in range(20 * len(spellings)):
        arguments = spellings[number % len(spellings)]
        calls = f"{trigger}{head}{arguments}{tail}{next_}{arguments}{tail}{close}"
        yield f"{chr(number % 20)}\7{chr(number % 2 * 24)}{calls}"
        text = f"{think}\nHm.\n{thought}{resume}{remark}So. {end}{resume}{answer}\n"
        last = f'\3{trigger2}{head2}{{"input": "x"}}{tail}\2{trigger}{head}\bStop!?'
        yield f"{chr(number % 20)}{chr(number % 8)}{chr(number % 32)}{text}{calls}{last}"


def client_tools():
    search = {"type": "tool_search", "execution": "client"}
    shape = {"type": "grammar", "syntax": "lark", "definition": 'start: "a"'}
    late = {"type": "custom", "name": "c", "format": shape, "defer_loading": True}
    ran = [{"stdout": "a", "stderr": "b", "outcome": {"type": "exit", "exit_code": 1}}]
    for tool, call, output in [
        ({"type": "apply_patch"}, {"operation": {"type": "delete_file"}}, {"status": "failed"}),
        ({"type": "shell"}, {"action": {"commands": ["a"]}}, {"output": ran}),
        ({"type": "local_shell"}, {"action": {"command": ["a"], "env": {}}}, {"output": "a"}),
        (search, {"arguments": {"query": "a"}}, {"type": "tool_search_output", "tools": [late]}),
    ]:
        kind = f"{tool['type']}_call"
        items = [{"type": kind, "call_id": "a"} | call, {"type": f"{kind}_output"} | output]
        items.append({"type": "web_search_call", "id": "b", "action": {}, "results": []})
        yield {"input": items, "tools": [tool, late], "tool_choice": {"type": tool["type"]}}


def request_bodies():
    """For each route: its test files, and bodies that show the shapes which it reads."""
    png = vision_models.file_of(vision_models.picture(9, 7))
    url, data = vision_models.data_url(png), vision_models.encoded(png)
    said = [{"role": "user", "content": "Hi"}]
    shape = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    tool = {"name": "f", "description": "x", "parameters": shape}
    tools = [{"type": "function", "function": tool}]
    seeing = {"model": "vision-model"}
    sampling = {"temperature": 1, "top_k": 3, "top_p": 0.5, "seed": 1, "stop": ["x"]}

    def user(*parts):
        return [{"role": "user", "content": list(parts)}]

    def history(arguments):
        call = replying.call("f", arguments)
        return [
            {"role": "system", "content": "Be brief."},
            *said,
            {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "1"},
        ]

    chat = [
        {"messages": said, "max_tokens": 3},
        sampling | {"n": 2, "logprobs": True, "top_logprobs": 2, "logit_bias": {"97": 1}},
        {"messages": history('{"a": 1}'), "tools": tools, "tool_choice": "required"},
        {"messages": history("{}"), "tools": tools, "model": "marker-model"},
        {"tools": tools, "tool_choice": tools[0], "max_tokens": 90, "reasoning_effort": "none"},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": shape}}},
        {"prediction": {"type": "content", "content": "a"}, "chat_template_kwargs": {"a": 1}},
        {"messages": [*said, {"role": "assistant", "content": "A"}], "thinking_budget": 1},
        {"structured_outputs": {"choice": ["a", "b"]}, "stream_options": {"include_usage": True}},
        seeing | {"messages": user({"type": "image_url", "image_url": {"url": url}})},
    ]
    yield "/v1/chat/completions", ["api/test_openai.py", "api/test_bad_requests.py"], chat
    yield "/apply-template", [], chat[:3]
    yield "/fit", [], [*chat[:1], {"messages": None, "prompt": "a"}]
    scored = {"prompt": [[1, 2], [3]], "echo": True, "logprobs": 2}
    filling = {"suffix": "b", "model": "marker-model"}
    yield "/v1/completions", [], [{"prompt": "a", "max_tokens": 3}, sampling, scored]

    use = {"type": "tool_use", "id": "a", "name": "f", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "1"}]}
    thought = {"type": "thinking", "thinking": "Hm", "signature": ""}
    offered = {"tools": [{"name": "f", "input_schema": shape}], "tool_choice": {"type": "any"}}
    source = {"type": "base64", "media_type": "image/png", "data": data}
    messages = [
        chat[0],
        {"system": [{"type": "text", "text": "a"}], "stop_sequences": ["x"]},
        {"messages": [*said, {"role": "assistant", "content": [thought, use]}, *user(result)]},
        offered | {"max_tokens": 90, "thinking": {"type": "enabled", "budget_tokens": 2}},
        {"output_config": {"format": {"type": "json_schema", "schema": shape}}},
        seeing | {"messages": user({"type": "image", "source": source})},
    ]
    yield "/v1/messages", ["api/test_anthropic.py"], messages
    yield "/v1/messages/count_tokens", [], messages[:3]

    items = [
        *user({"type": "input_text", "text": "Hi"}),
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "1"},
        {"type": "custom_tool_call", "call_id": "b", "name": "g", "input": "x"},
    ]
    flat = [tool | {"type": "function"}, {"type": "custom", "name": "g"}]
    responses = [
        {"input": "Hi", "max_output_tokens": 3},
        {"input": items, "instructions": "a", "reasoning": {"effort": "low"}},
        {"tools": flat, "tool_choice": "required", "max_output_tokens": 90},
        {"tools": [{"type": "namespace", "name": "n", "tools": flat}]},
        {"text": {"format": {"type": "json_schema", "name": "a", "schema": shape}}},
        seeing | {"input": user({"type": "input_image", "image_url": url})},
    ]
    yield "/v1/responses", ["api/test_responses.py"], [*responses, *client_tools()]
    yield "/v1/responses/input_tokens", [], responses[:2]

    options = {"options": sampling | {"num_predict": 3}}
    turns = [{"messages": history({"a": 1}), "tools": tools, "think": True}, {"format": shape}]
    pictured = seeing | {"messages": [said[0] | {"images": [data]}]}
    yield "/api/chat", ["api/test_ollama.py"], [options | {"messages": said}, *turns, pictured]
    generating = [{"system": "a", "context": [1]}, {"raw": True}, filling]
    yield "/api/generate", [], [options | {"prompt": "a"}, *generating]
    native = [{"prompt": ["a", 1], "n_predict": 3}, sampling | {"n_probs": 2}]
    native += [{"grammar": 'root ::= "a"', "logit_bias": [[97, 1], [98, False]]}]
    native += [seeing | {"prompt": {"prompt_string": "a<__media__>", "multimodal_data": [data]}}]
    native += [{"stream": True, "return_progress": True, "timings_per_token": True}]
    yield "/v1/chat/completions/input_tokens", [], [{"messages": said}]
    yield "/completion", ["api/test_llama_server.py"], native
    gap = {"input_prefix": "a", "input_suffix": "b", "n_predict": 3, "model": "marker-model"}
    yield "/infill", [], [gap, {"input_extra": [{"filename": "a", "text": "b"}]}]

    vectors = [{"input": ["kelp", "sea"]}, {"input": [[5, 6]], "encoding_format": "base64"}]
    yield "/v1/embeddings", [], [*vectors, {"dimensions": 4, "truncate_prompt_tokens": 3}]
    yield "/api/embed", [], vectors[:1]
    yield "/api/embeddings", [], [{"prompt": "kelp"}]
    yield "/embedding", [], [{"content": [[5, "a"], {"prompt_string": "b"}], "embd_normalize": 3}]
    yield "/embed", [], [{"inputs": "a", "truncation_direction": "left", "prompt_name": "query"}]
    yield "/v2/embed", [], [{"texts": ["a"], "embedding_types": ["int8", "binary", "base64"]}]
    ranking = {"query": "a", "documents": ["b", {"text": "c"}], "top_n": 1}
    cutting = {"rank_fields": ["text"], "max_tokens_per_doc": 1, "return_documents": True}
    yield "/rerank", [], [ranking, ranking | cutting, {"query": "a", "texts": ["b"]}]
    yield "/tokenize", [], [{"content": "a<|im_end|>", "with_pieces": True}]
    yield "/detokenize", [], [{"tokens": [1, 200]}]
    yield "/slots", [], [{"count": 3}]
    yield "/api/show", [], [{"model": "chat-model"}]
    yield "/api/pull", [], [{"model": "chat-model"}]


def request():
    for path, tests, bodies in request_bodies():
        cases = [case for case in within(literals(*tests), dict) if len(repr(case)) < 300]
        for number, body in enumerate([*bodies, *cases[::3]]):
            for stream in [False, True] if number < len(bodies) else [number % 2 == 0]:
                yield f"POST {path}\n{compact(bodies[0] | body | {'stream': stream})}"
    file = recordings.file_of(tiny_whispers.samples_of(0.02))
    asked = [{"response_format": name} for name in ["text", "srt", "vtt", "verbose_json"]]
    asked += [{"stream": "true", "prompt": "the"}, {"language": "de", "temperature": 1, "seed": 1}]
    asked += [{"temperature_inc": 1, "timestamp_granularities[]": "segment"}]
    for number, fields in enumerate(asked):
        path = [transcripts.TRANSCRIBE, transcripts.TRANSLATE][number % 2]
        yield f"POST {path}\n".encode() + transcripts.form(**fields, file=file)
    for path in "models models/chat-model api/tags api/ps props slots topology health".split():
        yield f"GET /{path} [::1]:80 https://a.example Bearer key\n"
    yield "HEAD /web/main.js localhost http://127.0.0.1:1\n"
