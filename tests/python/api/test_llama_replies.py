"""What llama-server's clients read of a reply: progress, timings, overflow, slots and metrics."""

import http.client
import itertools
import json
import uuid

import pytest

from support.models import tiny_models, vision_models
from support.serving import CHAT, COMPLETE, Server, user, wait_for

TEXT = "ebb and flow " * 50
ENDLESS = {"max_tokens": 6, "logit_bias": {"97": 100}}
ROUTES = {
    "/completion": {"prompt": TEXT},
    COMPLETE: {"prompt": TEXT},
    CHAT: {"messages": user(TEXT)},
    "/v1/responses": {"input": TEXT, "max_output_tokens": 6},
}
on_each_route = pytest.mark.parametrize("path", ROUTES)


def events(server, path, **more):
    reply = server.post(path, ROUTES[path] | ENDLESS | {"stream": True} | more)
    assert reply.status == 200, reply.data
    lines = reply.data.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


def members(chunks, key):
    return [chunk[key] for chunk in chunks if key in chunk]


@on_each_route
def test_progress_rises_from_the_cached_tokens_to_the_whole_prompt(tiny_server, path):
    ask = {"return_progress": True, "cache_salt": uuid.uuid4().hex}
    cold, warm = (members(events(tiny_server, path, **ask), "prompt_progress") for _ in range(2))
    assert len(cold) > 2 and cold[0]["cache"] == 0 < warm[0]["cache"]
    for steps in cold, warm:
        assert steps[0]["processed"] == steps[0]["cache"]
        assert steps[-1]["processed"] == steps[0]["total"] > 500
        for before, after in itertools.pairwise(steps):
            assert before["processed"] < after["processed"]
            assert before["time_ms"] <= after["time_ms"]
            assert (before["total"], before["cache"]) == (after["total"], after["cache"])


@on_each_route
def test_a_stream_has_neither_unless_it_asks(tiny_server, path):
    chunks = events(tiny_server, path)
    assert members(chunks, "prompt_progress") == members(chunks[:-1], "timings") == []
    whole = tiny_server.ask(path, **ROUTES[path], **ENDLESS, return_progress=True)
    assert "prompt_progress" not in whole


@on_each_route
def test_timings_per_token_count_the_tokens_so_far(tiny_server, path):
    chunks = events(tiny_server, path, timings_per_token=True)
    timings = members(chunks, "timings")
    assert [each["predicted_n"] for each in timings] == [1, 2, 3, 4, 5, 6, 6]
    assert len({each["prompt_n"] + each["cache_n"] for each in timings}) == 1
    assert members(chunks, "prompt_progress") == []


def test_progress_covers_a_batch_and_counts_a_prompt_once_for_its_choices(tiny_server):
    ask = {"prompt": ["x" * 300, "y" * 200], "n": 3, "cache_salt": uuid.uuid4().hex}
    steps = members(events(tiny_server, COMPLETE, **ask, return_progress=True), "prompt_progress")
    counts = [step["processed"] for step in steps]
    assert counts == sorted(set(counts)) and (counts[0], counts[-1]) == (0, 500)


def test_the_official_client_reads_a_stream_with_progress(tiny_server):
    ask = {"model": "any", "messages": user(TEXT), **ENDLESS}
    extra = {"return_progress": True, "timings_per_token": True}
    with tiny_server.client().chat.completions.stream(**ask, stop="b", extra_body=extra) as stream:
        assert "".join(event.delta for event in stream if event.type == "content.delta") == "a" * 6


def test_only_an_empty_reply_has_an_empty_delta(tiny_server):
    def contents(**more):
        chunks = events(tiny_server, CHAT, **more)
        return [chunk["choices"][0]["delta"].get("content", "absent") for chunk in chunks]

    assert contents(max_tokens=2) == [None, "a", "a", "absent"]
    assert contents(stop="a") == [None, ""]


def test_times_per_token_are_the_rates_inverses(tiny_server):
    timings = tiny_server.ask(COMPLETE, prompt="x", **ENDLESS)["timings"]
    assert timings["predicted_per_token_ms"] == pytest.approx(timings["predicted_ms"] / 5)
    assert timings["prompt_per_token_ms"] * timings["prompt_per_second"] == pytest.approx(1000)
    timings = tiny_server.ask(COMPLETE, prompt="x", max_tokens=1)["timings"]
    assert timings["predicted_per_token_ms"] == timings["predicted_per_second"] == 0


@on_each_route
def test_an_overflow_gives_both_sizes(tiny_server, path):
    body = json.loads(json.dumps(ROUTES[path]).replace(TEXT, "x" * 3000))
    error = tiny_server.post(path, body).json["error"]
    assert error["n_ctx"] == 2048 and 3000 <= error["n_prompt_tokens"] < 3030


