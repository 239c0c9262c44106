"""Ways in which clients spell a request that can mean only one thing. Each gets the reply that the
plain spelling gets."""

import base64
import json

import anthropic
import openai
import pytest

from support.models import tiny_encoders
from support.protocols import (
    LLAMA,
    MESSAGES,
    OLLAMA_CHAT,
    OLLAMA_GENERATE,
    PORT,
    RESPONSES,
    anthropic_client,
    function,
)
from support.serving import CHAT, COMPLETE, Server, encode, read_reply, user

INPUTS = {
    CHAT: {"messages": user("x")},
    COMPLETE: {"prompt": "x"},
    RESPONSES: {"input": "x"},
    MESSAGES: {"messages": user("x")},
    OLLAMA_CHAT: {"messages": user("x")},
    OLLAMA_GENERATE: {"prompt": "x"},
    LLAMA: {"prompt": "x"},
}
TEMPLATED = [CHAT, RESPONSES, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE]
GREEDY = {"temperature": 0, "max_tokens": 40}


def body_for(path, settings=GREEDY):
    placed = {"options": settings} if path.startswith("/api") else settings
    return INPUTS[path] | {"stream": False} | placed


def text_of(reply):
    if "choices" in reply:
        reply = reply["choices"][0]
    if "output" in reply:
        reply = reply["output"][-1]
    reply = reply.get("message", reply)
    text = next(reply[key] for key in ("content", "response", "text") if key in reply)
    return text if isinstance(text, str) else text[-1]["text"]


def answer(server, path, body):
    return text_of(server.ask(path, **body))


def prompt_size(server, path, body):
    reply = server.ask(path, **body)
    usage = reply.get("usage", {})
    whole = reply.get("prompt_eval_count") or usage.get("prompt_tokens")
    return whole or usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)


@pytest.fixture(scope="module")
def guarded(tiny_model, tmp_path_factory):
    embedder = tiny_encoders.write_folder(tmp_path_factory.mktemp("habits") / "bert", "bert")
    models = [f"one={tiny_model}", f"two={tiny_model}", f"vectors={embedder}"]
    with Server(*models, "-c", 256, "--api-key", "k:1", "--no-webui") as server:
        yield server


KEY = "Authorization: Bearer k:1\r\n"


# ---- Paths and headers ----


@pytest.mark.parametrize(
    ("path", "spellings"),
    [
        (MESSAGES, ["/v1/v1/messages?beta=true", "/api/v1/v1/messages", "/anthropic/v1/messages"]),
        (CHAT, ["//v1/chat/completions", "/v1//chat/completions//", "/api/chat/completions"]),
        (RESPONSES, ["/openai/v1/responses", "/api/v1/responses"]),
        (COMPLETE, ["/v1/engines/any/completions", "/openai/deployments/any/completions"]),
        (OLLAMA_CHAT, ["//api/chat", "/api//chat", "/api/api/chat", "/ollama/api/chat"]),
        (LLAMA, ["//completion"]),
    ],
)
def test_a_base_url_may_add_slashes_and_pieces(tiny_server, path, spellings):
    body = body_for(path)
    expected, refusal = answer(tiny_server, path, body), tiny_server.post(path, b"[]").json
    for spelling in spellings:
        assert answer(tiny_server, spelling, body) == expected
        assert tiny_server.post(spelling, b"[]").json == refusal


def test_a_route_that_other_servers_read_otherwise_is_only_suggested(tiny_server):
    for path, meant in [("/chat", OLLAMA_CHAT), ("/v1/generate", OLLAMA_GENERATE)]:
        reply = tiny_server.post(path, {"inputs": "x"})
        assert reply.status == 404 and reply.json["error"]["message"].endswith(f"use {meant}")
    assert tiny_server.get("/v1" * 1000 + "/health").status == 404
    assert tiny_server.get(f"/engines/{'x' * 1000}/health").status == 404


