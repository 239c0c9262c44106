"""Settings as real clients spell them: values that mean "off", other servers' names, biases on
text, and the ways to end a reply."""

import pytest

from support.protocols import LLAMA, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES
from support.routes import END, ROUTES, A, B, C, body_for, everywhere, ladder, text
from support.serving import CHAT, COMPLETE, user

OFF = {
    "stop": ["", [], [""], [None], [[]]],
    "stop_sequences": ["", [""]],
    "stop_token_ids": [[]],
    "logit_bias": [[], {}, "", {"": 5}],
    "allowed_token_ids": [[]],
    "bad_words": [[], [""]],
    "samplers": [""],
    "top_k": [0, -1, 0.0, ""],
    "top_p": [1, ""],
    "min_p": [0],
    "repeat_penalty": [0, 1.0],
    "repetition_penalty": [0],
    "typical_p": [1],
    "top_n_sigma": [0, -1],
    "xtc_probability": [0],
    "dry_multiplier": [0],
    "dry_base": [0],
    "dry_sequence_breakers": [[], "junk"],
    "dynatemp_range": [0],
    "min_keep": [0, 1],
    "min_tokens": [0],
    "max_tokens": [12.0],
    "seed": ["", 1.0],
    "n": [0, 1.0, ""],
    "best_of": [0],
    "tfs_z": [0, 1],
    "mirostat": [0, 0.0],
    "mirostat_tau": [5.0],
    "truncate_prompt_tokens": [-1],
}
OFF_IN_THE_BODY = {
    "grammar": [""],
    "regex": [""],
    "guided_json": [{}, ""],
    "guided_regex": [""],
    "guided_choice": [[]],
    "json_schema": [None, ""],
    "structured_outputs": [{}],
    "response_format": [{}, {"type": "text"}, ""],
    "output_format": [{}],
    "text": [{"format": {}}],
    "format": [""],
    "suffix": [""],
    "chat_template": [""],
    "previous_response_id": [""],
    "logprobs": [False],
    "top_logprobs": [0],
    "user": [""],
    "session_id": [""],
    "prompt_cache_key": [""],
}


@everywhere
def test_a_value_that_means_off_changes_nothing(tiny_server, path):
    plain = text(tiny_server, path)
    for key, values in OFF.items():
        for value in values:
            assert text(tiny_server, path, **{key: value}) == plain, (key, value)
    for key, values in OFF_IN_THE_BODY.items():
        for value in values:
            reply = tiny_server.ask(path, **body_for(path, {}), **{key: value})
            assert ROUTES[path][1](reply) == plain, (key, value)


@everywhere
def test_top_p_of_zero_keeps_one_token(tiny_server, path):
    greedy = text(tiny_server, path, temperature=0)
    assert text(tiny_server, path, top_p=0, temperature=9) == greedy


def test_an_empty_schema_is_any_object_unless_it_comes_with_a_grammar(tiny_server):
    assert text(tiny_server, LLAMA, json_schema={}).lstrip().startswith("{")
    assert text(tiny_server, LLAMA, json_schema={}, grammar="") == text(tiny_server, LLAMA)
    assert text(tiny_server, LLAMA, json_schema={}, grammar='root ::= "ebb"') == "ebb"


@pytest.mark.parametrize("path", [LLAMA, OLLAMA_CHAT, OLLAMA_GENERATE])
def test_llama_server_and_ollama_take_more_numbers(tiny_server, path):
    for sent, meant in [
        ({"temperature": -1}, {"temperature": 0}),
        ({"top_k": -5, "top_p": 2, "min_p": -1, "typical_p": 7}, {}),
        ({"top_k": 2.7, "seed": 7.5}, {"top_k": 2, "seed": 7}),
        ({"logit_bias": {A: 1e4}}, ladder(A)),
    ]:
        assert text(tiny_server, path, **sent) == text(tiny_server, path, **meant)
    assert text(tiny_server, path, **ladder(A, B, C), presence_penalty=90).startswith("abc")


def test_typical_p_of_zero_is_off_except_to_llama_server(tiny_server):
    for path in (CHAT, OLLAMA_CHAT):
        assert text(tiny_server, path, typical_p=0) == text(tiny_server, path)
    assert text(tiny_server, LLAMA, typical_p=0) == text(tiny_server, LLAMA, typical_p=1e-6)
    assert text(tiny_server, LLAMA, typical_p=0) != text(tiny_server, LLAMA)


def test_logprobs_on_completions_as_a_chat_asks_for_them(tiny_server):
    ask = {"prompt": "x", "max_tokens": 2}
    counted = tiny_server.ask(COMPLETE, **ask, logprobs=3)["choices"]
    assert tiny_server.ask(COMPLETE, **ask, logprobs=True, top_logprobs=3)["choices"] == counted


