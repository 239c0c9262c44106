"""Chats and completions on a tiny model, through the official client and on the wire."""

import math

import openai
import pytest

from support.models.tiny_models import IM_END, IM_START, TOKENS
from support.serving import CHAT, COMPLETE, Server, user

SEEDED = {"seed": 7, "temperature": 1, "max_tokens": 24, "ignore_eos": True}
BOTH = [(CHAT, {"messages": user("Hello")}), (COMPLETE, {"prompt": "Hello"})]
both_routes = pytest.mark.parametrize(("path", "prompt"), BOTH, ids=["chat", "completion"])


def spell(tokens):
    """Settings that make the model say these tokens: up to five, each once, none in the prompt."""
    bias = {str(token): 100 - 18 * place for place, token in enumerate(tokens)}
    return {"logit_bias": bias, "repeat_penalty": 100, "temperature": 0, "max_tokens": len(bias)}


def text_of(choice):
    part = choice.get("message", choice.get("delta"))
    return choice["text"] if part is None else part.get("content") or ""


def pieces(chunks, index=0):
    return [c for chunk in chunks for c in chunk["choices"] if c["index"] == index]


def said(server, path, **body):
    """The text and the finish reason, which must be the same streamed and whole."""
    (whole,) = server.ask(path, **body)["choices"]
    parts = pieces(server.stream(path, **body))
    assert "".join(map(text_of, parts)) == text_of(whole)
    assert [part["finish_reason"] for part in parts if part["finish_reason"]] == [
        whole["finish_reason"]
    ]
    return text_of(whole), whole["finish_reason"]


def test_the_official_client_reads_a_chat_whole_and_streamed(tiny_server):
    client = tiny_server.client()
    ask = {"model": "any name", "messages": user("Hi"), "max_completion_tokens": 4, "seed": 1}
    ask |= {"logprobs": True, "top_logprobs": 2, "logit_bias": {str(IM_END): -100}}
    whole = client.chat.completions.create(**ask)
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
    assert (whole.model, whole.choices[0].finish_reason) == ("org/tiny:Q8_0", "length")
    assert whole.usage.completion_tokens == 4
    assert whole.usage.total_tokens == whole.usage.prompt_tokens + 4
    text = ""
    for chunk in client.chat.completions.create(
        **ask, stream=True, stream_options={"include_usage": True}
    ):
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
        text += "".join(choice.delta.content or "" for choice in chunk.choices)
    assert text == whole.choices[0].message.content
    assert chunk.usage.total_tokens == whole.usage.total_tokens


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Its verdict on the whole route.
def test_the_official_client_reads_completions_models_and_errors(tiny_server):
    client = tiny_server.client()
    ask = {"model": "x", "prompt": "1", "extra_body": spell(b"abc")}
    whole = client.completions.create(**ask)
    openai.types.Completion.model_validate(whole.to_dict())
    assert whole.choices[0].text == "abc"
    assert (
        "".join(c.choices[0].text for c in client.completions.create(**ask, stream=True)) == "abc"
    )
    (model,) = client.models.list().data
    assert (model.id, model.max_model_len) == ("org/tiny:Q8_0", 2048)
    assert client.models.retrieve(model.id) == model
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("another")
    with pytest.raises(openai.BadRequestError) as caught:
        client.completions.create(model="x", prompt="x", top_p=2, stream=True)
    assert caught.value.param == "top_p"


@pytest.mark.parametrize("include_usage", [False, True])
def test_the_order_of_a_chat_stream(tiny_server, include_usage):
    options = {"include_usage": include_usage}
    chunks = tiny_server.stream(CHAT, messages=user("Hi"), n=3, stream_options=options, **SEEDED)
    assert len({(chunk["id"], chunk["created"], chunk["object"]) for chunk in chunks}) == 1
    for index in range(3):
        first, *middle, last = pieces(chunks, index)
        assert first["delta"] == {"role": "assistant", "content": None}
        assert all(list(c["delta"]) == ["content"] and not c["finish_reason"] for c in middle)
        assert (last["delta"], last["finish_reason"]) == ({}, "length")
    *earlier, last = chunks
    assert not any(chunk.get("usage") or "timings" in chunk for chunk in earlier)
    assert last["timings"]["predicted_n"] == 72
    assert (last["choices"] == []) == ("usage" in last) == include_usage


