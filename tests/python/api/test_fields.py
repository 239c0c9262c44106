"""A field of OpenAI's, Anthropic's, Ollama's, llama-server's or vLLM's that would change the output
is honoured, or refused by name."""

import json
import math
import random

import pytest

from support.metrics import metric
from support.models import tiny_encoders
from support.models.tiny_models import TOKENS
from support.protocols import (
    BRIEF_THOUGHT,
    LLAMA,
    MESSAGES,
    OLLAMA_GENERATE,
    PORT,
    RESPONSES,
    assert_same_prompt,
    function,
    message,
    response,
)
from support.routes import END, ROUTES, A, B, C, D, body_for, everywhere, ladder, text
from support.serving import CHAT, COMPLETE, Server, user


@everywhere
def test_do_sample_false_is_greedy(tiny_server, path):
    greedy = text(tiny_server, path, temperature=0)
    assert text(tiny_server, path, temperature=9, do_sample=False) == greedy
    assert text(tiny_server, path, temperature=9, do_sample=True) != greedy


def test_do_sample_true_overrules_a_greedy_default(tiny_model):
    with Server(tiny_model, "-c", 256, "--temp", 0) as server:
        assert text(server, COMPLETE, do_sample=True) == text(server, COMPLETE, temperature=1)
        assert text(server, COMPLETE, do_sample=True) != text(server, COMPLETE)


@everywhere
def test_allowed_token_ids(tiny_server, path):
    said = text(tiny_server, path, temperature=9, allowed_token_ids=[A, B], max_tokens=40)
    assert set(said) == {"a", "b"} and len(said) == 40


@everywhere
def test_bad_words(tiny_server, path):
    assert text(tiny_server, path, **ladder(A, B), bad_words=["aaa"]) == "aab" * 4
    assert text(tiny_server, path, **ladder(A, B, C), bad_words=["a", " b"]) == "c" * 12
    spaced = TOKENS.index("Ġa")
    assert text(tiny_server, path, **ladder(spaced, B), bad_words=["a"]) == "b" * 12


def test_bans_hold_under_speculation_and_grammars(tiny_server):
    guess = {"prediction": {"type": "content", "content": "a" * 99}, "max_tokens": 60}
    assert text(tiny_server, COMPLETE, **ladder(A, B), **guess, bad_words=["aaa"]) == "aab" * 20
    assert text(tiny_server, COMPLETE, regex="[ab]{5}", allowed_token_ids=[B, C]) == "b" * 5
    stuck = tiny_server.post(
        COMPLETE, {"prompt": "x", "allowed_token_ids": [A], "bad_words": ["a"]}
    )
    assert stuck.status == 400 and "leave no token" in stuck.json["error"]["message"]


@everywhere
def test_samplers_that_are_not_named_are_off(tiny_server, path):
    hot = {"temperature": 9, "top_k": 1}
    greedy = text(tiny_server, path, temperature=0)
    assert text(tiny_server, path, **hot, samplers=["top-k", "dry", "temp"]) == greedy
    assert text(tiny_server, path, **hot, samplers="t") == text(tiny_server, path, temperature=9)


def survivors(scores, steps, settings, seen):
    """llama.cpp's chain, on the logprobs of the tokens that are allowed."""
    for step in steps:
        ranked = sorted(scores, key=lambda token: -scores[token])
        weights = [math.exp(scores[token] - scores[ranked[0]]) for token in ranked]
        count = len(ranked)
        if step == "temperature":
            scores = {token: score / settings[step] for token, score in scores.items()}
        elif step == "penalties":
            scores = {t: s - settings["presence_penalty"] * (t in seen) for t, s in scores.items()}
        elif step == "top_k":
            count = settings[step]
        elif step == "min_p":
            count = sum(weight >= settings[step] for weight in weights)
        else:
            count = next(
                n for n in range(1, count + 1) if sum(weights[:n]) >= settings[step] * sum(weights)
            )
        scores = {token: scores[token] for token in ranked[:count]}
    total = sum(map(math.exp, scores.values()))
    return {token: math.exp(score) / total for token, score in scores.items()}