def test_no_spelling_of_a_path_gets_past_the_key(guarded):
    for path in [
        "//v1/models",
        "/api/v1/models",
        "/engines/health/models",
        "/api//tags",
        "//slots",
    ]:
        assert guarded.get(path).status == 401
        assert guarded.request("GET", path, headers=KEY).status == 200


def test_azures_client_names_the_model_in_its_path(guarded):
    def client(key, deployment):
        return openai.AzureOpenAI(
            azure_endpoint=guarded.url,
            azure_deployment=deployment,
            api_key=key,
            api_version="2024-10-21",
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    ask = {"model": "gpt-4o", "messages": user("x"), "max_tokens": 1}
    assert client("k:1", "two").chat.completions.create(**ask).model == "two"
    assert client("k:1", "vectors").embeddings.create(model="", input="x").data[0].embedding
    with pytest.raises(openai.NotFoundError):
        client("k:1", "three").chat.completions.create(**ask)
    with pytest.raises(openai.AuthenticationError):
        client("k", "two").chat.completions.create(**ask)


def test_a_key_may_be_a_password_or_in_azures_header(guarded):
    def basic(pair):
        return f"Authorization: Basic {base64.b64encode(pair).decode()}"

    good = [basic(b"me:k:1"), basic(b":k:1"), "api-key: k:1"]
    bad = [
        basic(b"k:1"),
        basic(b"me:"),
        basic(b"me:k:1\0x"),
        "Authorization: Basic !",
        "api-key: k",
    ]
    for header in good + bad:
        status = guarded.request("GET", "/api/tags", headers=f"{header}\r\n").status
        assert status == (200 if header in good else 401), header


def test_ollamas_clients_are_greeted_at_the_root(tiny_server, guarded):
    def root(server, headers):
        with server.connect() as connection:
            connection.sendall(f"GET / HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            return read_reply(connection)

    for server in (tiny_server, guarded):
        for headers in ("Host: localhost:11434", "Host: localhost\r\nUser-Agent: ollama/0.14.0"):
            assert root(server, f"{headers}\r\nAccept: */*").data == b"Ollama is running"
    for headers in ("Host: localhost:8080", "Host: localhost:11434\r\nAccept: text/html,*/*"):
        assert root(tiny_server, headers).data.startswith(b"<!doctype html>")
        assert root(guarded, headers).status == 404


def test_desktop_programs_may_call_and_sites_may_not(tiny_server):
    programs = ["app://obsidian.md", "vscode-file://vscode-app", "vscode-webview://1a2b"]
    programs += ["tauri://localhost"]
    for origin in [*programs, "https://obsidian.md", "app://obsidian.md.example", "null"]:
        headers = f"Origin: {origin}\r\nAccess-Control-Request-Method: POST\r\n"
        reply = tiny_server.request("OPTIONS", OLLAMA_CHAT, headers=headers)
        got = reply.status, reply.headers["Access-Control-Allow-Private-Network"]
        assert got == ((204, "true") if origin in programs else (403, None))


def test_an_embedder_shows_its_width(guarded):
    def post(path, **body):
        return guarded.request("POST", path, {"model": "vectors"} | body, KEY).json

    facts = post("/api/show")["model_info"]
    (vector,) = post("/api/embed", input="x", truncate="true")["embeddings"]
    assert facts[f"{facts['general.architecture']}.embedding_length"] == len(vector)


# ---- Values and keys ----


@pytest.mark.parametrize("path", INPUTS)
def test_numbers_and_booleans_may_be_in_quotes(tiny_server, path):
    settings = {"temperature": 1.5, "top_k": 50, "seed": 2**63 + 1, "max_tokens": 12}
    settings |= {"ignore_eos": True, "mirostat": 0, "token_healing": False}
    quoted = {key: str(value) for key, value in settings.items()}
    expected = answer(tiny_server, path, body_for(path, settings))
    assert answer(tiny_server, path, body_for(path, quoted) | {"stream": "False"}) == expected
    assert answer(tiny_server, path, body_for(path, quoted | {"seed": "2"})) != expected
    for bad in [{"temperature": "0,7"}, {"top_k": "NaN"}, {"ignore_eos": "no"}, {"mirostat": "2"}]:
        assert tiny_server.post(path, body_for(path, settings | bad)).status == 400


@pytest.mark.parametrize("path", TEMPLATED)
def test_thinking_is_switched_wherever_a_client_says_so(thinking_server, path):
    def size(fields):
        body = body_for(path, {"max_tokens": 1})
        options = {"options": body.get("options", {}) | fields.get("options", {})}
        return prompt_size(thinking_server, path, body | fields | options)

    assert size({"enable_thinking": True}) != size({"enable_thinking": False})
    for on in (True, False):
        variables = {"enable_thinking": on}
        for fields in [
            {"think": on},
            {"think": str(on).lower()},
            {"options": {"think": on}},
            {"enable_thinking": str(on)},
            {"chat_template_kwargs": {"enable_thinking": str(on).lower()}},
            {"chat_template_kwargs": json.dumps(variables)},
            {"extra_body": {"chat_template_kwargs": variables}},
            {"extra_body": json.dumps(variables), "enable_thinking": not on},
        ]:
            assert size(fields) == size(variables), fields


@pytest.mark.parametrize("path", INPUTS)
def test_a_schema_binds_in_each_clients_wrapping(tiny_server, path):
    text = json.dumps(PORT)
    shapes = [
        {"guided_json": text},
        {"structured_outputs": {"json": text}},
        {"response_format": {"type": "json_object"}, "json_schema": PORT},
        {"response_format": {"type": "json_object", "value": PORT}},
        {"response_format": {"type": "json", "value": PORT}},
        {"response_format": {"type": "json_schema", "value": {"name": "a", "schema": PORT}}},
        {"response_format": {"type": "json_schema", "json_schema": PORT}},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": text}}},
        {"response_format": {"type": "regex", "value": '\\{"port":"Tromsø"\\}'}},
    ]
    if path == RESPONSES:
        shapes[2:] = [{"text": {"format": {"type": "json_schema", "schema": text}}}]
    if path.startswith("/api"):
        shapes.append({"format": text})
    for shape in shapes:
        body = body_for(path, {"max_tokens": 200}) | shape
        assert json.loads(answer(tiny_server, path, body)) == {"port": "Tromsø"}, shape
    assert tiny_server.post(path, body_for(path) | {"guided_json": text[:-1]}).status == 400


@pytest.mark.parametrize("path", INPUTS)
def test_a_shape_binds_in_another_protocols_place(tiny_server, path):
    wrapped = {"type": "json_schema", "schema": PORT}
    body = body_for(path, {"max_tokens": 200})
    for shape in [
        {"format": PORT},
        {"text": {"format": wrapped}},
        {"output_config": {"format": wrapped}},
        {"output_format": wrapped},
    ]:
        assert json.loads(answer(tiny_server, path, body | shape)) == {"port": "Tromsø"}, shape
    stray = {"format": "json"} if path in (RESPONSES, MESSAGES) else {"output_format": wrapped}
    assert answer(tiny_server, path, body | stray | {"guided_choice": ["ebb"]}) == "ebb"


@pytest.mark.parametrize("path", INPUTS)
def test_settings_hold_in_the_body_and_in_options_and_the_protocols_place_wins(tiny_server, path):
    def with_strays(own, strays):
        placed = strays if path.startswith("/api") else {"options": strays}
        return answer(tiny_server, path, body_for(path, own) | placed)

    settings = {"max_tokens": 5, "logit_bias": {"97": 100, "98": 90}, "temperature": 0}
    assert with_strays({}, settings) == "aaaaa"
    assert with_strays({"max_tokens": 2}, settings) == "aa"
    assert with_strays({}, settings | {"bad_words": ["a"]}) == "bbbbb"
    assert with_strays({}, settings | {"stop": "aaa", "min_tokens": 3}) not in ("", "aaaaa")


@pytest.mark.parametrize("path", [OLLAMA_CHAT, OLLAMA_GENERATE])
def test_num_predict_of_zero_is_no_limit(tiny_server, path):
    body = body_for(path, {"num_predict": 0}) | {"guided_choice": ["ebb"]}
    assert answer(tiny_server, path, body) == "ebb"


@pytest.mark.parametrize("path", [CHAT, OLLAMA_CHAT])
def test_a_system_prompt_beside_the_messages_opens_the_chat_once(tiny_server, path):
    def size(**fields):
        return prompt_size(tiny_server, path, body_for(path, {"max_tokens": 1}) | fields)

    messages = [{"role": "system", "content": "Be brief."}, *user("x")]
    expected = size(messages=messages)
    assert expected != size() == size(system="")
    assert size(system="Be brief.") == size(instructions="Be brief.") == expected
    assert size(system=[{"type": "text", "text": "Be brief."}]) == expected
    assert size(system="Be brief.", messages=messages) == expected


@pytest.mark.parametrize("path", TEMPLATED)
def test_a_setting_that_is_left_empty_is_absent(tiny_server, path):
    body = body_for(path)
    blank = ["reasoning", "thinking", "enable_thinking", "reasoning_format", "stream_options"]
    blank += ["verbosity", "text", "output_config", "prediction", "logprobs"]
    for fields in [
        dict.fromkeys(blank, ""),
        {key: {} for key in ("thinking", "audio", "prediction")},
        {key: [] for key in ("reasoning", "modalities", "context_management")},
        {"reasoning": False, "thinking": False, "logprobs": 0, "text": {"verbosity": ""}},
        {"options": body.get("options", {}) | {"stop": {}}},
    ]:
        assert answer(tiny_server, path, body | fields) == answer(tiny_server, path, body), fields


@pytest.mark.parametrize("path", INPUTS)
def test_an_empty_table_is_either_kind(tiny_server, path):
    empty = {"tools": {}, "stop": {}, "stream_options": [], "chat_template_kwargs": []}
    body = body_for(path)
    assert answer(tiny_server, path, body | empty) == answer(tiny_server, path, body)


@pytest.mark.parametrize("path", [CHAT, OLLAMA_CHAT])
def test_keys_may_be_capitalised_but_the_users_own_keep_their_case(tiny_server, path):
    def capitalised(value):
        if isinstance(value, list):
            return [capitalised(item) for item in value]
        if not isinstance(value, dict):
            return value
        own = ("parameters", "arguments")
        return {k.capitalize(): v if k in own else capitalised(v) for k, v in value.items()}

    call = {"id": "1", "function": {"name": "f", "arguments": {"Port": "Cork"}}}
    history = [*user("x"), {"role": "assistant", "tool_calls": [call]}, *user("y")]
    body = body_for(path) | {"messages": history}
    body |= {"tools": [function("f", {"properties": {"Port": {"type": "string"}}})]}
    assert answer(tiny_server, path, capitalised(body)) == answer(tiny_server, path, body)
    prompt = tiny_server.ask("/apply-template", **capitalised(body))["prompt"]
    assert prompt == tiny_server.ask("/apply-template", **body)["prompt"]
    assert prompt.count('"Port"') == 2


def test_ollamas_routes_mend_bytes_that_are_not_utf8(tiny_server):
    body = body_for(OLLAMA_GENERATE) | {"prompt": "a\ufffdb"}
    broken = encode(body).replace(b"\\ufffd", b"\xe2\x82")
    expected = tiny_server.post(OLLAMA_GENERATE, body).json["context"]
    assert tiny_server.post(OLLAMA_GENERATE, broken).json["context"] == expected


def test_a_template_that_is_the_models_own_or_adds_nothing(tiny_server):
    def tokens(**fields):
        return tiny_server.ask(OLLAMA_GENERATE, **body_for(OLLAMA_GENERATE), **fields)["context"]

    assert tokens(template=tiny_server.ask("/api/show")["template"]) == tokens()
    bare = body_for(OLLAMA_GENERATE) | {"template": "{{ .Prompt }}"}
    raw = body_for(OLLAMA_GENERATE) | {"raw": True}
    assert prompt_size(tiny_server, OLLAMA_GENERATE, bare) == 1
    assert answer(tiny_server, OLLAMA_GENERATE, bare) == answer(tiny_server, OLLAMA_GENERATE, raw)
    assert tiny_server.post(OLLAMA_GENERATE, bare | {"template": "Q: {{ .Prompt }}"}).status == 400


# ---- Managing the context ----


def tool_uses(cleared=(), emptied=()):
    messages = user("x")
    for index, name in enumerate("fgfgf"):
        arguments = {} if index in emptied else {"page": index}
        text = "[This result was cleared to save space.]" if index in cleared else str(index) * 100
        use = {"type": "tool_use", "id": f"t{index}", "name": name, "input": arguments}
        result = {"type": "tool_result", "tool_use_id": f"t{index}", "content": text}
        messages += [{"role": "assistant", "content": [use]}, *user([result])]
    return messages


def amount(kind, value):
    return {"type": kind, "value": value}


DUE = {"trigger": amount("input_tokens", 100)}


@pytest.mark.parametrize(
    ("edit", "cleared", "emptied"),
    [
        ({}, [], []),
        (DUE, [0, 1], []),
        ({"trigger": amount("tool_uses", 5)}, [], []),
        ({"trigger": amount("tool_uses", 4), "keep": amount("tool_uses", 1)}, [0, 1, 2, 3], []),
        (DUE | {"keep": amount("tool_uses", 5)}, [], []),
        (DUE | {"keep": amount("tool_uses", 1), "exclude_tools": ["g"]}, [0, 2], []),
        (DUE | {"clear_tool_inputs": True}, [0, 1], [0, 1]),
        (DUE | {"clear_tool_inputs": ["g"]}, [0, 1], [1]),
        (DUE | {"clear_at_least": amount("input_tokens", 128)}, [0, 1], []),
        (DUE | {"clear_at_least": amount("input_tokens", 129)}, [], []),
    ],
)
def test_old_tool_results_are_cleared_as_asked(tiny_server, edit, cleared, emptied):
    messages = anthropic_client(tiny_server).beta.messages
    edits = {"edits": [{"type": "clear_tool_uses_20250919"} | edit]}
    managed = {"model": "m", "messages": tool_uses(), "context_management": edits}
    by_hand = {"model": "m", "messages": tool_uses(cleared, emptied)}
    whole = messages.count_tokens(model="m", messages=tool_uses()).input_tokens
    left = messages.count_tokens(**by_hand).input_tokens
    counted = messages.count_tokens(**managed)
    assert counted.input_tokens == left
    assert not cleared or counted.context_management.original_input_tokens == whole
    settings = {"max_tokens": 8, "extra_body": {"temperature": 0}}
    expected = messages.create(**by_hand, **settings).content[0].text
    with messages.stream(**managed, **settings) as stream:
        replies = [stream.get_final_message(), messages.create(**managed, **settings)]
    for reply in replies:
        applied = reply.context_management.applied_edits if reply.context_management else []
        assert reply.content[0].text == expected
        assert [(each.cleared_tool_uses, each.cleared_input_tokens) for each in applied] == (
            [(len(cleared), whole - left)] if cleared else []
        )


def test_clearing_makes_a_long_history_fit(tiny_server):
    history = tool_uses()
    history[2]["content"][0]["content"] = "x" * 3000
    edits = {"edits": [{"type": "clear_tool_uses_20250919"} | DUE]}
    create = anthropic_client(tiny_server).beta.messages.create
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        create(model="m", messages=history, max_tokens=1)
    assert create(model="m", messages=history, max_tokens=1, context_management=edits).content


def test_leave_to_compact_is_accepted_and_never_used(tiny_server):
    for path, management in [
        (MESSAGES, {"edits": [{"type": "compact_20260112"} | DUE]}),
        (RESPONSES, [{"type": "compaction", "compact_threshold": 1}]),
    ]:
        body = body_for(path)
        allowing = body | {"context_management": management}
        assert answer(tiny_server, path, allowing) == answer(tiny_server, path, body)