@both_routes
def test_timings_agree_with_usage(tiny_server, path, prompt):
    reply = tiny_server.ask(path, **prompt, **SEEDED)
    usage, timings = reply["usage"], reply["timings"]
    assert timings["cache_n"] == usage["prompt_tokens_details"]["cached_tokens"]
    assert timings["cache_n"] + timings["prompt_n"] == usage["prompt_tokens"]
    assert timings["predicted_n"] == usage["completion_tokens"] == 24
    assert 0 <= timings["queue_ms"] <= timings["first_token_ms"]
    assert timings["predicted_per_second"] * timings["predicted_ms"] == pytest.approx(23_000)


@both_routes
def test_a_character_of_several_tokens_arrives_whole(tiny_server, path, prompt):
    assert said(tiny_server, path, **prompt, **spell("🦩".encode())) == ("🦩", "length")
    assert said(tiny_server, path, **prompt, **spell("🦩".encode()[:3]))[0] == "\ufffd"
    assert said(tiny_server, path, **prompt, **spell(b'\0"\\\x1b'))[0] == '\0"\\\x1b'


def test_bytes_that_make_no_character_keep_their_values_in_logprobs(tiny_server):
    forced = {"logit_bias": {"228": 100}, "max_tokens": 3}
    (choice,) = tiny_server.ask(CHAT, messages=user("x"), logprobs=True, **forced)["choices"]
    assert choice["message"]["content"] == "\ufffd" * 3
    assert [entry["bytes"] for entry in choice["logprobs"]["content"]] == [[228]] * 3
    (choice,) = tiny_server.ask(COMPLETE, prompt="x", logprobs=0, **forced)["choices"]
    assert choice["logprobs"]["tokens"] == ["bytes:\\xe4"] * 3


@both_routes
@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("CD", ("AB", "stop")),
        (["zz", "BCD"], ("A", "stop")),
        ("ABCDE", ("", "stop")),
        ("BCx", ("ABCDE", "length")),
        ("DEF", ("ABCDE", "length")),
        ([[67, 68]], ("AB", "stop")),
        ([], ("ABCDE", "length")),
    ],
)
def test_stops(tiny_server, path, prompt, stop, expected):
    assert said(tiny_server, path, **prompt, **spell(b"ABCDE"), stop=stop) == expected


def test_the_end_token_is_counted_but_not_shown_unless_ignored(tiny_server):
    ask = {"prompt": "1", **spell([65, IM_END, 66])}
    assert said(tiny_server, COMPLETE, **ask) == ("A", "stop")
    assert tiny_server.ask(COMPLETE, **ask)["usage"]["completion_tokens"] == 2
    text, reason = said(tiny_server, COMPLETE, **ask, ignore_eos=True)
    assert (text[:2], reason) == ("AB", "length")


@both_routes
@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        *[({"max_tokens": count}, count) for count in (0, 1, 2, 3.0)],
        ({"max_completion_tokens": 4}, 4),
        ({"max_completion_tokens": 4, "max_tokens": 9}, 4),
        ({"max_completion_tokens": None, "max_tokens": 5}, 5),
        ({"n_predict": 6}, 6),
    ],
)
def test_the_length_limit_is_exact(tiny_server, path, prompt, limits, expected):
    ask = prompt | limits | {"logit_bias": {"65": 100}}
    assert said(tiny_server, path, **ask) == ("A" * int(expected), "length")
    assert tiny_server.ask(path, **ask)["usage"]["completion_tokens"] == expected