@pytest.mark.parametrize("seed", range(12))
def test_samplers_run_in_the_order_given(tiny_server, seed):
    rng = random.Random(seed)
    steps = rng.sample(["penalties", "temperature", "top_k", "top_p", "min_p"], rng.randint(3, 5))
    settings = {"temperature": rng.choice([0.4, 3]), "top_k": rng.randint(2, 6)}
    settings |= {"top_p": rng.uniform(0.4, 0.9), "min_p": rng.uniform(0.1, 0.6)}
    settings |= {"presence_penalty": 2, "samplers": steps}
    prompt = [rng.randrange(256) for _ in range(4)]

    def next_scores(tokens):
        reply = tiny_server.ask(LLAMA, prompt=tokens, n_predict=1, n_probs=20)
        return {t["id"]: t["logprob"] for t in reply["completion_probabilities"][0]["top_logprobs"]}

    # The grammar forces a first token that is among the likely second ones, for the penalty.
    first = next(t for t in range(256) if t in next_scores([*prompt, t]))
    scores = {t: s for t, s in next_scores([*prompt, first]).items() if t < 256}
    grammar = f"root ::= <[{first}]> <[{','.join(map(str, scores))}]>"
    expected = survivors(scores, steps, settings, {first})
    ask = {"prompt": prompt, "grammar": grammar, "n": 128, "return_tokens": True} | settings
    drawn = [c["tokens"][1] for s in range(4) for c in tiny_server.ask(LLAMA, **ask, seed=s)]
    assert set(drawn) <= set(expected)
    for token, chance in expected.items():
        assert drawn.count(token) / len(drawn) == pytest.approx(chance, abs=0.09)


def test_the_infill_sampler_ends_a_reply_that_is_in_doubt(tiny_server):
    def first_tokens(allowed, **more):
        ask = {"prompt": "x", "n_predict": 1, "n": 64, "return_tokens": True, "temperature": 100}
        replies = tiny_server.ask(LLAMA, **ask, allowed_token_ids=allowed, samplers="ti", **more)
        return {reply["tokens"][0] for reply in replies}

    assert first_tokens([A, B]) == {A, B}
    assert first_tokens([A, B, END]) == {END}
    # Six tokens are each below a fifth, but these three agree as far as they go.
    related = {TOKENS.index(token) for token in ("Ġ", "Ġt", "Ġthe")}
    (merged,) = first_tokens([A, B, C, *related])
    assert merged in related
    assert first_tokens([*range(97, 123), END], logit_bias={END: -100, A: 100}, top_k=0) == {END}


def test_lines_that_are_indented_too_little_or_come_too_late(tiny_server):
    code = "a\n   b\n\t\tc\n d\n   e"
    ask = {"prompt": "x", "grammar": f"root ::= {json.dumps(code)}"}
    reply = tiny_server.ask(LLAMA, **ask, n_indent=2)
    assert (reply["content"], reply["stop_type"]) == ("a\n   b\n\t\tc\n ", "limit")
    assert tiny_server.ask(LLAMA, **ask, n_indent=1)["content"] == code
    lines = {"prompt": "x", "grammar": 'root ::= ("abc\\n")*', "ignore_eos": True}
    reply = tiny_server.ask(LLAMA, **lines, t_max_predict_ms=1)
    assert reply["content"].endswith("\n") and reply["tokens_predicted"] < 2000


def test_a_choice_that_a_line_ends_computes_no_more_while_the_others_go_on(tiny_server):
    most, ahead = 1500, 400  # The engine may be 256 events and a step ahead of its reader.
    ask = {"prompt": "x", "grammar": 'root ::= "\\n" [ y] "z"*', "ignore_eos": True, "n": 4}
    before = metric(tiny_server, "generated_tokens_total")
    replies = tiny_server.ask(LLAMA, **ask, n_predict=most, n_indent=1, temperature=50, seed=1)
    generated = metric(tiny_server, "generated_tokens_total") - before
    ended = [each["content"] for each in replies].count("\n")
    assert 0 < ended < 4
    assert 0 < generated - most * (4 - ended) < ahead * ended


def test_response_fields(tiny_server):
    paths = ["content", "timings/predicted_n", "no/such"]
    reply = tiny_server.ask(LLAMA, prompt="x", n_predict=3, **ladder(A), response_fields=paths)
    assert reply == {"content": "aaa", "timings/predicted_n": 3}


