"""llama-server's /completion, /infill and /props."""

import json

import pytest

from support.models import tiny_models
from support.models.tiny_models import IM_END, TOKENS
from support.protocols import LLAMA, OLLAMA_GENERATE, PORT, ollama_reply
from support.serving import COMPLETE, Server

SAMPLED = {"seed": 5, "temperature": 1, "ignore_eos": True}
MARKERS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]
PREFIX, SUFFIX, MIDDLE, REPOSITORY, FILE = MARKERS
both_ways = pytest.mark.parametrize("stream", [False, True])


def complete(server, stream=False, path=LLAMA, **body):
    if not stream:
        return server.ask(path, **body)
    chunks = server.post(path, body | {"stream": True}).events
    assert [chunk["stop"] for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    lists = [key for key in ("tokens", "completion_probabilities") if key in chunks[-1]]
    joined = {key: [item for chunk in chunks for item in chunk[key]] for key in lists}
    return chunks[-1] | joined | {"content": "".join(chunk["content"] for chunk in chunks)}


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coder")
    tiny_models.write_folder(folder)
    tokenizer = tiny_models.tokenizer_json()
    added = tokenizer["added_tokens"]
    added += [added[0] | {"id": len(TOKENS) + i, "content": text} for i, text in enumerate(MARKERS)]
    tiny_models.write_json(folder / "tokenizer.json", tokenizer)
    with Server(folder, "-c", 256) as server:
        yield server


@both_ways
def test_the_text_and_scores_are_a_completions(tiny_server, stream):
    ask = SAMPLED | {"prompt": "ebb", "n_predict": 40}
    reply = complete(tiny_server, stream, **ask, n_probs=3, return_tokens=True, cache_prompt=True)
    (choice,) = tiny_server.ask(COMPLETE, **ask, logprobs=3)["choices"]
    scores = reply["completion_probabilities"]
    assert reply["content"] == choice["text"] and len(set(reply["tokens"])) > 5
    assert [score["logprob"] for score in scores] == choice["logprobs"]["token_logprobs"]
    assert [score["id"] for score in scores] == reply["tokens"]
    assert {len(score["top_logprobs"]) for score in scores} == {3}
    assert (reply["stop_type"], reply["tokens_predicted"], reply["prompt"]) == ("limit", 40, "ebb")
    assert (reply["tokens_evaluated"], reply["timings"]["predicted_n"]) == (3, 40)
    assert reply["generation_settings"]["seed"] == 5


@both_ways
def test_stop_types(tiny_server, stream):
    reply = complete(tiny_server, stream, prompt="x", logit_bias=[[IM_END, 100]])
    assert (reply["stop_type"], reply["stopping_word"], reply["tokens_predicted"]) == ("eos", "", 1)
    reply = complete(tiny_server, stream, prompt="x", logit_bias=[[97, 100]], stop=["aaa"])
    assert (reply["stop_type"], reply["stopping_word"], reply["content"]) == ("word", "aaa", "")


def test_prompts_may_be_mixed_and_batched(tiny_server):
    ask = SAMPLED | {"n_predict": 8}
    alone = [complete(tiny_server, **ask, prompt=prompt)["content"] for prompt in ("XYZ", "Q")]
    assert complete(tiny_server, **ask, prompt=["X", ord("Y"), "Z"])["content"] == alone[0]
    batch = complete(tiny_server, **ask, prompt=["XYZ", [ord("Q")]])
    assert [(reply["index"], reply["content"]) for reply in batch] == list(enumerate(alone))
    assert [reply["tokens_evaluated"] for reply in batch] == [3, 1]


@both_ways
def test_constraints(tiny_server, stream):
    assert complete(tiny_server, stream, prompt="x", grammar='root ::= "ebb"')["content"] == "ebb"
    reply = complete(tiny_server, stream, prompt="x", json_schema=PORT, grammar="")
    assert json.loads(reply["content"]) == {"port": "Tromsø"}


def test_properties(tiny_server):
    properties = tiny_server.get("/props").json
    assert properties["default_generation_settings"]["n_ctx"] == 2048
    assert (properties["total_slots"], properties["model_alias"]) == (8, "org/tiny:Q8_0")
    assert (properties["chat_template"], properties["eos_token"]) == (
        tiny_models.TEMPLATE,
        "<|im_end|>",
    )


@both_ways
def test_infill_lays_out_the_markers(coder, stream):
    gap = {"input_prefix": "A", "prompt": "B", "input_suffix": "C", "n_predict": 1}
    assert complete(coder, stream, "/infill", **gap)["prompt"] == f"{PREFIX}AB{SUFFIX}C{MIDDLE}"
    extra = [{"filename": "sea.py", "text": "D\n"}]
    assert complete(coder, stream, "/infill", **gap, input_extra=extra)["prompt"] == (
        f"{REPOSITORY}project\n{FILE}sea.py\nD\n{FILE}current\n{PREFIX}AB{SUFFIX}C{MIDDLE}"
    )


def test_marker_text_in_the_code_stays_text_and_a_marker_ends_the_middle(coder):
    bias = [[len(TOKENS) + MARKERS.index(FILE), 100]]
    reply = complete(coder, path="/infill", input_prefix=MIDDLE, input_suffix="", logit_bias=bias)
    assert reply["tokens_evaluated"] == 3 + len(MIDDLE)
    assert (reply["content"], reply["stop_type"], reply["tokens_predicted"]) == ("", "eos", 1)


def test_ollama_fills_in_the_middle_too(coder):
    shown = coder.ask("/api/show", model="any")
    assert ".Suffix" in shown["template"] and "insert" in shown["capabilities"]
    options = SAMPLED | {"num_predict": 20}
    reply = ollama_reply(coder, OLLAMA_GENERATE, prompt="A", suffix="C", options=options)
    same = complete(coder, **SAMPLED, prompt=f"{PREFIX}A{SUFFIX}C{MIDDLE}", n_predict=20)
    assert (reply["response"], reply["prompt_eval_count"]) == (same["content"], 5)


def test_a_completion_with_a_suffix_fills_in_the_middle(coder):
    def texts(**body):
        return [c["text"] for c in coder.ask(COMPLETE, max_tokens=20, seed=5, **body)["choices"]]

    endless = {"ignore_eos": True}
    marked = [f"{PREFIX}{prefix}{SUFFIX}C{MIDDLE}" for prefix in ("A", "")]
    assert texts(prompt=["A", ""], suffix="C", **endless) == texts(prompt=marked, **endless)
    ending = {str(len(TOKENS) + MARKERS.index(FILE)): 100}
    assert texts(prompt=["A"] * 60, suffix="C", logit_bias=ending) == [""] * 60
    usage = coder.ask(COMPLETE, prompt="A", suffix=MIDDLE, max_tokens=1)["usage"]
    assert usage["prompt_tokens"] == 4 + len(MIDDLE)


@both_ways
def test_overflow_has_both_counts(tiny_server, stream):
    reply = tiny_server.post(LLAMA, {"prompt": "x" * 3000, "stream": stream})
    error = reply.json["error"]
    assert (reply.status, error["code"], error["type"]) == (400, 400, "exceed_context_size_error")
    assert (error["n_prompt_tokens"], error["n_ctx"]) == (3000, 2048)


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (LLAMA, {}, "'prompt' must be"),
        (LLAMA, {"prompt": [1, None]}, "'prompt[1]'"),
        (LLAMA, {"prompt": [1, 10**6]}, "'prompt[1]'"),
        (LLAMA, {"prompt": "x", "logit_bias": [[-1, 1]]}, "'logit_bias[0][0]'"),
        (LLAMA, {"prompt": "x", "lora": [{"id": 0}]}, "this model has none"),
        (LLAMA, {"prompt": "x", "grammar": "root ::= missing"}, "missing"),
        (LLAMA, {"prompt": "x", "grammar": "x", "json_schema": PORT}, "combined"),
        (COMPLETE, {"prompt": "x", "suffix": "y"}, "before 'suffix': it has no tokens"),
        (COMPLETE, {"prompt": [1], "suffix": "y"}, "'prompt' must be a string"),
        (COMPLETE, {"prompt": "x", "suffix": "y", "echo": True}, "combined with 'echo'"),
        ("/infill", {"input_prefix": "x"}, "'input_suffix' is required"),
        ("/infill", {"input_prefix": "x", "input_suffix": ""}, "cannot fill in the middle"),
    ],
)
def test_refusals_name_the_cause(tiny_server, path, body, words):
    reply = tiny_server.post(path, body)
    assert reply.status == 400 and words in reply.json["error"]["message"], reply.data
