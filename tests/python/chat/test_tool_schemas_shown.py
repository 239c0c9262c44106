"""What each template shows of a tool's schema."""

import enum
import json
import random
import re
from typing import Literal

import pydantic
import pytest

from support.chat.replying import OWN, Reader, Template, all_templates
from support.protocols import function
from support.serving import Server, user
from support.text.jinja_engines import jinja2_render

# As Ollama's library has them: one prints names and descriptions, and one TypeScript.
GO_LISTING = """{{ range .Tools }}{{ .Function.Name }}: {{ .Function.Description }}
{{ range $name, $it := .Function.Parameters.Properties }}- {{ $name }}: {{ $it.Description }}
{{ end }}{{ end }}{{ range .Messages }}{{ .Role }}: {{ .Content }}
{{ end }}"""
GO_NAMES = """{{ range .Tools }}{{ .Function.Name }}: {{ .Function.Description }}
{{ end }}{{ range .Messages }}{{ .Role }}: {{ .Content }}
{{ end }}"""
GO_TYPES = GO_LISTING.replace("$it.Description", "toTypeScriptType $it")
GO = [Template(f"go-{at}", it, "generic") for at, it in enumerate([GO_LISTING, GO_NAMES, GO_TYPES])]
TEMPLATES = [t for t in all_templates() if not t.name.startswith("own-") or t.format == "hermes"]
INPUTS = {"chat_template_kwargs": {"functions": "", "datetime": ""}}
LEAST_COMPARED = {"qwen-xml": 3, "glm": 3, "llama3": 3, "hermes": 1, "gemma": 1, "harmony": 1}
WORD = re.compile(r"zz[a-z_]+|8086\d")


class Rig(enum.Enum):
    SLOOP = "zz_sloop"
    KETCH = "zz_ketch"


class Berth(pydantic.BaseModel):
    zz_pontoon: str = pydantic.Field(description="zz_its_letter")
    zz_metres: float | None = None
    zz_deep_rig: Rig | None = None


class Sail(pydantic.BaseModel):
    zz_kind: Literal["zz_sail"]
    zz_area: int


class Motor(pydantic.BaseModel):
    zz_kind: Literal["zz_motor"]
    zz_fuel: Literal["zz_diesel", "zz_petrol"]


class Leg(pydantic.BaseModel):
    zz_port: str
    zz_onward: list["Leg"] = []


class Booking(pydantic.BaseModel):
    zz_berth: Berth = pydantic.Field(description="zz_where")
    zz_spare: Berth | None = None
    zz_rig: Rig | None = None
    zz_drive: Sail | Motor = pydantic.Field(discriminator="zz_kind")
    zz_legs: list[Leg]
    zz_crew: dict[str, Literal["zz_skipper", "zz_mate"]]
    zz_channel: Literal[80861, 80862] = 80861
    zz_fix: tuple[float, Literal["zz_north"]]