def test_prompt_logprobs_are_the_echos_scores_with_ranks(tiny_server):
    ask = {"prompt": "tide", "max_tokens": 1}
    (echo,) = tiny_server.ask(COMPLETE, **ask, echo=True, logprobs=0)["choices"]
    choices = tiny_server.ask(COMPLETE, **ask, n=2, prompt_logprobs=20, logprobs=1)["choices"]
    first, *rest = choices[0]["prompt_logprobs"]
    assert first is None and choices[1]["prompt_logprobs"] == [first, *rest]
    assert len(choices[0]["logprobs"]["top_logprobs"][0]) <= 2
    for token, score, listed in zip(
        b"ide", echo["logprobs"]["token_logprobs"][1:4], rest, strict=True
    ):
        own = listed[str(token)]
        assert (own["logprob"], own["decoded_token"]) == (score, chr(token))
        ranked = sorted(listed.values(), key=lambda entry: -entry["logprob"])
        assert [entry["rank"] for entry in ranked[:20]] == list(range(1, 21))
        assert own["rank"] >= ranked.index(own) + 1
    chat = tiny_server.ask(CHAT, messages=user("x"), max_tokens=1, prompt_logprobs=0)
    assert len(chat["prompt_logprobs"]) == chat["usage"]["prompt_tokens"]
    assert chat["choices"][0]["logprobs"] is None


@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES, LLAMA, COMPLETE])
def test_shapes_under_other_servers_names(tiny_server, path):
    assert text(tiny_server, path, structured_outputs={"choice": ["ebb"]}) == "ebb"
    assert text(tiny_server, path, grammar='root ::= "flow"') == "flow"
    assert text(tiny_server, path, structured_outputs={"json_object": True}).startswith("{")


@pytest.mark.parametrize("path", sorted(ROUTES.keys() - {RESPONSES}))
@pytest.mark.parametrize(
    "shape",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": 7}}}},
        {"guided_regex": "7"},
    ],
)
def test_no_route_passes_over_a_shape(tiny_server, path, shape):
    reply = tiny_server.ask(path, **body_for(path, {}), **shape, raw=True)
    assert ROUTES[path][1](reply).strip() == "7"


REFUSED = {
    "adaptive_target": (0.5, -0.01),
    "mirostat_mode": (2, 0),
    "tfs": (0.9, 1.0),
    "top_a": (0.2, 0),
    "smoothing_factor": (0.3, 0.0),
    "epsilon_cutoff": (3, 0),
    "guidance_scale": (2, 1),
    "dynamic_temperature": (True, False),
    "sampler_order": ([6, 0, 1], []),
    "rep_pen_range": (9, 0),
    "banned_strings": (["x"], []),
    "custom_token_bans": ("1,2", ""),
    "grammar_string": ("root ::= [a]", ""),
    "stop_regex": ("x+", ""),
    "custom_logit_processor": ("x", ""),
    "num_beams": (4, 1),
    "no_repeat_ngram_size": (3, 0),
    "repetition_detection": ({"max_pattern_size": 3}, None),
    "logits_processors": (["x"], []),
    "lora": ([{"id": 0, "scale": 1}], []),
    "truncate_prompt_tokens": (3, None),
    "prompt_embeds": ("AAAA", None),
    "mm_processor_kwargs": ({"max_pixels": 1}, {}),
    "grammar_lazy": (True, False),
    "guided_whitespace_pattern": (" ", None),
    "reasoning_budget_message": ("Enough.", ""),
    "logprob_token_ids": ([1], []),
    "skip_special_tokens": (False, True),
    "return_token_ids": (True, False),
    "moderation": ({"model": "x"}, None),
    "samplers": (["magic"], None),
    "allowed_token_ids": ([-1], []),
    "bad_words": ([" "], [""]),
}