@pytest.mark.parametrize("limit", [-1, None, 2**40, 2**63 - 1])
def test_no_limit_fills_the_context(tiny_server, limit):
    reply = tiny_server.ask(COMPLETE, prompt=[1] * 2040, max_tokens=limit, ignore_eos=True)
    assert reply["usage"]["total_tokens"] == 2048
    assert reply["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_cannot_fit_is_refused_with_both_sizes(tiny_server, stream):
    assert tiny_server.ask(COMPLETE, prompt=[1] * 2047)["usage"]["completion_tokens"] == 1
    for prompt in ([1] * 2048, [[1], [1] * 2048]):
        reply = tiny_server.post(COMPLETE, {"prompt": prompt, "stream": stream})
        assert (reply.status, reply.json["error"]["code"]) == (400, "context_length_exceeded")
        assert reply.json["error"]["message"].startswith(
            "This model's maximum context length is 2048 tokens. "
            "The request (2048 tokens) exceeds the available context size."
        )
    reply = tiny_server.post(CHAT, {"messages": user("x" * 4096), "stream": stream})
    assert (reply.status, reply.json["error"]["param"]) == (400, "messages")


def test_every_bit_of_the_seed_counts(tiny_server):
    def text(seed):
        return tiny_server.ask(COMPLETE, prompt="x", **SEEDED | {"seed": seed})["choices"][0][
            "text"
        ]

    seeds = [0, 1, 2**32, 2**32 + 1, 2**63 - 1, 2**63, 2**64 - 2, -1]
    texts = [text(seed) for seed in seeds]
    assert texts == [text(seed) for seed in seeds]
    assert len(set(texts)) == len(seeds)
    assert text(None) == text(1), "the server has --seed 1"


def test_without_a_seed_each_request_draws_its_own(tiny_model):
    with Server(tiny_model, "-c", 2048, "--seed", -1) as server:
        replies = [server.ask(COMPLETE, prompt="x", **SEEDED | {"seed": None}) for _ in range(3)]
    assert len({reply["choices"][0]["text"] for reply in replies}) == 3


def test_each_sampling_field_reaches_the_sampler(tiny_server):
    def text(**settings):
        ask = SEEDED | {"top_k": -1, "top_p": 1, "min_p": 0, "max_tokens": 100} | settings
        return tiny_server.ask(COMPLETE, prompt="x", **ask)["choices"][0]["text"]

    greedy = text(temperature=0)
    assert text() != greedy
    assert text(top_k=1) == text(top_p=0) == text(min_p=1) == text(temperature=1e-40) == greedy
    penalised = text(temperature=0, repeat_penalty=2)
    assert text(temperature=0, repetition_penalty=2, repeat_last_n=64) == penalised != greedy
    assert text(temperature=0, repeat_penalty=2, repeat_last_n=0) == greedy
    assert text(temperature=0, presence_penalty=-2) != greedy
    assert text(temperature=0, frequency_penalty=-2) != greedy
    assert "A" not in text(logit_bias={"65": False, "66": 5}, temperature=2)


@both_routes
def test_choices_differ_and_share_one_prompt(tiny_server, path, prompt):
    one = tiny_server.ask(path, **prompt, **SEEDED)
    many = tiny_server.ask(path, **prompt, **SEEDED, n=12)
    texts = [text_of(choice) for choice in many["choices"]]
    assert [choice["index"] for choice in many["choices"]] == list(range(12))
    assert len(set(texts)) == 12 and texts[0] == text_of(one["choices"][0])
    assert many["usage"]["prompt_tokens"] == one["usage"]["prompt_tokens"]
    assert many["usage"]["completion_tokens"] == 12 * 24
    chunks = tiny_server.stream(path, **prompt, **SEEDED, n=12)
    assert ["".join(map(text_of, pieces(chunks, i))) for i in range(12)] == texts


def test_a_batch_of_prompts_equals_each_alone(tiny_server):
    prompts = [f"{number} " * (number + 1) for number in range(20)]
    ask = SEEDED | {"n": 2, "echo": True, "logprobs": 1}
    alone = [tiny_server.ask(COMPLETE, prompt=prompt, **ask) for prompt in prompts]
    choices = [choice for reply in alone for choice in reply["choices"]]
    expected = [choice | {"index": index} for index, choice in enumerate(choices)]
    ids = [tiny_server.ask("/tokenize", content=prompt)["tokens"] for prompt in prompts]
    for batch in (prompts, ids):
        reply = tiny_server.ask(COMPLETE, prompt=batch, **ask)
        assert reply["choices"] == expected
        assert reply["usage"]["total_tokens"] == sum(r["usage"]["total_tokens"] for r in alone)
    chunks = tiny_server.stream(COMPLETE, prompt=prompts, **ask)
    for index, choice in enumerate(expected):
        parts = pieces(chunks, index)
        assert "".join(map(text_of, parts)) == choice["text"]
        for key, whole in choice["logprobs"].items():
            assert [x for p in parts if p["logprobs"] for x in p["logprobs"][key]] == whole


def test_chat_logprobs_are_the_models_own(tiny_server):
    ask = {"messages": user("Hi"), "logprobs": True, "top_logprobs": 20, "max_tokens": 6}
    greedy = tiny_server.ask(CHAT, **ask, temperature=0)["choices"][0]["logprobs"]["content"]
    for entry in greedy:
        scores = [top["logprob"] for top in entry["top_logprobs"]]
        assert len(scores) == 20 and scores == sorted(scores, reverse=True)
        assert 0.2 < sum(map(math.exp, scores)) < 1
        assert entry["top_logprobs"][0] == {k: entry[k] for k in ("token", "logprob", "bytes")}
    parts = pieces(tiny_server.stream(CHAT, **ask, temperature=0))
    assert [x for part in parts if part["logprobs"] for x in part["logprobs"]["content"]] == greedy
    filtered = tiny_server.ask(CHAT, **ask, top_k=1, temperature=0.1, logit_bias={"65": 100})
    first = filtered["choices"][0]["logprobs"]["content"][0]
    assert first["top_logprobs"] == greedy[0]["top_logprobs"]


def test_echo_scores_a_prompt_as_generation_scored_it(tiny_server):
    (made,) = tiny_server.ask(COMPLETE, prompt="é1", logprobs=3, **spell(b"ABC"))["choices"]
    (echo,) = tiny_server.ask(COMPLETE, prompt="é1ABC", logprobs=3, echo=True, max_tokens=0)[
        "choices"
    ]
    scores = echo["logprobs"]
    assert echo["text"] == "é1ABC"
    assert scores["tokens"] == ["bytes:\\xc3", "bytes:\\xa9", "1", "A", "B", "C"]
    assert scores["text_offset"] == [0, 1, 1, 2, 3, 4]
    assert scores["token_logprobs"][0] is None and scores["top_logprobs"][0] is None
    for key in ("tokens", "token_logprobs", "top_logprobs"):
        assert scores[key][3:] == made["logprobs"][key]
    assert scores["top_logprobs"][3]["A"] == scores["token_logprobs"][3]
    assert made["logprobs"]["text_offset"] == [0, 1, 2]
    assert said(tiny_server, COMPLETE, prompt=[49, 50], echo=True, **spell(b"AB"))[0] == "12AB"


def test_a_generated_control_token_is_scored_but_takes_no_room_in_the_text(tiny_server):
    ask = {"prompt": "1", "logprobs": 0, **spell([65, IM_START, 66])}
    (choice,) = tiny_server.ask(COMPLETE, **ask)["choices"]
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("AB", [0, 1, 1])
    assert choice["logprobs"]["tokens"] == ["A", "<|im_start|>", "B"]


def test_a_bad_sequence_takes_one_place_in_the_text(tiny_server):
    ask = {"prompt": "1", "logprobs": 0, **spell(b"\x80\xe4\xb8A\xa8B")}
    (choice,) = tiny_server.ask(COMPLETE, **ask)["choices"]
    offsets = dict(zip(*map(choice["logprobs"].get, ["tokens", "text_offset"]), strict=True))
    assert choice["text"] == "\ufffd\ufffdA\ufffdB"
    assert (offsets["A"], offsets["B"]) == (2, 4)


def test_tokenize_and_detokenize(tiny_server):
    def tokenize(content, **options):
        return tiny_server.ask("/tokenize", content=content, **options)["tokens"]

    assert tokenize("") == []
    assert tokenize("a\0 the<|im_end|>") == [97, 0, TOKENS.index("Ġthe"), IM_END]
    assert tokenize("<|im_end|>", parse_special=False) == list(b"<|im_end|>")
    assert tokenize("aé", with_pieces=True) == [
        {"id": 97, "piece": "a"},
        {"id": 195, "piece": [195]},
        {"id": 169, "piece": [169]},
    ]
    assert tokenize("\ud83c") == list("\ufffd".encode())
    for text in ["", "a\0🦩 the\n<|im_end|>", "ACGT" * 100_000, " " * 400_000]:
        assert tiny_server.ask("/detokenize", tokens=tokenize(text)) == {"content": text}
    assert tiny_server.ask("/detokenize", tokens=[228]) == {"content": "\ufffd"}


def test_routes_answer_with_and_without_the_prefix(tiny_server):
    for prefix in ("", "/v1"):
        for path in ("/health", "/models", "/models?limit=1000", "/models/org/tiny:Q8_0"):
            assert tiny_server.get(prefix + path).status == 200
        assert tiny_server.ask(prefix + "/completions", prompt="x", max_tokens=1)["choices"]
        assert tiny_server.ask(prefix + "/chat/completions?beta=true", **BOTH[0][1], max_tokens=1)


def test_each_request_logs_one_line_without_its_text(tiny_model):
    with Server(tiny_model, "-c", 256) as server:
        start = len(server.log)
        server.post(CHAT, {"messages": user("secret"), "logit_bias": {"secret": 101}})
        server.wait_for_log(f"POST {CHAT} 400 in \\d+ ms: refused logit_bias")
        server.stream(CHAT, messages=user("secret"), stop="B", **spell(b"ABC"))
        server.wait_for_log(f"POST {CHAT} 200 .* generated 2 at .* stop sequence")
        assert server.log[start:].count("\n") == 2 and "secret" not in server.log
