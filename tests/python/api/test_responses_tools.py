"""The Responses API's tools other than functions, and their items."""

import asyncio
import json
import typing

import agents
import openai
import pytest
from openai.types import responses as types

from support.chat.replying import OWN, Reader
from support.models.tiny_models import IM_END
from support.protocols import NOTHING, PORT, RESPONSES, response
from support.serving import user
from support.text.lark_grammars import SUMS, judge

TIDE = {"type": "function", "name": "tide", "description": "Tides.", "parameters": PORT}
SEARCH = {"type": "tool_search", "execution": "client"}
TOOLS = {name: {"type": name} for name in ("apply_patch", "shell", "local_shell")}
TOOLS["tool_search"] = SEARCH | {"description": "Finds.", "parameters": PORT}
# Makes a model with random weights write a few letters, and then close what is open.
HASTY = {97: 100, 32: -50} | dict.fromkeys(map(ord, '"]}'), 60)
BRIEF = {"logit_bias": HASTY, "frequency_penalty": 2, "temperature": 1, "seed": 1}
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def prompt(tmp_path_factory):
    with Reader(tmp_path_factory.mktemp("tools"), OWN["hermes"]) as reader:

        def render(*items, **body):
            result = reader.run(input=[*user("Go"), *items], **body)
            return result.get("prompt") or result["error"]

        yield render


def shown(text):
    """The tools of a prompt, by name."""
    listed = json.loads(text.split("tools\n", 1)[1].split("<|im_end|>")[0])
    tools = {tool["function"]["name"]: tool["function"] for tool in listed}
    assert len(tools) == len(listed)
    return tools


@both_ways
@pytest.mark.parametrize("name", TOOLS)
def test_a_call_is_the_tools_own_kind_of_item(tiny_server, stream, name):
    ask = BRIEF | {"input": user("x"), "tools": [TOOLS[name], TIDE], "max_output_tokens": 300}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": name}]}
    reply = response(tiny_server, stream, **ask, tool_choice=allowed, parallel_tool_calls=False)
    (call,) = reply["output"]
    assert (call["type"], call["status"]) == (f"{name}_call", "completed")
    if name == "tool_search":
        assert (call["execution"], call["arguments"]) == ("client", {"port": "Tromsø"})
    named = tiny_server.ask(RESPONSES, **ask, tool_choice={"type": name})
    assert [item["type"] for item in named["output"]] == [f"{name}_call"]
    cut = response(tiny_server, stream, **ask | {"max_output_tokens": 50}, tool_choice=allowed)
    assert cut["status"] == "incomplete" and all("call_id" not in item for item in cut["output"])


def ran(stdout, stderr, **outcome):
    return {"stdout": stdout, "stderr": stderr, "outcome": outcome}


@pytest.mark.parametrize(
    ("name", "call", "arguments", "output", "result"),
    [
        (
            "apply_patch",
            {"operation": {"diff": "+a", "path": "é", "type": "create_file"}},
            {"action": "create_file", "path": "é", "diff": "+a"},
            {"status": "failed", "output": "It exists."},
            "The patch failed.\nIt exists.",
        ),
        (
            "apply_patch",
            {"operation": {"path": "a", "type": "delete_file"}},
            {"action": "delete_file", "path": "a"},
            {"status": "completed"},
            "The patch was applied.",
        ),
        (
            "shell",
            {"action": {"timeout_ms": 5, "commands": ["ls", "w"], "max_output_length": None}},
            {"commands": ["ls", "w"], "timeout_ms": 5},
            {"output": [ran("a\n", "b", type="exit", exit_code=2), ran("", "", type="timeout")]},
            "Command 1 exited with code 2.\nstdout:\na\nstderr:\nb\nCommand 2 timed out.",
        ),
        (
            "local_shell",
            {"action": {"type": "exec", "command": ["ls"], "env": {}, "user": None}},
            {"command": ["ls"]},
            {"call_id": None, "id": "c", "output": "a"},
            "a",
        ),
        (  # As Codex answers.
            "local_shell",
            {"action": {"type": "exec", "command": ["ls"], "env": {"A": "b"}}},
            {"command": ["ls"], "env": {"A": "b"}},
            {"type": "function_call_output", "output": "a"},
            "a",
        ),
        (
            "tool_search",
            {"arguments": {"port": "Tromsø"}, "execution": "client"},
            {"port": "Tromsø"},
            {"type": "tool_search_output", "tools": []},
            "No tool was found.",
        ),
    ],
)
def test_a_past_call_is_shown_as_the_model_made_it(prompt, name, call, arguments, output, result):
    items = [{"type": f"{name}_call", "call_id": "c"} | call]
    items.append({"type": f"{name}_call_output", "call_id": "c"} | output)
    plain = [{"type": "function_call", "call_id": "c", "name": name, "arguments": arguments}]
    plain.append({"type": "function_call_output", "call_id": "c", "output": result})
    text = prompt(*items, tools=[TOOLS[name]])
    assert text == prompt(*plain, tools=[TOOLS[name]]) and result in text