@everywhere
def test_what_cannot_be_honoured_is_refused_by_name_unless_it_is_off(tiny_server, path):
    for name, (on, _) in REFUSED.items():
        reply = tiny_server.post(path, body_for(path, {name: on}))
        assert reply.status == 400 and name.encode() in reply.data, name
    off = {name: value for name, (_, value) in REFUSED.items()}
    assert text(tiny_server, path, **off) == text(tiny_server, path)


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        (MESSAGES, "n", 2),
        (RESPONSES, "prompt_logprobs", 1),
        (CHAT, "n_indent", 2),
        (CHAT, "post_sampling_probs", True),
        (CHAT, "add_special_tokens", True),
        (CHAT, "documents", [{"text": "ebb"}]),
        (CHAT, "structured_outputs", {"json": {}, "disable_any_whitespace": True}),
        (RESPONSES, "reasoning", {"mode": "pro"}),
        (MESSAGES, "compaction", {"type": "summarize"}),
        (MESSAGES, "context_management", {"edits": [{"type": "clear_images_20990101"}]}),
        (MESSAGES, "output_config", {"task_budget": {"type": "tokens", "total": 9}}),
    ],
)
def test_what_one_route_cannot_honour(tiny_server, path, name, value):
    reply = tiny_server.post(path, body_for(path, {name: value}))
    assert reply.status == 400 and name.encode() in reply.data


def test_fields_of_embeddings(tmp_path):
    with Server(tiny_encoders.write_folder(tmp_path / "model", "bert")) as server:

        def length(**more):
            return math.hypot(
                *server.ask("/embeddings", input="kelp", **more)["data"][0]["embedding"]
            )

        assert length(embd_normalize=2) == pytest.approx(1) == length(use_activation=True)
        assert length(embd_normalize=-1) == length(use_activation=False) != pytest.approx(1)
        refused = {"embd_normalize": -2, "embed_dtype": "float16", "truncation_side": "both"}
        for name, value in refused.items():
            reply = server.post("/embeddings", {"input": "kelp", name: value})
            assert (reply.status, reply.json["error"]["param"]) == (400, name)


def test_ollamas_embeddings_take_the_other_servers_fields(tmp_path):
    with Server(tiny_encoders.write_folder(tmp_path / "model", "bert")) as server:
        raw = server.ask("/embeddings", input="kelp", normalize=False)["data"][0]["embedding"]
        for off in [{"embd_normalize": -1}, {"use_activation": False}, {"activation": False}]:
            assert server.ask("/api/embed", input="kelp", **off)["embeddings"] == [raw]
        (unit,) = server.ask("/api/embed", input="kelp")["embeddings"]
        assert math.hypot(*unit) == pytest.approx(1) != math.hypot(*raw)
        reply = server.ask("/api/embeddings", prompt="kelp", normalize=False, dimensions=8)
        assert reply["embedding"] == raw[:8]


@pytest.mark.parametrize("path", ["/v1/embeddings", "/api/embed"])
def test_token_ids_for_another_embedder_are_refused(tmp_path, path):
    with Server(tiny_encoders.write_folder(tmp_path / "model", "bert"), "--alias", "own") as server:
        framed = server.ask("/tokenize", content="kelp", add_special=True)["tokens"]

        def vectors(name, *inputs):
            reply = server.post(path, {"model": name, "input": inputs})
            if reply.status == 200:
                return reply.json.get("data") or reply.json["embeddings"]
            assert reply.status == 400 and b"check_embedding_ctx_length=False" in reply.data
            return None

        for name in [None, "", "own", "Own:latest"]:
            assert vectors(name, [5, 6, 7])
            assert not vectors(name, [5, 100257])
        for name in ["nomic-embed-text", "text-embedding-ada-002", "openai/text-embedding-3-small"]:
            assert vectors(name, framed) == vectors(name, "kelp") is not None
            for ids in [[5, 6, 7], framed[1:], framed[:-1], framed[:1], [15339, 1917]]:
                assert not vectors(name, ids) and not vectors(name, framed, ids)


