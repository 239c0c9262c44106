"""The model that `baton serve` takes by itself calls tools, on its real weights."""

import json
import re

from support.chat.replying import tool
from support.command import baton
from support.serving import CHAT, Server, user
from support.skips import download

WEATHER = {"city": "Oslo", "temperature_c": -7, "conditions": "heavy snow"}
TOOLS = [
    tool("get_weather", city={"type": "string"}),
    tool("set_timer", minutes={"type": "number"}),
]


def test_it_calls_a_tool_and_uses_the_result():
    name = re.search(r"MODEL defaults to (\S+)\.\n", baton("serve", "--help").stdout)[1]
    folder = download(name, ("*.json", "*.jinja", "model.safetensors"))
    with Server(folder, "-c", 2048) as server:

        def say(messages):
            reply = server.ask(CHAT, messages=messages, tools=TOOLS, temperature=0, max_tokens=40)
            return reply["choices"][0]["message"]

        question = user("What's the weather in Oslo?")
        calling = say(question)
        (call,) = calling["tool_calls"]
        assert call["function"]["name"] == "get_weather"
        assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}
        result = {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(WEATHER)}
        assert "snow" in say([*question, calling, result])["content"].lower()
