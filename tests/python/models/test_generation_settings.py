"""What generation_config.json and GGUF's sampling keys say is applied, or refused by name."""

import json

import pytest

from support.models import tiny_models as tiny
from support.models.logits import DAMAGED, UNSUPPORTED, assert_refused, describe
from support.paths import GOLDEN_FOLDER
from support.serving import COMPLETE, Server

# From transformers' `generate`. The first has nothing but `do_sample: false`.
GOLDEN = json.loads((GOLDEN_FOLDER / "generation_settings.json").read_text())
PROMPT = [token % 256 for token in tiny.random_tokens(100)]


def configured(folder, settings):
    tiny.write_json(tiny.write_folder(folder, "llama-tied") / "generation_config.json", settings)
    return folder


def generate(server, prompt, **fields):
    reply = server.ask("/completion", prompt=prompt, n_predict=40, return_tokens=True, **fields)
    return reply["tokens"]


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: list(case["settings"])[-1])
def test_a_request_with_no_settings_matches_transformers(tmp_path, case):
    ends = case["settings"].get("eos_token_id")
    with Server(configured(tmp_path, case["settings"]), "--quant", "none") as server:
        tokens = generate(server, PROMPT[: case["length"]])
    assert [token for token in tokens if token != ends] == [t for t in case["tokens"] if t != ends]


def test_every_setting_changes_the_reply():
    assert all(case["tokens"] != GOLDEN[0]["tokens"] for case in GOLDEN[1:])


def test_a_request_may_still_sample_and_a_grammar_wins_over_the_rules(tmp_path):
    with Server(configured(tmp_path, {"do_sample": False, "no_repeat_ngram_size": 1})) as server:
        greedy, again, *sampled = (
            generate(server, PROMPT, seed=seed, **fields)
            for seed, fields in enumerate([{}, {}, {"temperature": 2}, {"temperature": 2}])
        )
        reply = server.ask(COMPLETE, prompt=PROMPT, max_tokens=9, grammar='root ::= "A"{4} "!"')
    assert greedy == again != sampled[0] != sampled[1]
    assert reply["choices"][0]["text"] == "AAAA!"


@pytest.mark.parametrize("rule", [{"no_repeat_ngram_size": 1}, {"bad_words_ids": [[65, 65]]}])
def test_the_rules_hold_within_a_grammar(tmp_path, rule):
    ask = {"prompt": "x", "logit_bias": {65: 100, 66: 50}, "regex": "[AB]{2}"}
    with Server(configured(tmp_path, rule)) as server:
        assert server.ask(COMPLETE, **ask)["choices"][0]["text"] == "AB"


def test_an_old_model_has_its_settings_in_its_config(tmp_path):
    tiny.write_folder(tmp_path, top_k=7, do_sample=False)
    assert [describe(tmp_path)["sampling"][key] for key in ("top_k", "temperature")] == [7, 0]
    tiny.write_json(tmp_path / "generation_config.json", {"temperature": 3})
    assert [describe(tmp_path)["sampling"][key] for key in ("top_k", "temperature")] == [0, 3]


def test_a_long_list_of_suppressed_tokens_in_gguf(tmp_path):
    metadata = {"tokenizer.ggml.suppress_tokens": [*range(1000, 6000), ord("A")]}
    with Server(tiny.write_gguf(tmp_path / "m.gguf", metadata=metadata)) as server:
        bias = {ord("A"): 100, ord("B"): 50}
        reply = server.ask(COMPLETE, prompt="x", max_tokens=4, temperature=0, logit_bias=bias)
    assert reply["choices"][0]["text"] == "BBBB"


def test_stop_strings_that_are_added_tokens_end_a_reply(tmp_path):
    found = describe(configured(tmp_path, {"stop_strings": ["<|im_start|>"]}))
    assert tiny.IM_START in found["end_tokens"]


def test_settings_that_are_off_or_the_callers_are_accepted(tmp_path):
    off = {"typical_p": 1.0, "eta_cutoff": 0.0, "sequence_bias": None, "token_healing": False}
    callers = {"num_beams": 4, "max_new_tokens": 2, "length_penalty": 2.0, "use_cache": True}
    plain = describe(configured(tmp_path, {}))
    assert describe(configured(tmp_path, off | callers)) == plain


@pytest.mark.parametrize(
    ("key", "value", "status"),
    [
        ("temperature", -1, DAMAGED),
        ("temperature", float("nan"), DAMAGED),
        ("top_k", 2**40, DAMAGED),
        ("top_k", 0.5, DAMAGED),
        ("top_p", "0.5", DAMAGED),
        ("repetition_penalty", 0, DAMAGED),
        ("do_sample", "false", DAMAGED),
        ("eos_token_id", [7, "x"], DAMAGED),
        ("suppress_tokens", 7, DAMAGED),
        ("bad_words_ids", [7], DAMAGED),
        ("forced_bos_token_id", 9999, DAMAGED),
        ("typical_p", 1.5, DAMAGED),
        ("eta_cutoff", 0.1, UNSUPPORTED),
        ("guidance_scale", 3, UNSUPPORTED),
        ("sequence_bias", [[[7], -2.0]], UNSUPPORTED),
        ("watermarking_config", {"bias": 2.0}, UNSUPPORTED),
        ("stop_strings", "\nUser:", UNSUPPORTED),
    ],
)
def test_any_other_setting_is_refused(tmp_path, key, value, status):
    path = configured(tmp_path, {key: value}) / "generation_config.json"
    assert_refused(tmp_path, status, key, path)


def test_a_sampler_in_gguf_that_baton_lacks(tmp_path):
    model = tiny.write_gguf(tmp_path / "m.gguf", metadata={"general.sampling.mirostat": 2})
    assert_refused(model, UNSUPPORTED, "general.sampling.mirostat")


def test_llamas_samplers_and_their_order_come_from_the_files(tmp_path):
    def defaults(model):
        with Server(model, "-c", 256) as server:
            return server.get("/props").json["default_generation_settings"]["params"]

    own = {"xtc_probability": 0.5, "xtc_threshold": 0.25, "sequence": "xtc;temp"}
    metadata = {f"general.sampling.{key}": value for key, value in own.items()}
    found = defaults(tiny.write_gguf(tmp_path / "m.gguf", metadata=metadata))
    assert (found["xtc_probability"], found["xtc_threshold"]) == (0.5, 0.25)
    assert found["samplers"] == ["xtc", "temperature"]
    found = defaults(configured(tmp_path / "folder", {"typical_p": 0.5}))
    steps = [step for step in found["samplers"] if step in ("temperature", "top_p", "typ_p")]
    assert (found["typical_p"], steps) == (0.5, ["temperature", "top_p", "typ_p"])