@pytest.mark.parametrize("path", [COMPLETE, LLAMA])
def test_a_prompt_of_openais_token_ids_is_refused(tiny_server, path):
    def status(name, prompt):
        return tiny_server.post(path, {"model": name, "prompt": prompt, "max_tokens": 1}).status

    closed = ["davinci-002", "gpt-3.5-turbo-instruct", "azure-text-davinci-003", "openai:gpt-4o"]
    for name in [*closed, "azure_openai:o3", "ft:babbage-002:acme::7", "openai/gpt-4o:online"]:
        assert [status(name, prompt) for prompt in ([5, 6], [[5], [6]], "x")] == [400, 400, 200]
    for name in ["gpt2", "openai/gpt-oss-20b", "cerebras/Cerebras-GPT-6.7B", "a/daVinci-Dev-32B"]:
        assert status(name, [5, 6]) == 200


@everywhere
def test_vllms_repetition_penalty_has_no_window(tiny_server, path):
    def said(**penalty):
        return text(tiny_server, path, **penalty, temperature=0, max_tokens=150, ignore_eos=True)

    whole, recent = said(repeat_penalty=9, repeat_last_n=-1), said(repeat_penalty=9)
    assert said(repetition_penalty=9) == whole != recent
    assert said(repetition_penalty=9, repeat_last_n=64) == recent


# ---- Conversations ----


def prompt_of(server, **body):
    return server.ask("/apply-template", **body)["prompt"]


def test_verbosity_is_put_into_words(tiny_server):
    plain = prompt_of(tiny_server, messages=user("x"))
    assert prompt_of(tiny_server, messages=user("x"), verbosity="medium") == plain
    assert "x\n\nKeep your answers brief." in prompt_of(
        tiny_server, messages=user("x"), verbosity="low"
    )
    body = {"input": "x", "text": {"verbosity": "high"}}
    assert_same_prompt(tiny_server, RESPONSES, body, messages=user("x"), verbosity="high")


def test_documents_reach_a_template_that_has_a_place_for_them(tiny_model, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for d in documents or [] %}{{ d.text }};{% endfor %}"
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    with Server(tiny_model, "-c", 256, "--chat-template-file", template) as server:
        assert prompt_of(server, messages=user("x"), documents=[{"text": "ebb"}]) == "ebb;x"


def test_where_reasoning_goes_and_how_long_it_is(thinking_server):
    ask = {"messages": user("x"), **ladder(A), "max_tokens": 8, "reasoning_budget_tokens": 3}

    def said(**more):
        return thinking_server.ask(CHAT, **ask, **more)["choices"][0]["message"]

    assert said()["reasoning"] == "aaa"
    assert said(include_reasoning=False) == {"role": "assistant", "content": said()["content"]}
    assert said(reasoning_format="none")["content"].startswith("<think>\naaa\n</think>")
    reply = response(thinking_server, input="x", **ladder(A), max_tokens=8, thinking_token_budget=2)
    assert reply["output"][0]["content"][0]["text"] == "aa"


SWITCHES = [
    ({"reasoning": {"enabled": True}}, {"reasoning": {"enabled": False}}),
    ({"reasoning": {"effort": "high"}}, {"reasoning": {"effort": "none"}}),
    ({"thinking": {"type": "enabled"}}, {"thinking": {"type": "disabled"}}),
    ({"enable_thinking": True}, {"enable_thinking": False}),
    ({"reasoning_effort": "high"}, {"reasoning_effort": "none"}),
]


def thinks(server, path, **fields):
    body = body_for(path, {"logit_bias": {A: 100}}) | {"thinking_budget": 3, "regex": "b"}
    return '"aaa"' in json.dumps(server.ask(path, **body | fields))


@pytest.mark.parametrize("path", sorted(ROUTES.keys() - {COMPLETE, LLAMA}))
def test_every_name_switches_reasoning_on_every_route(thinking_server, path):
    for on, off in SWITCHES:
        assert thinks(thinking_server, path, **on), on
        assert not thinks(thinking_server, path, **off), off
    assert not thinks(thinking_server, path, reasoning={"enabled": True, "exclude": True})
    assert thinks(thinking_server, path, output_config={"effort": "high"}) == (path != MESSAGES)


@pytest.mark.parametrize("name", ["reasoning", "thinking"])
def test_a_switch_of_reasoning_may_be_a_boolean(thinking_server, name):
    assert [thinks(thinking_server, CHAT, **{name: on}) for on in (True, False)] == [True, False]
    assert thinking_server.post(CHAT, body_for(CHAT, {name: "off"})).status == 400


