"""The official SDKs and two agent frameworks, against a real model: a chat, a tool loop and
structured output, each whole and streamed.

The model is too small to choose a tool by itself, so the first turn of each loop forces one. It
still chooses the argument, and has to read the result."""

import asyncio
import json
from typing import Literal

import agents
import anthropic
import openai
import pydantic
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool as langchain_tool
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletion

from support.protocols import anthropic_client, ollama_client, strictly
from support.serving import Server, user

CAPITAL = "What is the capital of France? Answer in one sentence."
WEATHER = "What is the temperature in Paris?"
PERSON = "Ada is 36 years old. Give her name and age as JSON."
LIMIT = 80


class Person(pydantic.BaseModel):
    name: Literal["Bob", "Ada", "Eve"]
    age: int


@pytest.fixture(scope="module")
def server(real_model):
    with Server(real_model, "-c", 4096) as running:
        yield running


@pytest.fixture(autouse=True)
def nothing_leaves_this_machine(monkeypatch):
    agents.set_tracing_disabled(True)
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


class OpenAIChat:
    def __init__(self, server, stream):
        self.completions, self.stream = server.client().chat.completions, stream

    def ask(self, messages, **more):
        ask = {"model": "any", "messages": messages, "temperature": 0} | more
        if self.stream:
            with self.completions.stream(**ask, max_completion_tokens=LIMIT) as stream:
                return stream.get_final_completion().choices[0].message
        raw = self.completions.with_raw_response.parse(**ask, max_completion_tokens=LIMIT)
        strictly(ChatCompletion, json.loads(raw.text))
        return raw.parse().choices[0].message

    def chat(self):
        return self.ask(user(CAPITAL)).content

    def use(self, tool):
        tools = [{"type": "function", "function": describe(tool)}]
        choice = {"type": "function", "function": {"name": tool.__name__}}
        said = self.ask(user(WEATHER), tools=tools, tool_choice=choice)
        (call,) = said.tool_calls
        content = tool(**json.loads(call.function.arguments))
        result = {"role": "tool", "tool_call_id": call.id, "content": content}
        return self.ask([*user(WEATHER), said, result], tools=tools).content

    def structure(self):
        return self.ask(user(PERSON), response_format=Person).parsed


class OpenAIResponses:
    def __init__(self, server, stream):
        self.responses, self.stream = server.client().responses, stream

    def ask(self, items, **more):
        ask = {"model": "any", "input": items, "temperature": 0, "max_output_tokens": LIMIT} | more
        if not self.stream:
            return self.responses.parse(**ask)
        with self.responses.stream(**ask) as stream:
            return stream.get_final_response()

    def chat(self):
        return self.ask(CAPITAL).output_text

    def use(self, tool):
        tools = [{"type": "function", **describe(tool)}]
        choice = {"type": "function", "name": tool.__name__}
        (call,) = self.ask(WEATHER, tools=tools, tool_choice=choice).output
        output = tool(**call.parsed_arguments)
        result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
        return self.ask([*user(WEATHER), call, result], tools=tools).output_text

    def structure(self):
        return self.ask(PERSON, text_format=Person).output_parsed


class Anthropic:
    def __init__(self, server, stream):
        self.client, self.stream = anthropic_client(server), stream
        self.settings = {"model": "any", "max_tokens": LIMIT, "extra_body": {"temperature": 0}}

    def ask(self, messages, **more):
        if not self.stream:
            return self.client.messages.parse(**self.settings, messages=messages, **more)
        with self.client.messages.stream(**self.settings, messages=messages, **more) as stream:
            return stream.get_final_message()

    def chat(self):
        return self.ask(user(CAPITAL)).content[0].text

    def use(self, tool):
        runner = self.client.beta.messages.tool_runner(
            **self.settings,
            messages=user(WEATHER),
            tools=[anthropic.beta_tool(tool)],
            tool_choice={"type": "tool", "name": tool.__name__},
            stream=self.stream,
            max_iterations=3,
        )
        for _ in runner:
            runner.set_messages_params(lambda params: params | {"tool_choice": {"type": "auto"}})
        return runner.until_done().content[0].text

    def structure(self):
        return self.ask(user(PERSON), output_format=Person).parsed_output