def shape(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


TEXT = {"type": "string"}
ZOD = shape(
    zz_tags={"type": "array", "items": {"type": "string", "enum": ["zz_red", "zz_green"]}},
    zz_mood={"type": ["string", "null"], "enum": ["zz_calm", None]},
    zz_rows={"type": "array", "items": {"type": "array", "items": shape(zz_cell=TEXT)}},
    zz_both={"allOf": [shape(zz_left=TEXT), shape(zz_right={"enum": ["zz_untyped"]})]},
    zz_again={"$ref": "#/properties/zz_both"},
    zz_either={"anyOf": [{"const": "zz_one"}, {"const": "zz_two"}, shape(zz_three=TEXT)]},
    description=shape(zz_under_a_keyword=TEXT),
    zz_issue=shape(type={"type": "string", "enum": ["zz_bug"]}),
    zz_self={"$ref": "#"},
)
SLOPPY = shape(
    zz_float={"type": "float", "minimum": "0", "required": True, "description": None},
    zz_word="string",
    zz_any=True,
    zz_list={"type": "array", "description": 80863},
    zz_pair={"type": "array", "items": [TEXT, {"enum": ["zz_second"]}]},
    zz_lost={"$ref": "#/$defs/Absent"},
    zz_level={"type": "integer", "enum": [80864, 80865], "default": 80864},
    zz_bag={"type": "object", "properties": [{"name": "zz_listed"}], "required": "all"},
    zz_void=None,
)
SCHEMAS = {
    "pydantic": Booking.model_json_schema(),
    "zod": ZOD,
    "sloppy": SLOPPY,
    "root_union": {"oneOf": [shape(zz_by_id=TEXT), shape(zz_by={"enum": ["zz_name"]})]},
    "root_reference": {"$ref": "#/definitions/It", "definitions": {"It": shape(zz_inner=TEXT)}},
    "root_array": {"type": "array", "items": shape(zz_item=TEXT)},
    "bare_map": {"zz_city": TEXT},
    "anchor": shape(a={"$ref": "#it"}) | {"$defs": {"It": shape(zz_far=TEXT) | {"$anchor": "it"}}},
}


def fan(levels):
    """Inlined in full, it would have 2 ** levels leaves."""
    names = ["zz_" + "".join(chr(97 + int(digit)) for digit in f"{at:02}") for at in range(levels)]
    definitions = {f"D{levels}": {"enum": ["zz_leaf"]}}
    for at, name in enumerate(names):
        onward = {"$ref": f"#/$defs/D{at + 1}"}
        definitions[f"D{at}"] = shape(**{name: onward, "twin": onward})
    return shape(top={"$ref": "#/$defs/D0"}) | {"$defs": definitions}


@pytest.mark.parametrize("template", TEMPLATES + GO, ids=lambda template: template.name)
def test_every_name_and_value_reaches_the_prompt(template, tmp_path):
    with Reader(tmp_path, template.source) as reader:
        plain = reader.run(tools=[function("it", shape(a=TEXT))], **INPUTS)
        for name, schema in (SCHEMAS | {"fan": fan(20), "deep_fan": fan(60)}).items():
            result = reader.run(tools=[function("it", schema)], **INPUTS)
            assert "error" not in result, (name, result["error"])
            lost = set(WORD.findall(json.dumps(schema))) - set(WORD.findall(result["prompt"]))
            assert not lost, (name, result["prompt"])
            assert len(result["prompt"]) < len(plain["prompt"]) + 100_000, name
            listed_by_baton = ["You have these tools" in it["prompt"] for it in (plain, result)]
            assert (result["format"], listed_by_baton[1]) == (plain["format"], listed_by_baton[0])


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda template: template.name)
def test_a_tool_that_is_shown_in_full_keeps_its_bytes(template, tmp_path):
    inputs = {"messages": user("Go"), "add_generation_prompt": False}
    described = shape(zz_port=TEXT | {"description": "zz_where"})
    with Reader(tmp_path, template.source) as reader:
        compared = 0
        for schema in (described, SCHEMAS["pydantic"], ZOD):
            tools = [function("it", schema)]
            wanted = jinja2_render(template.source, inputs | {"tools": tools, "bos_token": ""})
            words = WORD.findall(json.dumps(schema))
            if wanted.outcome != "rendered" or not all(word in wanted.text for word in words):
                continue
            found = list(WORD.finditer(wanted.text))
            listing = wanted.text[found[0].start() : found[-1].end()]
            assert listing in reader.prompt(user("Go"), tools=tools, **INPUTS)
            compared += 1
    assert compared >= LEAST_COMPARED.get(template.format, 0)


def mess(rng, depth):
    """Keywords with values of any kind."""
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([None, True, False, 0, 1.5, "", "#", "string", "null", [], {}, ["a"]])
    if rng.random() < 0.2:
        return [mess(rng, depth - 1) for _ in range(rng.randrange(3))]
    keys = "type properties required items enum const anyOf oneOf allOf $defs description default"
    keys += " nullable additionalProperties prefixItems not $ref a"
    made = {key: mess(rng, depth - 1) for key in rng.sample(keys.split(), rng.randrange(5))}
    return made | rng.choice([{}, {}, {"$ref": "#/properties/zz_first"}, {"type": "object"}])