def test_a_shells_skills_and_a_namespaces_description_are_shown(prompt):
    skills = [{"name": "tides", "description": "Reads tables.", "path": "/skills/tides"}]
    shell = {"type": "shell", "environment": {"type": "local", "skills": skills}}
    sea = {"type": "namespace", "name": "sea", "description": "In metres."}
    tools = shown(prompt(tools=[shell, sea | {"tools": [TIDE, TIDE | {"name": "ebb"}]}]))
    assert json.dumps(skills) in tools["shell"]["description"]
    assert [tools[f"sea__{n}"]["description"] for n in ("tide", "ebb")] == [
        "In metres.\n\nTides.",
        "Tides.",
    ]


def test_deferred_tools_wait_for_a_search_that_the_client_runs(prompt):
    late = TIDE | {"defer_loading": True}
    sea = {"type": "namespace", "name": "sea", "description": "The sea.", "tools": [late]}
    first = shown(prompt(tools=[SEARCH, late]))
    assert [*first] == ["tool_search"] and "tide" in first["tool_search"]["description"]
    call = {"type": "tool_search_call", "call_id": "c", "arguments": {"query": "sea"}}
    found = {"type": "tool_search_output", "call_id": "c", "tools": [late, sea]}
    text = prompt(call, found, call, found, tools=[SEARCH, late])
    assert [*shown(text)] == ["tool_search", "tide", "sea__tide"]
    assert "You can now call: tide, sea__tide" in text
    forced = {"type": "function", "name": "tide"}
    assert "tide" in shown(prompt(tools=[SEARCH, late], tool_choice=forced))
    assert [*shown(prompt(tools=[{"type": "tool_search"}, late]))] == ["tide"]


@both_ways
def test_a_loaded_tool_is_called_by_the_clients_name(tiny_server, stream):
    sea = {"type": "namespace", "name": "sea", "description": "", "tools": [TIDE]}
    items = [*user("x"), {"type": "tool_search_call", "call_id": "c", "arguments": {"query": "a"}}]
    items.append({"type": "tool_search_output", "call_id": "c", "tools": [sea]})
    choice = {"type": "function", "namespace": "sea", "name": "tide"}
    (call,) = response(tiny_server, stream, input=items, tools=[SEARCH], tool_choice=choice)[
        "output"
    ]
    assert (call["type"], call["namespace"], call["name"]) == ("function_call", "sea", "tide")


def type_names(union):
    """Every `type` of the SDK's union."""
    hints = [typing.get_type_hints(member)["type"] for member in typing.get_args(union)]
    return {name for hint in hints for name in literals(hint)}


def literals(hint):
    if isinstance(hint, str):
        return [hint]
    return [name for inner in typing.get_args(hint) for name in literals(inner)]


def test_every_kind_of_tool_is_shown_refused_or_hosted(prompt):
    fates = {}
    for name in type_names(types.ToolParam) | {"unheard_of"}:
        tool = {"type": name, "name": "it", "execution": "client", "tools": [TIDE]}
        text = prompt(tools=[tool])
        if text == prompt():
            fates[name] = "hosted"
            assert f'is "{name}"' in prompt(tools=[tool, TIDE], tool_choice={"type": name})
        else:
            fates[name] = (
                "refused" if f"'tools[0].type' is \"{name}\"" in text else len(shown(text))
            )
    hosted = {name for name in fates if fates[name] == "hosted" and "web_search" not in name}
    assert hosted == {"file_search", "code_interpreter", "image_generation", "mcp", "clock"} | {
        "programmatic_tool_calling"
    }
    assert {name for name in fates if fates[name] == 1} == {
        "function",
        "custom",
        "namespace",
        *TOOLS,
    }
    assert fates["computer"] == fates["video_read"] == fates["unheard_of"] == "refused"
    assert prompt(tools=[{"type": "shell", "environment": {"type": "container_auto"}}]) == prompt()


def test_no_kind_of_item_vanishes(prompt):
    mark = {"command": ["MARK"], "commands": ["MARK"], "path": "MARK", "query": "MARK"}
    item = dict.fromkeys(["output", "input", "code", "name"], "MARK") | {"role": "user"}
    item |= dict.fromkeys(["action", "operation", "arguments"], mark) | {"queries": ["MARK"]}
    item |= {"content": [{"type": "input_text", "text": "MARK"}], "id": "i", "call_id": "c"}
    item |= {"tools": [TIDE | {"name": "MARK"}]}
    item |= {"current_time": "MARK", "revised_prompt": "MARK"}
    names = type_names(types.ResponseInputItemParam) | {"agent_message", "not_invented_yet"}
    unshown = {name for name in names if "MARK" not in prompt(item | {"type": name})}
    refused = {"item_reference", "compaction_trigger"}
    assert unshown == refused | {"mcp_list_tools"} and len(names) > 35