class Ollama:
    def __init__(self, server, stream):
        self.client, self.stream = ollama_client(server), stream

    def ask(self, messages, options=None, **more):
        options = {"temperature": 0, "num_predict": LIMIT} | (options or {})
        reply = self.client.chat("any", messages, stream=self.stream, options=options, **more)
        pieces = [line.message for line in (reply if self.stream else [reply])]
        calls = [call for piece in pieces for call in piece.tool_calls or []]
        content = "".join(piece.content for piece in pieces)
        return {"role": "assistant", "content": content, "tool_calls": calls}

    def chat(self):
        return self.ask(user(CAPITAL))["content"]

    def use(self, tool):
        tools = [{"type": "function", "function": describe(tool)}]
        said = self.ask(user(WEATHER), {"tool_choice": "required"}, tools=tools)
        results = [
            {"role": "tool", "tool_name": call.function.name}
            | {"content": tool(**call.function.arguments)}
            for call in said["tool_calls"]
        ]
        return self.ask([*user(WEATHER), said, *results], tools=tools)["content"]

    def structure(self):
        said = self.ask(user(PERSON), format=Person.model_json_schema())
        return Person.model_validate_json(said["content"])


class LangChain:
    uses_responses = False

    def __init__(self, server, stream):
        self.stream = stream
        self.model = ChatOpenAI(
            base_url=f"{server.url}/v1",
            api_key="none",
            model="any",
            temperature=0,
            max_tokens=LIMIT,
            max_retries=0,
            stream_usage=True,
            use_responses_api=self.uses_responses,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def ask(self, model, messages):
        first, *rest = model.stream(messages) if self.stream else [model.invoke(messages)]
        said = sum(rest, first)
        assert said.usage_metadata["output_tokens"] > 0
        return said

    def chat(self):
        return self.ask(self.model, CAPITAL).text

    def use(self, tool):
        tool, question = langchain_tool(tool), HumanMessage(WEATHER)
        said = self.ask(self.model.bind_tools([tool], tool_choice=tool.name), [question])
        results = [tool.invoke(call) for call in said.tool_calls]
        return self.ask(self.model.bind_tools([tool]), [question, said, *results]).text

    def structure(self):
        model = self.model.with_structured_output(Person)
        return list(model.stream(PERSON))[-1] if self.stream else model.invoke(PERSON)


class LangChainResponses(LangChain):
    uses_responses = True


class Agents:
    model_class = agents.OpenAIResponsesModel

    def __init__(self, server, stream):
        self.url, self.stream = f"{server.url}/v1", stream

    async def run(self, question, tool_choice=None, **more):
        transport = openai.DefaultAsyncHttpxClient(trust_env=False)
        settings = agents.ModelSettings(temperature=0, max_tokens=LIMIT, tool_choice=tool_choice)
        async with openai.AsyncOpenAI(
            base_url=self.url, api_key="none", max_retries=0, http_client=transport
        ) as client:
            model = self.model_class("any", client)
            agent = agents.Agent("helper", model=model, model_settings=settings, **more)
            if not self.stream:
                return (await agents.Runner.run(agent, question, max_turns=3)).final_output
            result = agents.Runner.run_streamed(agent, question, max_turns=3)
            assert len([event async for event in result.stream_events()]) > 5
            return result.final_output

    def chat(self):
        return asyncio.run(self.run(CAPITAL))

    def use(self, tool):
        return asyncio.run(self.run(WEATHER, tool.__name__, tools=[agents.function_tool(tool)]))

    def structure(self):
        return asyncio.run(self.run(PERSON, output_type=Person))


class AgentsChat(Agents):
    model_class = agents.OpenAIChatCompletionsModel


def describe(tool):
    city = {"type": "string", "enum": ["Oslo", "Paris", "Lima"]}
    schema = {"type": "object", "properties": {"city": city}, "required": ["city"]}
    parameters = schema | {"additionalProperties": False}
    return {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters} | {
        "strict": True
    }


CLIENTS = [
    OpenAIChat,
    OpenAIResponses,
    Anthropic,
    Ollama,
    LangChain,
    LangChainResponses,
    Agents,
    AgentsChat,
]


@pytest.fixture(params=CLIENTS, ids=lambda kind: kind.__name__)
def client(request, server, stream):
    return request.param(server, stream)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


def test_a_chat(client):
    assert "Paris" in client.chat()


def test_a_tool_loop(client):
    asked = []

    def get_temperature(city: Literal["Oslo", "Paris", "Lima"]) -> str:
        """Gives the temperature in a city."""
        asked.append(city)
        return f"The temperature in {city} is 47 degrees."

    answer = client.use(get_temperature)
    assert asked[0] == "Paris" and "47" in answer


def test_structured_output(client):
    assert client.structure() == Person(name="Ada", age=36)