WALKERS = [t for t in TEMPLATES + GO if re.search("[pP]roperties", t.source)]


@pytest.mark.parametrize("template", WALKERS, ids=lambda template: template.name)
def test_no_schema_makes_a_template_fail(template, tmp_path):
    rng = random.Random(template.name)
    with Reader(tmp_path, template.source) as reader:
        for _ in range(20):
            root = mess(rng, 3)
            listed = {"properties": {"zz_first": mess(rng, 4), "zz_second": mess(rng, 2)}}
            schema = (root if isinstance(root, dict) else {}) | listed
            tools = [function("it", schema), function("other", root)]
            prompt = reader.prompt(user("Go"), tools=tools, **INPUTS)
            assert "zz_first" in prompt and "zz_second" in prompt, schema
            assert "You have these tools" not in prompt, (schema, root)


def test_only_the_parameter_that_is_hidden_gets_a_note(tmp_path):
    schema = shape(port=TEXT | {"description": "Where."}, rig={"$ref": "#/$defs/Rig"})
    schema["$defs"] = {"Rig": {"enum": ["sloop"], "description": "How."}}
    with Reader(tmp_path, GO_LISTING) as reader:
        prompt = reader.prompt(user("Go"), tools=[function("book", schema)])
    note = 'JSON Schema: {"enum": ["sloop"], "type": "string"}'
    assert f"book: Tides.\n- port: Where.\n- rig: How. {note}\n" in prompt


def test_a_definition_that_is_only_named_does_not_multiply_the_prompt(tmp_path):
    name = "x" + "é" * 80
    schema = shape(**{f"p{at}": {"$ref": f"#/$defs/{name}"} for at in range(300)})
    schema["$defs"] = {name: {"type": "t" * 30_000}}
    with Reader(tmp_path, GO_LISTING) as reader:
        prompt = reader.prompt(user("Go"), tools=[function("it", schema)])
    assert len(prompt) < 1_500_000 and f"like {name[:50]}.)" in prompt


def test_the_work_of_typing_tagged_values_counts_against_the_limit(tiny_model, tmp_path):
    schema = shape(**{f"p{at}": TEXT for at in range(600)})
    schema["allOf"] = [{"$ref": "#/$defs/A"}] * 30
    padding = {f"x{at}": 1 for at in range(1000)}
    schema["$defs"] = {"A": {"allOf": [{"$ref": "#/$defs/B"}] * 3}, "B": padding}
    loose = function("it", schema)
    strict = loose | {"function": loose["function"] | {"strict": True}}
    (template := tmp_path / "template.jinja").write_text(OWN["qwen-xml"])
    with Server(tiny_model, "-c", 100_000, "--chat-template-file", template) as server:
        assert server.ask("/fit", messages=user("Go"), tools=[loose], max_tokens=1)["fits"]
        refusal = server.post("/fit", {"messages": user("Go"), "tools": [strict], "max_tokens": 1})
    assert refusal.status == 400 and b"takes too long" in refusal.data


def test_a_tagged_value_is_typed_through_references_and_unions(tmp_path):
    to = {name: {"$ref": f"#/$defs/{name}"} for name in ("Text", "Count", "Pair")}
    schema = shape(
        a=to["Text"],
        b={"anyOf": [to["Count"], {"type": "null"}]},
        c={"allOf": [to["Pair"]]},
        d={"oneOf": [to["Text"], {"type": "null"}]},
    )
    schema["$defs"] = {"Text": TEXT, "Count": {"type": "integer"}, "Pair": shape(x=TEXT)}
    values = {"d": "7", "c": '{"x": "7"}', "b": "7", "a": "7"}
    members = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
    reply = f"</think><tool_call>\n<function=it>\n{members}</function>\n</tool_call>"
    with Reader(tmp_path, OWN["qwen-xml"]) as reader:
        heard = reader.hear(reply, tools=[function("it", schema)])
    assert heard.calls == [("it", {"a": "7", "b": 7, "c": {"x": "7"}, "d": "7"})]