def test_a_chats_tokens_are_counted_and_its_prompt_shown(tiny_server):
    ask = {"messages": user("ebb"), "max_tokens": 1}
    reply = tiny_server.ask(CHAT, **ask, verbose=True)
    counted = tiny_server.ask(f"{CHAT}/input_tokens", **ask)
    assert counted["input_tokens"] == reply["usage"]["prompt_tokens"]
    assert reply["__verbose"]["prompt"] == tiny_server.ask("/apply-template", **ask)["prompt"]
    assert "__verbose" not in tiny_server.ask(CHAT, **ask)


def test_the_prompt_is_shown_as_the_model_read_it(tmp_path):
    wants_bos = {"tokenizer.ggml.add_bos_token": True}
    with Server(tiny_models.write_gguf(tmp_path / "m.gguf", metadata=wants_bos), "-v") as server:
        raw = server.ask("/completion", prompt="ebb é", n_predict=1)
        chat = server.ask(CHAT, messages=user("ebb"), max_tokens=1)
        assert "__verbose" not in server.ask(CHAT, messages=user("a"), max_tokens=1, verbose=False)
    assert raw["prompt"] == "<|endoftext|>ebb é"
    assert chat["__verbose"]["prompt"].startswith("<|endoftext|><|im_start|>user\nebb")


def test_a_turn_cannot_be_both_continued_and_new(tiny_server):
    begun = [*user("ebb"), {"role": "assistant", "content": "So"}]
    ask = {"messages": begun, "continue_final_message": True}
    assert tiny_server.post("/apply-template", ask | {"add_generation_prompt": False}).status == 200
    reply = tiny_server.post("/apply-template", ask | {"add_generation_prompt": True})
    assert (reply.status, reply.json["error"]["param"]) == (400, "add_generation_prompt")


def test_a_deferred_tool_is_shown_by_a_template_that_would_withhold_it(tiny_model):
    shows = "{% for t in tools or [] if not t.function.defer_loading %}{{ t | tojson }}{% endfor %}"
    tool = {"name": "tide", "parameters": {"type": "object"}, "defer_loading": True}
    ask = {"messages": user("ebb"), "tools": [{"type": "function", "function": tool}]}
    with Server(tiny_model, "--chat-template", shows + tiny_models.TEMPLATE) as server:
        assert '"tide"' in server.ask("/apply-template", **ask)["prompt"]


def test_two_schemas_in_a_response_format_mean_openais(tiny_server):
    shape = {"type": "json_schema", "json_schema": {"schema": {"const": 1}}, "schema": {"const": 2}}
    reply = tiny_server.ask(COMPLETE, prompt="x", response_format=shape)
    assert reply["choices"][0]["text"].strip() == "1"


@pytest.mark.parametrize("token", "a\n")
def test_has_new_line(tiny_server, token):
    reply = tiny_server.ask("/completion", prompt="\n", n_predict=2, logit_bias=[[ord(token), 100]])
    assert reply["has_new_line"] is (token == "\n")


def test_a_busy_slot_has_llama_servers_names(tiny_model):
    endless = {"prompt": "x" * 40, "ignore_eos": True}
    with Server(tiny_model, "-c", 1 << 17) as server, server.send("/completion", endless):
        (slot,) = wait_for(lambda: [s for s in server.busy_slots() if s["generated_tokens"]])
    assert slot["n_ctx"] == 1 << 17 and slot["id_task"] == slot["request_id"]
    assert slot["n_prompt_tokens"] == slot["n_prompt_tokens_processed"] == 40
    assert slot["next_token"][0]["n_decoded"] == slot["generated_tokens"]


def test_a_slot_action_says_what_to_do_instead(tiny_server):
    reply = tiny_server.post("/slots/0?action=erase", b"")
    assert reply.status == 400 and "--slot-save-path" in reply.json["error"]["message"]


def test_llama_servers_metrics_add_up_the_replies(tiny_model, tiny_server):
    def scrape(server):
        lines = server.get("/metrics").data.decode().splitlines()
        pairs = (line[9:].split() for line in lines if line.startswith("llamacpp:"))
        return {name: float(value) for name, value in pairs}

    with Server(tiny_model, "--metrics", "--spec-fixed") as server:
        replies = [server.ask("/completion", prompt="a" * 70, **ENDLESS) for _ in range(2)]
        first, second = scrape(server), scrape(server)
    total = {key: sum(reply["timings"][key] for reply in replies) for key in replies[0]["timings"]}
    assert first["prompt_tokens_total"] == total["prompt_n"]
    assert first["prompt_tokens_cached_total"] == total["cache_n"] == 69
    assert (first["tokens_predicted_total"], first["n_tokens_max"]) == (12, 76)
    assert first["predicted_tokens_seconds"] == pytest.approx(10e3 / total["predicted_ms"])
    assert 0 < first["spec_decode_num_drafts_total"] <= total["draft_n"]
    assert first["spec_decode_num_draft_tokens_total"] == total["draft_n"]
    assert second == first | {"predicted_tokens_seconds": 0, "prompt_tokens_seconds": 0}
    assert scrape(tiny_server) == {}


