"""A real chat model, through the official client."""

import pytest

from support.serving import CHAT, COMPLETE, Server, user


@pytest.fixture(scope="module")
def server(real_model):
    with Server(real_model, "-c", 1024, "-t", 2) as running:
        yield running


def test_a_streamed_answer_is_sensible(server):
    question = "What is the capital of France? Answer in one sentence."
    ask = {"model": "any", "messages": user(question), "temperature": 0}
    with server.client().chat.completions.stream(**ask, max_completion_tokens=60) as stream:
        (choice,) = stream.get_final_completion().choices
    assert "Paris" in choice.message.content and "<|" not in choice.message.content
    assert choice.finish_reason == "stop"


def test_the_next_turn_reuses_the_first(server):
    messages = user("My name is Ada. Say hello in one word.")
    first = server.ask(CHAT, messages=messages, temperature=0, max_tokens=12)
    messages += [first["choices"][0]["message"], *user("What is my name?")]
    second = server.ask(CHAT, messages=messages, temperature=0, max_tokens=20)
    assert "Ada" in second["choices"][0]["message"]["content"]
    cached = second["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert cached > first["usage"]["prompt_tokens"] / 2


def test_a_stop_that_starts_and_ends_inside_tokens(server):
    ask = {"prompt": "Monday, Tuesday, Wednesday,", "temperature": 0, "max_tokens": 12}
    chunks = server.stream(COMPLETE, **ask, stop=["day, Fri"])
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == " Thurs"
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"
