"""Replies with calls, as Jinja2 renders them with each template."""

import json
import re

import pytest

from support.chat.replying import ENDS, all_templates, call, tool
from support.serving import user
from support.text.jinja_engines import jinja2_render

TEMPLATES = all_templates()
# Jinja2 cannot render a call with these.
NO_CALLS = ("Kimi-K2", "ibm-granite-granite-3", "LFM2-8B", "LFM2.5-Instruct")
NATIVE = [t for t in TEMPLATES if t.format != "generic" and not t.name.startswith(NO_CALLS)]
# It puts a string between them as it is, where a model must escape it.
SINGLE_QUOTES = "LFM2.5-8B-A1B"
TEXT = {"type": "string"}
NESTED = {
    "type": "object",
    "properties": {"at": {"type": "array", "items": {"type": "number"}}, "note": TEXT},
}
TOOLS = [
    tool("tide", port=TEXT, days={"type": "integer"}, metric={"type": "boolean"}),
    tool("tide_table", rows=NESTED, level={"type": "number"}),
    tool("now"),
]
EMPTY_THOUGHT = r"(<think>|<\|channel>thought|<\|START_THINKING\|>)?\s*"
EMPTY_THOUGHT += r"(</think>|<channel\|>|<\|END_THINKING\|>)?\s*"


def each(templates):
    return pytest.mark.parametrize("template", templates, ids=lambda template: template.name)


def renderable(template, calls):
    """One template closes its list of calls after the second, and only there."""
    return [*calls, ("now", {})][:2] if "R1-Distill-Llama" in template.name else calls


def escaped(value):
    return re.sub(r"['\\]", r"\\\g<0>", value) if isinstance(value, str) else value


def rendered_reply(template, calls, reasoning=None):
    """What follows the prompt, up to the token that ends the turn; None if it has no reasoning."""
    thinks = reasoning is not None
    reply = {"role": "assistant", "content": None if "-r1" in template.name.lower() else ""}
    if "R1-Distill-Llama" in template.name:
        calls = [(name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]
    if template.name == SINGLE_QUOTES:
        calls = [(name, {k: escaped(v) for k, v in members.items()}) for name, members in calls]
    reply["tool_calls"] = [call(*pair, f"call0000{at}") for at, pair in enumerate(calls)]
    reply |= {"reasoning_content": reasoning, "thinking": reasoning} if thinks else {}
    inputs = {"tools": TOOLS, "bos_token": "", "eos_token": ENDS[0], "enable_thinking": thinks}
    inputs["thinking"] = thinks
    if template.name == "Cohere2MoE" and not thinks:  # The effort is its only switch.
        inputs["reasoning_effort"] = "none"
    if template.name == "llama-cpp-deepseek-r1":  # Its list of tools fails in Jinja2.
        inputs["tools"] = None
    before, after = (
        jinja2_render(template.source, inputs | {"messages": turns, "add_generation_prompt": opens})
        for turns, opens in ((user("Go"), True), ([*user("Go"), reply], False))
    )
    assert before.outcome == after.outcome == "rendered", after.text
    prompt, whole = (result.text[result.text.rindex("Go") :] for result in (before, after))
    if thinks and (reasoning not in whole or not whole.startswith(prompt)):
        return None
    if thinks or "thought" not in prompt.lower() and "think" not in prompt.lower():
        text = whole.removeprefix(prompt)
    else:
        text = whole.removeprefix(re.sub(EMPTY_THOUGHT + r"\Z", "", prompt))
        text = re.sub(rf"\A\s*{EMPTY_THOUGHT}", "", text)
        text = ("</think>" if prompt.rstrip().endswith("<think>") else "") + text
        text = ("<|END_THINKING|>" if prompt.endswith("<|START_THINKING|>") else "") + text
    return re.split("|".join(map(re.escape, ENDS)), text)[0]