@pytest.mark.parametrize("path", [COMPLETE, LLAMA, OLLAMA_GENERATE])
def test_a_raw_prompt_refuses_settings_of_reasoning(tiny_server, path):
    body = body_for(path, {}) | {"raw": True}
    for fields in [*(off for _, off in SWITCHES), {"thinking_budget": 3}]:
        reply = tiny_server.post(path, body | fields)
        assert reply.status == 400 and f"'{next(iter(fields))}'".encode() in reply.data
    assert tiny_server.post(path, body | {"reasoning_budget_tokens": -1}).status == 200


def test_a_past_refusal_is_shown(tiny_server):
    def shown(**said):
        return prompt_of(tiny_server, messages=[{"role": "assistant"} | said, *user("y")])

    assert shown(content=None, refusal="No.") == shown(content="No.")
    assert shown(content="Hm.", refusal="No.") == shown(content="Hm.\nNo.")
    assert shown(content="Hm.", refusal="") == shown(content="Hm.")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("wish", [{"prompt_cache_options": {"prewarm": True}}, {"generate": False}])
def test_a_response_that_only_warms_the_cache(tiny_server, stream, wish):
    ask = {"input": "tide " * 40, "max_output_tokens": 5, "cache_salt": f"{stream}{wish}"}
    warm = response(tiny_server, stream, **ask, **wish)
    assert (warm["status"], warm["output"], warm["usage"]["output_tokens"]) == ("completed", [], 0)
    usage = response(tiny_server, **ask, prompt_cache_options={"prewarm": False})["usage"]
    assert usage["output_tokens"] > 0
    assert usage["input_tokens_details"]["cached_tokens"] == usage["input_tokens"] - 1


def test_the_state_of_an_anthropic_tool_result_is_shown(tiny_server):
    def history(status):
        result = {"type": "tool_result", "tool_use_id": "t", "content": "ebb", "status": status}
        return {"messages": [*user("x"), *user([result])]}

    lines = {"completed": "", "failed": "Error:\n", "running": "Still running:\n"}
    for status, line in lines.items():
        seen = {"role": "tool", "tool_call_id": "t", "content": f"{line}ebb"}
        assert_same_prompt(tiny_server, MESSAGES, history(status), messages=[*user("x"), seen])


def test_an_anthropic_tool_that_only_code_may_call_is_refused(tiny_server):
    def ask(*callers):
        tool = {"name": "tide", "input_schema": PORT, "allowed_callers": callers}
        return tiny_server.post(MESSAGES, body_for(MESSAGES, {"tools": [tool]}))

    assert ask("code_execution_20250825", "direct").status == 200
    reply = ask("code_execution_20250825")
    assert reply.status == 400 and b"'tools[0].allowed_callers' must hold" in reply.data


def test_earlier_reasoning_is_cleared_on_request(thinking_server):
    def history(spell, *kept):
        return [m for turn in "123" for m in [*user(turn), *spell(turn, turn in kept)]] + user("4")

    def chat(turn, kept):
        return [{"role": "assistant", "content": "ok"} | ({"reasoning": turn} if kept else {})]

    def blocks(turn, _):
        thought = {"type": "thinking", "thinking": turn, "signature": ""}
        return [{"role": "assistant", "content": [thought, {"type": "text", "text": "ok"}]}]

    def items(turn, _):
        thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": turn}]}
        return [thought, {"role": "assistant", "content": "ok"}]

    for keep, kept in [("all", "123"), ({"type": "thinking_turns", "value": 2}, "23"), (None, "3")]:
        edits = {"edits": [{"type": "clear_thinking_20251015", "keep": keep}]}
        body = {"messages": history(blocks), "thinking": {"type": "adaptive"}}
        body["context_management"] = edits
        assert_same_prompt(thinking_server, MESSAGES, body, messages=history(chat, *kept))
    body = {"input": history(items), "reasoning": {"context": "current_turn"}}
    assert_same_prompt(thinking_server, RESPONSES, body, messages=history(chat))