def test_a_past_web_search_is_shown_with_its_results(prompt):
    search = {"type": "web_search_call", "id": "w", "action": {"type": "search", "query": "neap"}}
    text = prompt(search | {"status": "completed", "results": [{"snippet": "Lower."}]})
    assert text.index('"web_search"') < text.index("neap") < text.index("Lower.")


def custom(syntax, definition):
    shape = {"type": "grammar", "syntax": syntax, "definition": definition}
    return {"type": "custom", "name": "sum", "format": shape}


@both_ways
def test_a_custom_tools_lark_grammar_is_enforced(tiny_server, stream):
    ask = {"input": "x", "tools": [custom("lark", SUMS)], "max_output_tokens": 300}
    ask |= {"tool_choice": {"type": "custom", "name": "sum"}, "logit_bias": {34: 3, 41: 3}}
    replies = [response(tiny_server, stream, **ask, seed=n, temperature=2) for n in range(8)]
    texts = {reply["output"][0]["input"] for reply in replies if reply["status"] == "completed"}
    assert len(texts) >= 5 and all(map(judge(SUMS), texts))


WEB = {"type": "web_search"}
STRICT = {"strict": True}
BROKEN = TIDE | STRICT | {"parameters": NOTHING | {"$ref": "#/$defs/absent"}}


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        (
            [WEB, custom("lark", "start: a") | STRICT],
            "tools[1].format.definition: line 1, column 8: the name",
        ),
        ([custom("regex", "a)|(b") | STRICT], "tools[0].format.definition: a ) without a ("),
        ([custom("ebnf", "a")], "'tools[0].format.syntax' must be"),
        ([WEB, {"type": "namespace", "name": "n", "tools": [BROKEN]}], "tools[1].tools[0]: "),
        ([TIDE | {"name": "shell"}, TOOLS["shell"]], "'tools[1]' would be called \"shell\""),
        (
            [TIDE | {"name": "a__tide"}, {"type": "namespace", "name": "a", "tools": [TIDE]}],
            "'tools[1].tools[0]' would be called",
        ),
        ([TIDE | {"allowed_callers": ["programmatic"]}], "'tools[0].allowed_callers' must hold"),
    ],
)
def test_refusals_name_the_tool(tiny_server, tools, words):
    reply = tiny_server.post(RESPONSES, {"input": "x", "tools": tools})
    assert reply.status == 400 and words in reply.json["error"]["message"], reply.data


class Editor:
    def __init__(self, note):
        self.create_file = self.update_file = self.delete_file = lambda edit: note(edit.path)


@both_ways
@pytest.mark.parametrize("name", ["apply_patch", "shell", "local_shell", "sum"])
def test_the_agents_sdk_runs_them(tiny_server, stream, name):
    agents.set_tracing_disabled(True)
    notes = []

    def note(given):
        notes.append(given)
        return "Done " * 20

    async def invoke(_, text):
        return note(text)

    shape = custom("lark", 'start: "a"~3')["format"]
    tool = {
        "apply_patch": agents.ApplyPatchTool(Editor(note)),
        "shell": agents.ShellTool(lambda request: note(request.data.action.commands[0])),
        "local_shell": agents.LocalShellTool(lambda request: note(request.data.action.command[0])),
        "sum": agents.CustomTool("sum", "Adds.", invoke, shape),
    }[name]

    async def run():
        transport = openai.DefaultAsyncHttpxClient(trust_env=False)
        client = openai.AsyncOpenAI(
            base_url=f"{tiny_server.url}/v1", api_key="a", http_client=transport
        )
        more = BRIEF | {"logit_bias": HASTY | {IM_END: 70}}
        settings = agents.ModelSettings(
            tool_choice="required", parallel_tool_calls=False, max_tokens=300, extra_body=more
        )
        model = agents.OpenAIResponsesModel("any", client)
        agent = agents.Agent("A", model=model, tools=[tool], model_settings=settings)
        async with client:
            if not stream:
                return await agents.Runner.run(agent, "x")
            result = agents.Runner.run_streamed(agent, "x")
            async for _ in result.stream_events():
                pass
            return result

    first, second = [reply.usage for reply in asyncio.run(run()).raw_responses]
    assert len(notes) == 1 and "a" in notes[0]
    assert second.input_tokens > first.total_tokens + 20
    assert second.input_tokens_details.cached_tokens > first.total_tokens - 33