def test_a_raw_prompt_with_images_is_the_chats(tmp_path, tiny_server):
    files = [vision_models.file_of(vision_models.picture(30, 20, seed)) for seed in range(2)]
    parts = [{"type": "image_url", "image_url": {"url": vision_models.data_url(f)}} for f in files]
    ask = {"messages": user([*parts, {"type": "text", "text": "Which?"}])}
    greedy = {"temperature": 0, "max_tokens": 4, "ignore_eos": True}
    with Server(vision_models.write_folder(tmp_path / "eyes", "smolvlm")) as server:
        marker = server.get("/props").json["media_marker"]
        text = server.ask("/apply-template", **ask)["prompt"].replace("<image>", marker)
        prompt = {"prompt_string": text, "multimodal_data": list(map(vision_models.encoded, files))}
        chat = server.ask(CHAT, **ask, **greedy, logprobs=True)["choices"][0]["logprobs"]["content"]
        raw = server.ask("/completion", prompt=prompt, **greedy, n_probs=1)
        scores = [each["logprob"] for each in raw["completion_probabilities"]]
        assert scores == [each["logprob"] for each in chat]
        same = server.ask(COMPLETE, prompt=prompt, **greedy, logprobs=0)["choices"][0]
        assert same["logprobs"]["token_logprobs"] == scores
        assert server.get("/models").json["models"][0]["capabilities"][1] == "multimodal"
        for wrong, cause in [
            (prompt | {"prompt_string": marker}, "for each image"),
            (prompt | {"multimodal_data": ["AAAA", "AAAA"]}, "multimodal_data[0]"),
            (prompt | {"multimodal_data": ["?"]}, "base64"),
            ([prompt, "more"], "the only one"),
        ]:
            reply = server.post("/completion", {"prompt": wrong})
            assert reply.status == 400 and cause in reply.json["error"]["message"]
    assert (
        "does not read images" in tiny_server.post("/completion", {"prompt": prompt}).data.decode()
    )
    assert tiny_server.ask("/completion", prompt={"prompt_string": "x"}, **greedy)["prompt"] == "x"


def test_routes_without_v1_also_have_llama_servers_spellings(tiny_server):
    ask = ROUTES[COMPLETE] | ENDLESS
    reply = tiny_server.ask("/completions", **ask)
    assert (reply["content"], reply["stop"]) == (reply["choices"][0]["text"], True)
    assert "content" not in tiny_server.ask(COMPLETE, **ask)
    chunks = tiny_server.stream("/completions", **ask)
    assert "".join(members(chunks, "content")) == reply["content"] == "aaaaaa"
    assert members(chunks, "stop") == [False] * (len(chunks) - 1) + [True]
    for base, kind, ending in [
        ("", "exceed_context_size_error", "response.completed"),
        ("/v1", "invalid_request_error", "response.incomplete"),
    ]:
        error = tiny_server.post(f"{base}/chat/completions", {"messages": user(TEXT * 9)}).json
        assert (error["error"]["type"], error["error"]["code"]) == (kind, "context_length_exceeded")
        cut = ROUTES["/v1/responses"] | ENDLESS | {"stream": True}
        last = json.loads(tiny_server.post(f"{base}/responses", cut).data.split(b"data: ")[-1])
        assert (last["type"], last["response"]["status"]) == (ending, "incomplete")


def test_a_batch_size_bounds_each_chunk_and_an_empty_flag_is_off(tiny_model):
    with Server(tiny_model, "-b", 48, "-r", "", "--grammar-file=", "-hfd", "") as server:
        steps = members(events(server, "/completion", return_progress=True), "prompt_progress")
        assert server.ask("/completion", prompt="a", **ENDLESS)["stop_type"] == "limit"
    assert max(b["processed"] - a["processed"] for a, b in itertools.pairwise(steps)) == 48


def test_model_events_follow_loading_and_unloading_and_end_with_the_server(tiny_model):
    def change():
        line = next(line for line in stream if line.startswith(b"data: "))
        event = json.loads(line[6:])
        assert event["event"] == "status_change"
        return event["model"], event["data"]["status"], event["data"].get("info", {}).get("id")

    with Server(f"a={tiny_model}", f"b={tiny_model}", "-c", 256) as server:
        connection = server.send("/models/sse", method="GET")
        stream = http.client.HTTPResponse(connection)
        stream.begin()
        assert [change(), change()] == [("a", "loaded", "a"), ("b", "unloaded", None)]
        server.ask("/tokenize", model="b", content="x")
        assert ("b", "loaded", "b") in (change() for _ in range(2))
        server.ask("/api/generate", model="a", keep_alive=0, stream=False)
        assert change() == ("a", "unloaded", None)
    with connection, stream:
        assert b"data: " not in stream.read()