@pytest.mark.parametrize("stream", [False, True])
def test_omitted_thinking_is_not_shown_and_still_comes_back(thinking_server, stream):
    ask = {"messages": user("x"), "max_tokens": 40, **BRIEF_THOUGHT}
    shown = message(thinking_server, stream, **ask, thinking={"type": "adaptive"})["content"]
    thinking = {"type": "adaptive", "display": "omitted"}
    omitted = message(thinking_server, stream, **ask, thinking=thinking)["content"]
    assert shown[0]["thinking"] and omitted[0]["thinking"] == "" and omitted[1:] == shown[1:]
    past = {"role": "assistant", "reasoning": shown[0]["thinking"], "content": shown[1]["text"]}
    body = {"messages": [*user("x"), {"role": "assistant", "content": omitted}, *user("y")]}
    body |= {"thinking": thinking, "metadata": {"user_id": str(stream)}}
    assert_same_prompt(thinking_server, MESSAGES, body, messages=[*user("x"), past, *user("y")])


def test_anthropics_passing_system_messages_and_examples(tiny_server):
    passing = {"role": "system", "content": "Hurry.", "clear_at": "next_user_message"}
    later = [{"role": "assistant", "content": "ok"}, *user("y")]
    for sent, seen in [([passing], [passing]), ([passing, *later], later)]:
        body = {"messages": [*user("x"), *sent]}
        assert_same_prompt(tiny_server, MESSAGES, body, messages=[*user("x"), *seen])
    tool = {"name": "tide", "description": "Tides.", "input_schema": PORT}
    body = {"messages": user("x"), "tools": [tool | {"input_examples": [{"port": "Cork"}]}]}
    shown = function("tide", PORT, 'Tides.\n\nExamples of its input: [{"port": "Cork"}]')
    assert_same_prompt(tiny_server, MESSAGES, body, messages=user("x"), tools=[shown])


# ---- Every counted token has its scores ----

ENDING = {"logit_bias": {A: 100, END: 80}, "frequency_penalty": 2, "temperature": 0}


@pytest.mark.parametrize("stream", [False, True])
def test_an_end_token_has_logprobs(tiny_server, stream):
    def choices(path, **body):
        if stream:
            options = {"include_usage": True}
            chunks = tiny_server.stream(path, **ENDING, **body, stream_options=options)
        else:
            chunks = [tiny_server.ask(path, **ENDING, **body)]
        scores = [c["logprobs"] for chunk in chunks for c in chunk["choices"] if c["logprobs"]]
        return scores, chunks[-1]["usage"]["completion_tokens"]

    scores, count = choices(COMPLETE, prompt="x", logprobs=1)
    tokens = [token for part in scores for token in part["tokens"]]
    assert tokens == ["a"] * (count - 1) + ["<|im_end|>"]
    scores, count = choices(CHAT, messages=user("x"), logprobs=True)
    tokens = [entry["token"] for part in scores for entry in part["content"]]
    assert tokens == ["a"] * (count - 1) + ["<|im_end|>"]
    reply = response(tiny_server, stream, input="x", top_logprobs=1, **ENDING)
    assert len(reply["output"][0]["content"][0]["logprobs"]) == reply["usage"]["output_tokens"]


def test_the_other_protocols_count_and_score_an_end_token(tiny_server):
    reply = tiny_server.ask(
        OLLAMA_GENERATE, prompt="x", stream=False, logprobs=True, options=ENDING
    )
    assert len(reply["logprobs"]) == reply["eval_count"] and reply["context"][-2:] == [A, END]
    for more in [ENDING, {"grammar": 'root ::= "ab"'}]:
        replies = tiny_server.ask(LLAMA, prompt="x", n_probs=1, n=2, **more)
        counts = [len(reply["completion_probabilities"]) for reply in replies]
        assert counts == [reply["tokens_predicted"] for reply in replies]
        assert sum(counts) == replies[0]["timings"]["predicted_n"]


def test_lm_evals_request_keeps_the_answers_last_token(tiny_server):
    """It takes `[len(context):-1]` of the scores, whatever the model generates."""
    ask = {"prompt": [[A, B, C, D]], "echo": True, "logprobs": 1, "max_tokens": 1}
    for token in (A, END):
        (choice,) = tiny_server.ask(COMPLETE, **ask, **ladder(token))["choices"]
        assert choice["logprobs"]["tokens"][2:-1] == ["c", "d"]
