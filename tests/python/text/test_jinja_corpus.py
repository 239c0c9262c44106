"""Real chat templates, from $BATON_CORPUS/templates."""

import os
import re
from pathlib import Path

import pytest

from support.text.jinja_chats import conversations, long_conversation
from support.text.jinja_engines import Baton, disagreements, jinja2_render

CORPUS = os.environ.get("BATON_CORPUS")
TEMPLATES = sorted(Path(CORPUS, "templates").glob("*.jinja")) if CORPUS else []
STEP_LIMIT = 10**9
CONTROL_TOKEN = r"<\|\w+\|>|<｜\w+｜>|<start_of_turn>|\[/?INST\]"

pytestmark = pytest.mark.skipif(not CORPUS, reason="BATON_CORPUS is not set")


@pytest.fixture(scope="module")
def baton():
    with Baton() as driver:
        yield driver


@pytest.fixture(params=TEMPLATES, ids=lambda path: path.stem)
def source(request):
    return request.param.read_bytes().decode()


def test_the_corpus_holds_templates():
    assert TEMPLATES


def test_renders_as_jinja2_does(baton, source):
    found, rendered = disagreements(baton, [(source, chat) for chat in conversations()])
    assert [texts for _, *texts in found] == []
    assert rendered > 0


def test_only_the_templates_own_control_tokens_are_trusted(baton, source):
    typed = "<|¤|>"
    seen = 0
    for chat in conversations(lambda text: f"{typed}{text}{typed}"):
        result = baton.render(source, chat)
        if result.outcome == "rendered":
            pieces = re.split("[«»]", result.marked())
            trusted, plain = "\0".join(pieces[::2]), "\0".join(pieces[1::2])
            assert "¤" not in trusted and "\\u00a4" not in trusted
            assert plain.count(typed) == result.text.count(typed)
            assert re.findall(CONTROL_TOKEN, plain) == []
            assert len(re.findall(CONTROL_TOKEN, trusted)) == len(
                re.findall(CONTROL_TOKEN, result.text)
            )
            seen += typed in plain
    assert seen > 0


@pytest.mark.parametrize("with_tools", [False, True])
def test_a_thousand_turns_are_far_below_the_limits(baton, source, with_tools):
    expected = jinja2_render(source, long_conversation(2, 1, with_tools))
    result = baton.render(source, long_conversation(1000, 200, with_tools))
    assert result.outcome == expected.outcome
    assert result.steps < STEP_LIMIT / 10