@everywhere
def test_other_servers_names(tiny_server, path):
    plain = text(tiny_server, path)
    for sent, meant in [
        ({"rep_pen": 9}, {"repeat_penalty": 9}),
        ({"typical": 0.2}, {"typical_p": 0.2}),
        ({"nsigma": 0.5}, {"top_n_sigma": 0.5}),
        ({"random_seed": 8}, {"seed": 8}),
        ({"sampler_seed": 8}, {"seed": 8}),
        ({"ban_eos_token": True, **ladder(END, A)}, ladder(A)),
        ({"stopping_strings": ["aa"], "regex": "baaa"}, {"stop": "aa", "regex": "baaa"}),
    ][: None if path in (CHAT, COMPLETE, LLAMA) else -1]:
        assert text(tiny_server, path, **sent) == text(tiny_server, path, **meant) != plain


@pytest.mark.parametrize("path", [LLAMA, COMPLETE])
def test_a_front_end_that_sends_every_servers_fields(tiny_server, path):
    """As SillyTavern does, with its samplers at rest."""
    meant = {"repeat_penalty": 1.2, "repeat_last_n": 9, "top_k": 40, "stop": ["\nUser:"]}
    sent = meant | {"rep_pen": 1.2, "repetition_penalty": 1.2, "stopping_strings": meant["stop"]}
    sent |= dict.fromkeys(["rep_pen_range", "repetition_penalty_range"], 9)
    sent |= dict.fromkeys(["max_new_tokens", "n_predict", "num_predict"], 12)
    ones = "typical_p typical tfs tfs_z smoothing_curve guidance_scale rep_pen_slope"
    zeros = "top_a skew min_tokens smoothing_factor dry_multiplier dry_penalty_last_n mirostat"
    blanks = "grammar grammar_string negative_prompt custom_token_bans"
    for names, value in [(ones, 1), (zeros, 0), (blanks, ""), ("logit_bias banned_strings", [])]:
        sent |= dict.fromkeys(names.split(), value)
    sent |= {"dry_sequence_breakers": '["\\n", ":"]', "add_bos_token": True, "mirostat_eta": 0.1}
    assert text(tiny_server, path, **sent) == text(tiny_server, path, **meant)


@everywhere
def test_a_bias_on_text_goes_to_each_of_its_tokens(tiny_server, path):
    hot = {"temperature": 3, "max_tokens": 40}
    by_ids = text(tiny_server, path, logit_bias={A: 100, B: 100}, **hot)
    assert set(by_ids) == {"a", "b"}
    for bias in [{"ab": 100}, [["ab", 100]], [["a", 100], [B, 100]], {"abc": 100, "c": False}]:
        assert text(tiny_server, path, logit_bias=bias, **hot) == by_ids
    spelt = text(tiny_server, path, logit_bias={"<|im_end|>": 100}, **hot)
    assert len(spelt) == 40 and set(spelt) <= set("<|im_end|>")
    assert text(tiny_server, path, logit_bias=[["7", 100]]) == "7" * 12


SPELT = {"logit_bias": {A: 100, B: 90, C: 80}, "bad_words": ["aa", "bb", "ba"], "temperature": 0}


@everywhere
def test_stop_token_ids_and_a_stop_that_is_kept(tiny_server, path):
    assert text(tiny_server, path, **SPELT) == "abc" * 4
    assert text(tiny_server, path, **SPELT, stop_token_ids=[C]) == "ab"
    for name in ("stop", "stop_sequences"):
        assert text(tiny_server, path, **SPELT, **{name: ["ca"]}) == "ab"
    assert text(tiny_server, path, **SPELT, stop="ca", include_stop_str_in_output=True) == "abca"


@everywhere
def test_min_tokens(tiny_server, path):
    assert text(tiny_server, path, **ladder(END, A), min_tokens=5) == "a" * 5
    assert text(tiny_server, path, **SPELT, stop="c", min_tokens=3) == "abcab"
    assert text(tiny_server, path, **SPELT, stop_token_ids=[C], min_tokens=2) == "ab"
    assert text(tiny_server, path, **ladder(A), stop="aaa", min_tokens=4) == "aa"


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_they_hold_for_a_reply_that_is_parsed(tiny_server, path):
    schema = {"type": "object"}
    tools = {
        CHAT: [{"type": "function", "function": {"name": "f"}}],
        MESSAGES: [{"name": "f", "input_schema": schema}],
        RESPONSES: [{"type": "function", "name": "f"}],
    }[path]
    ask = SPELT | {"tools": tools, "min_tokens": 3}
    assert text(tiny_server, path, **ask, stop="c", include_stop_str_in_output=True) == "abcabc"
    assert text(tiny_server, path, **ask, stop_token_ids=[C]) == "abcab"


def test_a_grammar_wins_over_min_tokens(tiny_server):
    reply = tiny_server.ask(CHAT, messages=user("x"), regex="ab?", min_tokens=9)
    assert reply["choices"][0]["message"]["content"] == "ab"
