"""Seeded messy histories and tool lists, in each protocol and on each template."""

import json
import os
import random

import pytest

from support.chat.histories import PDF, PNG, PROTOCOLS, WORD, History, as_chat, make_history
from support.chat.replying import Reader, all_templates, tool
from support.serving import user

TEMPLATES = all_templates()
SEEDS = int(os.environ.get("BATON_HISTORIES", 25))


def each(templates):
    return pytest.mark.parametrize("template", templates, ids=lambda template: template.name)


def show(body, outcome):
    return f"{json.dumps(body.get('messages') or body.get('input'))}\n{outcome[-1500:]!r}"


def prompt_of(reader, body):
    result = reader.send(body)
    assert "error" not in result, show(body, result["error"])
    return result["prompt"]


@each(TEMPLATES)
def test_any_history_renders_and_loses_nothing(template, tmp_path):
    with Reader(tmp_path, template.source) as reader:
        explained = "exactly this form" in reader.prompt(user("x"), tools=[tool("now")])
        for seed in range(SEEDS):
            for spell in PROTOCOLS:
                rng = random.Random(f"{template.name} {spell.__name__} {seed}")
                history = make_history(rng)
                body = spell(history, rng)
                prompt = prompt_of(reader, body)
                shown = list(dict.fromkeys(WORD.findall(prompt)))
                ordered = history.words("user", "result", "reply")
                assert [word for word in shown if word in ordered] == ordered, show(body, prompt)
                assert set(history.words("system")) <= set(shown), show(body, prompt)
                assert all(name in prompt for name, _, _ in history.tools), show(body, prompt)
                # The last resorts must not hide what the probes should have found.
                assert explained or "exactly this form" not in prompt, body
                assert not any(blob in prompt for blob in (PDF, PNG, "gAAA", "\ufdd0")), prompt


# Those that rewrite no earlier turn themselves, and need the most changes.
STEADY = (
    "own-",
    "mistralai-Ministral",
    "google-gemma-2",
    "meta-llama-Llama-3.1",
    "unsloth-mistral",
)


@each([template for template in TEMPLATES if template.name.startswith(STEADY)])
def test_a_turn_is_rendered_alike_whatever_follows(template, tmp_path):
    compared = 0
    with Reader(tmp_path, template.source) as reader:
        for seed in range(SEEDS):
            history = make_history(random.Random(seed))
            for event in history.events:
                event.extra = "pdf" if event.extra == "image" else event.extra
            body = as_chat(history, random.Random(seed)) | {"add_generation_prompt": False}
            whole = prompt_of(reader, body)
            roles = [message["role"] for message in body["messages"]]
            for end in range(1, len(roles)):
                if roles[end] == "assistant" != roles[end - 1]:
                    start = prompt_of(reader, body | {"messages": body["messages"][:end]})
                    start = start.removesuffix("<|start_header_id|>assistant<|end_header_id|>\n\n")
                    assert whole.startswith(start), History(history.events[: end + 1], [])
                    compared += 1
    assert compared > SEEDS / 2
