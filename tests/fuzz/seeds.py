"""Writes what the fuzz targets start from, out of the tests' own models and cases:

    seeds.py FOLDER

FOLDER/NAME/ gets a target's seeds and FOLDER/NAME.dict its dictionary. The models that the targets
load lie beside them. Each target's source says what its inputs are.
"""

import ast
import base64
import json
import random
import re
import shutil
import struct
import sys
import tempfile
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

import gguf
import numpy as np
import tokenizers
from chat.test_template_files import READABLE, UNREADABLE
from hub.test_modelfile import TEXT as MODELFILE
from PIL import Image
from text.test_grammar import random_regex
from text.test_grammar_lark import EXAMPLES, random_grammar

from support.chat import go_templates, replying
from support.models import (
    adapters,
    converter,
    family_models,
    hybrid_models,
    image_families,
    image_files,
    low_bit_models,
    quantised_models,
    tiny_encoders,
    tiny_models,
    vision_models,
)
from support.speech import recordings, tiny_whispers, transcripts
from support.text import (
    constraining,
    encoder_tokenizers,
    jinja_chats,
    jinja_random,
    random_schemas,
    tokenizing,
)

ROOT = Path(__file__).resolve().parents[2]
TESTS = ROOT / "tests" / "python"

# ---- Cases that the tests spell out ----


def literals(*names):
    """The outermost constants in these test files, in order."""

    def walk(node):
        try:
            yield ast.literal_eval(node)
        except (ValueError, TypeError):
            for child in ast.iter_child_nodes(node):
                yield from walk(child)

    for name in names:
        yield from walk(ast.parse((TESTS / name).read_text("utf-8")))


def within(values, kind):
    """The outermost values of this type."""
    for value in values:
        if isinstance(value, kind):
            yield value
        elif isinstance(value, list | tuple | dict):
            yield from within(value.values() if isinstance(value, dict) else value, kind)


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


# ---- Templates and grammars ----


def jinja():
    cases = (TESTS / "text/jinja_cases.txt").read_text("utf-8").split("\n")
    yield from (case.replace("¶", "\n") for case in cases if not case.startswith("# "))
    yield from replying.OWN.values()
    yield from go_templates.TEMPLATES.values()
    yield from [*READABLE.values(), *UNREADABLE, MODELFILE]
    for pattern in (each for kind in "snblax" for each in jinja_random.CHOICES[kind]):
        yield jinja_random.Generator(0).expand("{{ " + pattern + " }}", 0)
    for seed in range(60):
        yield jinja_random.Generator(seed).template()
        yield jinja_random.Generator(seed).expression()


def grammar_texts():
    return within(literals("text/test_grammar.py", "text/test_grammar_schema.py"), str)


def regex():
    yield from (text for text in grammar_texts() if re.search(r"[\\*+?]", text))
    yield from (random_regex(random.Random(seed), 2) for seed in range(60))


def gbnf():
    yield from (text.replace("%d", "3") for text in grammar_texts() if "::=" in text)
    tags = {"before_key": "<p=", "after_key": ">\n", "after_value": "\n</p>\n", "python": True}
    notations = [
        {"tags": tags | {"between": "\n", "after_string_key": "!"}, "object": True},
        {"quote": "<|im_start|>", "bare_keys": True, "sort_keys": True},
        {"comma": ", ", "colon": ": ", "lenient": True, "name": "tools"},
    ]
    for seed in range(24):
        shape = random_schemas.random_schema(seed)[0]
        yield f"root ::= @json({compact(shape)}, {compact(notations[seed % 3])})"
    larks = [
        *within(literals("text/test_grammar_lark.py"), str),
        *(e[0] for e in EXAMPLES.values()),
    ]
    yield from (text for text in larks if "start" in text)
    for seed, (text, _, _) in enumerate(EXAMPLES.values()):
        yield random_grammar(random.Random(seed), seed % 2)
        yield f'root ::= @unless("a", @lark({compact(text)}, {{"escaped": true}}))'
        yield f'root ::= @lark({compact(text)}, {{"closer": "</b>", "lenient": true}})'


def schema():
    yield from map(compact, within(literals("text/test_grammar_schema.py"), dict))
    yield from (compact(random_schemas.random_schema(seed)[0]) for seed in range(80))


# ---- Models' files, as support/model_files.h spells them ----


def bundle(files):
    def data(body):
        return body if isinstance(body, bytes) else compact(body).encode()

    return b"".join(f"\n==> {name}\n".encode() + data(body) for name, body in files.items())


def describe_gguf(path):
    """Most of a byte alphabet is left out, so that mutations fall elsewhere."""
    reader = gguf.GGUFReader(path)
    keys = {key: field.contents() for key, field in reader.fields.items() if key[:5] != "GGUF."}
    if keys.get("tokenizer.ggml.model") == "gpt2":
        for key in ["tokenizer.ggml.tokens", "tokenizer.ggml.token_type"]:
            keys[key] = keys[key][97:101] + keys[key][tiny_models.END_OF_TEXT :][:12]
        keys["tokenizer.ggml.tokens"][2] = "ab"
        keys |= {"tokenizer.ggml.merges": ["a b"], "tokenizer.ggml.bos_token_id": 4}
        keys |= {"tokenizer.ggml.eos_token_id": 6}
    shapes = {item.name: [int(item.tensor_type), *item.shape.tolist()] for item in reader.tensors}
    return keys | {"tensors": shapes}


def describe_file(path):
    data = path.read_bytes()
    if path.suffix == ".safetensors":
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        return {
            name: {k: v for k, v in item.items() if k != "data_offsets"}
            for name, item in header.items()
        }
    value = json.loads(data) if path.suffix == ".json" else data
    if path.name == "tokenizer.json" and value["model"]["type"] == "BPE":
        value["model"] |= {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
        value["added_tokens"] = [
            {key: token[key] for key in ["id", "content", "special"]}
            for token in value["added_tokens"]
        ]
    return value


def describe_folder(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return bundle({path.relative_to(folder): describe_file(path) for path in paths})


ENCODERS = [*tiny_encoders.EMBEDDERS, *tiny_encoders.RERANKERS, *tiny_encoders.T5S]


def gguf_models(work):
    path = work / "model.gguf"
    for variant in tiny_models.VARIANTS:
        yield tiny_models.write_gguf(path, variant, num_hidden_layers=1)
    yield tiny_models.write_gguf(path, dtype="Q4_0", num_hidden_layers=1)
    for name in family_models.RECIPES:
        if converter.is_present() and family_models.has_gguf(name):
            yield family_models.write_gguf(path, name)
    for variant in hybrid_models.VARIANTS:
        yield hybrid_models.write_gguf(path, variant)
    if converter.is_present():
        yield converter.convert_tiny(low_bit_models.write_rotated(work / "rotated"), {})
        yield low_bit_models.write_pair(work, "NVFP4", "mixtral")[0]
    for variant in ["bert", "xlm-roberta", "bert-rank", "xlm-roberta-rank", "flan-t5"]:
        yield tiny_encoders.write_gguf(tiny_encoders.write_folder(work / variant, variant), variant)


def low_bit_seeds(work):
    """The gguf package cannot read all these types. The layout of type 42 shows only in a real
    header's offsets."""
    plain = describe_gguf(low_bit_models.write_pair(work, "Q1_0")[1])
    for kind, (number, values) in low_bit_models.KINDS.items():
        tensors = {
            name: [number if "ffn" in name and shape[1:] and shape[0] % values == 0 else 0, *shape]
            for name, (_, *shape) in plain["tensors"].items()
        }
        yield bundle({"model.gguf": plain | {"tensors": tensors | {"output.scale": [0, 1]}}})
        if number == 42:
            start = low_bit_models.write_pair(work, kind)[0].read_bytes()[: 8 * 1024 + 1]
            yield bundle({"model.gguf": start})


def gguf_seeds():
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for number, path in enumerate(gguf_models(work)):
            yield bundle({"model.gguf": describe_gguf(path)})
            if number % 8 == 0:
                header = path.read_bytes()[: gguf.GGUFReader(path).data_offset]
                yield bundle({"model.gguf": header + b"\0"})
        yield from low_bit_seeds(work)
        for kind in vision_models.KINDS:
            model = vision_models.write_gguf(work / "model.gguf", kind)
            projector = vision_models.write_projector(work / "mmproj.gguf", kind)
            yield bundle({path.name: describe_gguf(path) for path in [model, projector]})
        tiny_models.write_gguf(work / "split" / "model.gguf", split=True, num_hidden_layers=1)
        yield bundle({path.name: describe_gguf(path) for path in sorted(work.glob("split/*"))})


def adapter():
    """Bytes 0, 1 and 2 pick the models."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        llama = adapters.shapes_of(tiny_models.write_folder(work / "llama", num_hidden_layers=1))
        hybrid = adapters.shapes_of(hybrid_models.write_folder(work / "hybrid", "qwen35-odd"))
        hybrid = {module: shape for module, shape in hybrid.items() if ".layers.0." in module}
        saved = {f"{adapters.PREFIX}lm_head.base_layer.weight": np.ones(llama["lm_head"])}
        folders = [
            adapters.Adapter(llama).write_folder(work / "plain"),
            adapters.Adapter(llama, **adapters.PATTERNS).write_folder(work / "patterns", "BF16"),
            adapters.Adapter(llama).write_folder(work / "saved", tensors=saved),
        ]
        for model in (b"\0", b"\1"):
            yield from (model + describe_folder(folder) for folder in folders)
            for dtype in ("F16", "Q8_0"):
                path = adapters.Adapter(llama, r=32).write_gguf(work / "a.gguf", dtype=dtype)
                yield model + bundle({"adapter.gguf": describe_gguf(path)})
        yield b"\2" + describe_folder(adapters.Adapter(hybrid).write_folder(work / "delta"))


def folder_models(work):
    for number, variant in enumerate(tiny_models.VARIANTS):
        layout = {"version": 4 + number % 2, "shards": 1 + (number % 5 == 0), "dtype": "BF16"}
        yield tiny_models.write_folder(work / variant, variant, num_hidden_layers=1, **layout)
    folder = tiny_models.write_folder(work / "sampling", num_hidden_layers=1)
    defaults = {"temperature": 0.5, "top_k": 3, "eos_token_id": [1], "suppress_tokens": [2]}
    defaults |= {"bad_words_ids": [[3], [4, 5]], "begin_suppress_tokens": [6], "min_length": 9}
    defaults |= {"no_repeat_ngram_size": 2, "forced_bos_token_id": 7, "stop_strings": ["<think>"]}
    tiny_models.write_json(folder / "generation_config.json", defaults)
    yield folder
    yield from (family_models.write_folder(work / name, name) for name in family_models.RECIPES)
    yield from (hybrid_models.write_folder(work / name, name) for name in hybrid_models.VARIANTS)
    for kind in quantised_models.FORMATS:
        yield quantised_models.write_pair(work / kind, kind)[0]
    for name in ["gpt-oss", "gemma4-experts", "qwen35moe"]:
        config, weights = quantised_models.plain_model(name)
        weights = quantised_models.as_mlx(config, weights)
        yield quantised_models.write_pair(work / "mlx" / name, "mlx-4-32", config, weights)[0]
    yield low_bit_models.write_rotated(work / "rotated")
    yield from (tiny_encoders.write_folder(work / "encoders" / name, name) for name in ENCODERS)
    yield tiny_whispers.write_folder(work / "whisper")
    for kind in vision_models.KINDS:
        yield vision_models.write_folder(work / "vision" / kind, kind)
    for name in image_families.RECIPES:
        yield image_families.write_folder(work / "vision" / f"family-{name}", name)


def safetensors():
    with tempfile.TemporaryDirectory() as name:
        yield from map(describe_folder, folder_models(Path(name)))
    header = compact({"a": {"dtype": "F16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    whole = len(header).to_bytes(8, "little") + header + bytes(4)
    yield bundle({"config.json": tiny_models.make_config("llama"), "model.safetensors": whole})


def small_tokenizers():
    """In the styles that the tests train. Training would differ from run to run."""
    for normalizer, splitter, options, _ in tokenizing.styles().values():
        space = "▁" if "unk_token" in options else "Ġ"
        merges = [(space, "t"), ("h", "e"), (space + "t", "he"), ("a", "a"), ("aa", "aa")]
        words = [*tokenizing.CONTROL, space, *"theaÃ©1", "<0xC3>", *map("".join, merges)]
        ids = {word: number for number, word in enumerate(words)}
        result = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, **options))
        result.normalizer, result.pre_tokenizer = normalizer, splitter
        result.add_special_tokens(tokenizing.CONTROL[:3])
        result.add_tokens([tokenizers.AddedToken("<think>", lstrip=True), "\t\t"])
        yield result
    for kind, normalizer, splitter, framer in encoder_tokenizers.styles().values():
        result = tiny_encoders.make_tokenizer("bert" if kind == "WordPiece" else "t5")
        result.normalizer, result.pre_tokenizer = normalizer, splitter
        result.post_processor = framer
        yield result


def tokenizer():
    # A trie in which "a" becomes "é".
    units = [0] * 128
    units[0x61], units[0x60] = 1 << 10 | 1 << 8 | 0x61, 1 << 31
    character_map = struct.pack("<129I", 512, *units) + "é\0".encode()
    precompiled = {"type": "Precompiled"}
    precompiled["precompiled_charsmap"] = base64.b64encode(character_map).decode()
    roles = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "add_bos_token": True}
    roles |= {"tokenizer_class": "T5Tokenizer", "added_tokens_decoder": {}}
    roles["added_tokens_decoder"]["2000"] = {"content": "AAÉ", "normalized": True}
    text = " the aaaa's <s>É\u0301 潮\t\t <think>123\r\n.".encode()
    lines = "\ufeff[PAD]\r\n[UNK]\n[CLS]\n[SEP]\n\nthe\na\n##a\nthe".encode()
    beside = {"added_tokens.json": {"<think>": 9}, "config.json": {"model_type": "bert"}}
    beside["tokenizer_config.json"] = {"do_lower_case": False, "unk_token": {"content": "[PAD]"}}
    yield text + bundle({"vocab.txt": lines} | beside)
    for number, small in enumerate(small_tokenizers()):
        description = json.loads(small.to_str())
        yield text + bundle({"tokenizer.json": description, "tokenizer_config.json": roles})
        if description["model"]["type"] == "BPE":
            name = [None, "llama-bpe", "qwen2", "tekken", "smollm"][number % 5]
            keys = tokenizing.gguf_keys(small, name)
        else:
            yield text + bundle({"tokenizer.json": description | {"normalizer": precompiled}})
            keys = {"tokens": ["<s>", "</s>", "<unk>", "▁", "▁the", "a"], "scores": [-1.0] * 6}
            keys |= {
                "token_type": [3, 3, 2, 1, 1, 1],
                "unknown_token_id": 2,
                "bos_token_id": 0,
                "seperator_token_id": 1,
                "eos_token_id": 1,
            }
            keys |= {"model": ["bert", "t5"][number % 2], "remove_extra_whitespaces": True}
        yield text + bundle({"model.gguf": {f"tokenizer.ggml.{k}": v for k, v in keys.items()}})


def image():
    picture = vision_models.picture(13, 9)
    turned = Image.Exif()
    turned[0x0112] = 6
    for mode in ["RGB", "RGBA", "L", "LA", "P", "1", "I;16"]:
        source = picture.convert("L") if mode == "I;16" else picture
        yield vision_models.file_of(source.convert(mode), compress_level=0, exif=turned)
    yield vision_models.file_of(picture.convert("P"), transparency=0)
    for mode in ["RGB", "L", "CMYK"]:
        yield vision_models.file_of(picture.convert(mode), "JPEG", exif=turned)
        yield vision_models.file_of(picture.convert(mode), "JPEG", progressive=True)
    yield from image_files.FILES.values()


def audio():
    samples = tiny_whispers.samples_of(0.25) / 32768
    pairs = samples.reshape(-1, 2)[:300]
    for coding in ["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW", "IMA_ADPCM", "MS_ADPCM"]:
        yield recordings.file_of(pairs, 4000, "WAV", coding)
    yield from (recordings.file_of(pairs, 16000, name) for name in ["WAVEX", "RF64", "FLAC"])
    yield recordings.file_of(samples[:2400], 8000, "WAV", "GSM610")
    yield b"ID3\4\0\0\0\0\0\2ab" + recordings.file_of(samples, 16000, "MP3")
    yield from (recordings.file_of(samples, 8000, "OGG", coding) for coding in ["VORBIS", "OPUS"])


# ---- Replies and requests ----

PARAMETERS = {
    "type": "object",
    "properties": {"a": {"type": "string"}, "b": {"type": "integer"}, "c": {}},
    "additionalProperties": True,
}
FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def reply():
    """In the order of the markers in reply.c."""
    trigger, head, trigger2, head2, tail, next_, close, quote = map(chr, range(14, 22))
    key, value, string, after, think, thought, resume, answer, remark, end = map(chr, range(22, 32))
    spellings = [
        '{"a": "é\\"}", "b": 1, "c": [{"d": null}]}',
        f"{{a:{quote}é}}{quote},b:1,c:[{{d:None}},true]}}",
        f'{key}a{string}{value}é<{after}{key}b{value}1{after}{key}c{value}["x", True]{after}',
    ]
    for number in range(20 * len(spellings)):
        arguments = spellings[number % len(spellings)]
        calls = f"{trigger}{head}{arguments}{tail}{next_}{arguments}{tail}{close}"
        yield f"{chr(number % 20)}\7{chr(number % 2 * 24)}{calls}"
        text = f"{think}\nHm.\n{thought}{resume}{remark}So. {end}{resume}{answer}\n"
        last = f'\3{trigger2}{head2}{{"input": "x"}}{tail}\2{trigger}{head}\bStop!?'
        yield f"{chr(number % 20)}{chr(number % 8)}{chr(number % 32)}{text}{calls}{last}"


def client_tools():
    search = {"type": "tool_search", "execution": "client"}
    shape = {"type": "grammar", "syntax": "lark", "definition": 'start: "a"'}
    late = {"type": "custom", "name": "c", "format": shape, "defer_loading": True}
    ran = [{"stdout": "a", "stderr": "b", "outcome": {"type": "exit", "exit_code": 1}}]
    for tool, call, output in [
        ({"type": "apply_patch"}, {"operation": {"type": "delete_file"}}, {"status": "failed"}),
        ({"type": "shell"}, {"action": {"commands": ["a"]}}, {"output": ran}),
        ({"type": "local_shell"}, {"action": {"command": ["a"], "env": {}}}, {"output": "a"}),
        (search, {"arguments": {"query": "a"}}, {"type": "tool_search_output", "tools": [late]}),
    ]:
        kind = f"{tool['type']}_call"
        items = [{"type": kind, "call_id": "a"} | call, {"type": f"{kind}_output"} | output]
        items.append({"type": "web_search_call", "id": "b", "action": {}, "results": []})
        yield {"input": items, "tools": [tool, late], "tool_choice": {"type": tool["type"]}}


def request_bodies():
    """For each route: its test files, and bodies that show the shapes which it reads."""
    png = vision_models.file_of(vision_models.picture(9, 7))
    url, data = vision_models.data_url(png), vision_models.encoded(png)
    said = [{"role": "user", "content": "Hi"}]
    shape = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    tool = {"name": "f", "description": "x", "parameters": shape}
    tools = [{"type": "function", "function": tool}]
    seeing = {"model": "vision-model"}
    sampling = {"temperature": 1, "top_k": 3, "top_p": 0.5, "seed": 1, "stop": ["x"]}

    def user(*parts):
        return [{"role": "user", "content": list(parts)}]

    def history(arguments):
        call = replying.call("f", arguments)
        return [
            {"role": "system", "content": "Be brief."},
            *said,
            {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "1"},
        ]

    chat = [
        {"messages": said, "max_tokens": 3},
        sampling | {"n": 2, "logprobs": True, "top_logprobs": 2, "logit_bias": {"97": 1}},
        {"messages": history('{"a": 1}'), "tools": tools, "tool_choice": "required"},
        {"messages": history("{}"), "tools": tools, "model": "marker-model"},
        {"tools": tools, "tool_choice": tools[0], "max_tokens": 90, "reasoning_effort": "none"},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": shape}}},
        {"prediction": {"type": "content", "content": "a"}, "chat_template_kwargs": {"a": 1}},
        {"messages": [*said, {"role": "assistant", "content": "A"}], "thinking_budget": 1},
        {"structured_outputs": {"choice": ["a", "b"]}, "stream_options": {"include_usage": True}},
        seeing | {"messages": user({"type": "image_url", "image_url": {"url": url}})},
    ]
    yield "/v1/chat/completions", ["api/test_openai.py", "api/test_bad_requests.py"], chat
    yield "/apply-template", [], chat[:3]
    yield "/fit", [], [*chat[:1], {"messages": None, "prompt": "a"}]
    scored = {"prompt": [[1, 2], [3]], "echo": True, "logprobs": 2}
    filling = {"suffix": "b", "model": "marker-model"}
    yield "/v1/completions", [], [{"prompt": "a", "max_tokens": 3}, sampling, scored]

    use = {"type": "tool_use", "id": "a", "name": "f", "input": {"a": 1}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "1"}]}
    thought = {"type": "thinking", "thinking": "Hm", "signature": ""}
    offered = {"tools": [{"name": "f", "input_schema": shape}], "tool_choice": {"type": "any"}}
    source = {"type": "base64", "media_type": "image/png", "data": data}
    messages = [
        chat[0],
        {"system": [{"type": "text", "text": "a"}], "stop_sequences": ["x"]},
        {"messages": [*said, {"role": "assistant", "content": [thought, use]}, *user(result)]},
        offered | {"max_tokens": 90, "thinking": {"type": "enabled", "budget_tokens": 2}},
        {"output_config": {"format": {"type": "json_schema", "schema": shape}}},
        seeing | {"messages": user({"type": "image", "source": source})},
    ]
    yield "/v1/messages", ["api/test_anthropic.py"], messages
    yield "/v1/messages/count_tokens", [], messages[:3]

    items = [
        *user({"type": "input_text", "text": "Hi"}),
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "1"},
        {"type": "custom_tool_call", "call_id": "b", "name": "g", "input": "x"},
    ]
    flat = [tool | {"type": "function"}, {"type": "custom", "name": "g"}]
    responses = [
        {"input": "Hi", "max_output_tokens": 3},
        {"input": items, "instructions": "a", "reasoning": {"effort": "low"}},
        {"tools": flat, "tool_choice": "required", "max_output_tokens": 90},
        {"tools": [{"type": "namespace", "name": "n", "tools": flat}]},
        {"text": {"format": {"type": "json_schema", "name": "a", "schema": shape}}},
        seeing | {"input": user({"type": "input_image", "image_url": url})},
    ]
    yield "/v1/responses", ["api/test_responses.py"], [*responses, *client_tools()]
    yield "/v1/responses/input_tokens", [], responses[:2]

    options = {"options": sampling | {"num_predict": 3}}
    turns = [{"messages": history({"a": 1}), "tools": tools, "think": True}, {"format": shape}]
    pictured = seeing | {"messages": [said[0] | {"images": [data]}]}
    yield "/api/chat", ["api/test_ollama.py"], [options | {"messages": said}, *turns, pictured]
    generating = [{"system": "a", "context": [1]}, {"raw": True}, filling]
    yield "/api/generate", [], [options | {"prompt": "a"}, *generating]
    native = [{"prompt": ["a", 1], "n_predict": 3}, sampling | {"n_probs": 2}]
    native += [{"grammar": 'root ::= "a"', "logit_bias": [[97, 1], [98, False]]}]
    native += [seeing | {"prompt": {"prompt_string": "a<__media__>", "multimodal_data": [data]}}]
    native += [{"stream": True, "return_progress": True, "timings_per_token": True}]
    yield "/v1/chat/completions/input_tokens", [], [{"messages": said}]
    yield "/completion", ["api/test_llama_server.py"], native
    gap = {"input_prefix": "a", "input_suffix": "b", "n_predict": 3, "model": "marker-model"}
    yield "/infill", [], [gap, {"input_extra": [{"filename": "a", "text": "b"}]}]

    vectors = [{"input": ["kelp", "sea"]}, {"input": [[5, 6]], "encoding_format": "base64"}]
    yield "/v1/embeddings", [], [*vectors, {"dimensions": 4, "truncate_prompt_tokens": 3}]
    yield "/api/embed", [], vectors[:1]
    yield "/api/embeddings", [], [{"prompt": "kelp"}]
    yield "/embedding", [], [{"content": [[5, "a"], {"prompt_string": "b"}], "embd_normalize": 3}]
    yield "/embed", [], [{"inputs": "a", "truncation_direction": "left", "prompt_name": "query"}]
    yield "/v2/embed", [], [{"texts": ["a"], "embedding_types": ["int8", "binary", "base64"]}]
    ranking = {"query": "a", "documents": ["b", {"text": "c"}], "top_n": 1}
    cutting = {"rank_fields": ["text"], "max_tokens_per_doc": 1, "return_documents": True}
    yield "/rerank", [], [ranking, ranking | cutting, {"query": "a", "texts": ["b"]}]
    yield "/tokenize", [], [{"content": "a<|im_end|>", "with_pieces": True}]
    yield "/detokenize", [], [{"tokens": [1, 200]}]
    yield "/slots", [], [{"count": 3}]
    yield "/api/show", [], [{"model": "chat-model"}]
    yield "/api/pull", [], [{"model": "chat-model"}]


def request():
    for path, tests, bodies in request_bodies():
        cases = [case for case in within(literals(*tests), dict) if len(repr(case)) < 300]
        for number, body in enumerate([*bodies, *cases[::3]]):
            for stream in [False, True] if number < len(bodies) else [number % 2 == 0]:
                yield f"POST {path}\n{compact(bodies[0] | body | {'stream': stream})}"
    file = recordings.file_of(tiny_whispers.samples_of(0.02))
    asked = [{"response_format": name} for name in ["text", "srt", "vtt", "verbose_json"]]
    asked += [{"stream": "true", "prompt": "the"}, {"language": "de", "temperature": 1, "seed": 1}]
    asked += [{"temperature_inc": 1, "timestamp_granularities[]": "segment"}]
    for number, fields in enumerate(asked):
        path = [transcripts.TRANSCRIBE, transcripts.TRANSLATE][number % 2]
        yield f"POST {path}\n".encode() + transcripts.form(**fields, file=file)
    for path in "models models/chat-model api/tags api/ps props slots topology health".split():
        yield f"GET /{path} [::1]:80 https://a.example Bearer key\n"
    yield "HEAD /web/main.js localhost http://127.0.0.1:1\n"


# ---- What other processes say, and leave ----


def stage():
    def commands(*rows):
        return b"".join(bytes(row).ljust(8, b"\0") for row in rows)

    span, copy, move, discard, send, damage = range(6)
    decoding = commands(
        *[(span, 0, 33, 1), (span, 0, 1, 2, 2), (send, 1)],
        *[(span, 34, 2, 3, 0, 2, 35), (move, 0, 1, 0), (move, 1, 3, 1), (send,)],
        *[(discard, 0, 3), (copy, 0, 0, 2), (span, 37, 0, 1, 0, 32), (send,)],
    )
    guessing = commands((span, 0, 1, 1), (send,), (span, 2, 0, 65), (send,))
    encoding = commands((span, 0, 3, 1, 0, 0, 0, 2), (send,))
    translating = commands(
        (span, 0, 3, 0, 0, 0, 0, 4), (send,), (span, 4, 1, 2, 0, 0, 0, 4), (send,)
    )
    steps = [(0, decoding), (1, decoding), (1, guessing), (2, encoding), (3, translating)]
    for model, each in steps:
        yield from (bytes([model, choice]) + each for choice in [0, 11, 21, 32, 47])
    for crossing in range(10):
        yield bytes([0, 11]) + commands((damage, crossing, 6 + 4 * crossing, 0, 1)) + guessing


def plugin():
    hello = '{"version":1}\n'
    yield hello + '{"tokens":[@,@,@],"decision":1}\n' * 4
    yield hello + '{"tokens":[@,7],"decision":2,"outcome":"a","elapsed_ms":1.5}\n{}\n' * 4
    yield hello + '{"tokens":[@],"decision":3,"position":4}\n' * 4 + '{"error":"no"}\n'
    yield hello + compact({"tokens": [1] * 64, "decision": 4}) + "\n{}\r{}\n"
    yield '{"error":"no"}\n'


def cache():
    for model in range(3):
        for kind in range(4):
            change = struct.pack("<BBH4s", kind, 1 + kind % 2, 300, b"\x01\x7c\xff\x7f")
            forge = struct.pack("<BB6x", 4, 1 + kind % 2)
            yield from (bytes([model]) + change + end for end in [b"", forge])


# ---- What the targets load ----

NARROW = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
NARROW |= {"num_attention_heads": 1, "num_key_value_heads": 1}


def write_chat_models(folder):
    """A quarter of their tokens end a reply, so that no request runs for long."""
    sources = (ROOT / "src" / "chat" / "formats").glob("*.c")
    markers = sorted({m for path in sources for m in replying.MARKER.findall(path.read_text())})
    markers += ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    with mock.patch.dict(tiny_models.BASE, NARROW):
        replying.write_model(folder / "marker-model", "".join(markers))
        tiny_models.write_folder(folder / "chat-model")
        tiny_models.write_folder(folder / "plain-model", hidden_size=32)
        tiny_models.write_folder(folder / "window-model", "qwen2-window", num_hidden_layers=2)
    (folder / "chat-model" / "chat_template.jinja").write_text(replying.OWN["hermes"])
    vision_models.write_folder(folder / "vision-model", "smolvlm")
    for name in ["chat-model", "marker-model", "vision-model"]:
        ends = {"eos_token_id": [*range(128, 160), *range(200, 224), *range(240, 256)]}
        tiny_models.write_json(folder / name / "generation_config.json", ends)


def write_fixtures(folder):
    write_chat_models(folder)
    tiny_models.write_folder(folder / "adapted-model", num_hidden_layers=1)
    tiny_models.write_gguf(folder / "adapted-model.gguf", num_hidden_layers=1)
    constraining.write_model(folder / "grammar-model")
    hybrid_models.write_folder(folder / "recurrent-model", "qwen35-odd")
    tiny_encoders.write_folder(folder / "embedding-model", "bert")
    tiny_encoders.write_folder(folder / "t5-model", "t5")
    tiny_whispers.write_folder(folder / "speech-model")
    tiny_encoders.write_folder(folder / "rerank-model", "bert-rank")
    (folder / "picture.png").write_bytes(vision_models.file_of(vision_models.picture(9, 7)))
    tiny_models.write_json(folder / "tools.json", {"get": PARAMETERS, "run": FREE_TEXT})
    chats = (chat for chat in jinja_chats.conversations() if chat.get("tools"))
    longest = max(chats, key=lambda chat: len(chat["messages"]))
    tiny_models.write_json(folder / "variables.json", jinja_random.VARIABLES | longest)


# ---- Dictionaries ----

JINJA = "{{ }} {% %} {%- -%} {# #} [:] [::-1] ** // 9223372036854775807 1e308 messages é"
REGEX = r"(?: (?= (?! (?i) (?s) (?P<a> [^ {2} {2,} {0,3} {64} *? \d \W \s \p{L} \x41 \u{e9} \A \z é"
GBNF = r'::= root @json( @regex(" @text(" @without(" @until(" @budget(2, @gbnf(" <think> !< <[97]>'
LARK = "start: %ignore %import common. %json %llguidance -> ~2..3 ~ & [lazy] [suffix= /x /i .2 .."

# For each target: its seeds, the sources whose strings make its dictionary, and more words.
TARGETS = {
    "jinja": (
        jinja,
        ["text/jinja", "chat/gotemplate", "hub/modelfile.c", "hub/modelfile_text.c"],
        f"{JINJA} {' '.join(jinja_random.VARIABLES)}",
    ),
    "regex": (
        regex,
        [
            "text/grammar/term/regex.c",
            "text/grammar/term/regex_set.c",
            "text/grammar/term/charset.c",
        ],
        REGEX,
    ),
    "gbnf": (gbnf, ["text/grammar"], f"{GBNF} {LARK} {REGEX}"),
    "schema": (
        schema,
        ["text/grammar/schema", "text/grammar/schema/formats.c"],
        f"# #/$defs/a {REGEX}",
    ),
    "gguf": (gguf_seeds, ["model", "text/tokenizer/from_gguf.c"], ""),
    "safetensors": (safetensors, ["model", "format/safetensors.c"], ""),
    "adapter": (adapter, ["model/source/adapter.c", "model/source/peft_config.c"], REGEX),
    "tokenizer": (tokenizer, ["text/tokenizer"], f"▁ Ġ ## <0x41> {REGEX}"),
    "image": (
        image,
        ["media"],
        "IHDR PLTE tRNS eXIf gAMA IDAT IEND Exif II* MM VP8X VP8L ALPH",
    ),
    "audio": (audio, ["media/audio"], "data fact LIST ds64 Xing OpusHead OpusTags vorbis"),
    "reply": (
        reply,
        ["chat/formats", "chat/reply/arguments.c"],
        'get get_all "a": "input": Stop !?',
    ),
    "request": (request, ["server", "chat"], "chat-model marker-model vision-model"),
    "stage": (stage, [], "batn"),
    "plugin": (plugin, ["propose/remote.c"], "@"),
    "cache": (cache, [], "batonkv"),
}


def dictionary(sources, more):
    words = set(more.split())
    for source in sources:
        path = ROOT / "src" / source
        for file in [path] if path.is_file() else path.rglob("*.[ch]"):
            code = re.sub(r"#include.*|'\\?.'|(?s:/\*.*?\*/)", "", file.read_text("utf-8"))
            strings = re.findall(r'"((?:[^"\\\n]|\\.)*)"', code)
            words |= {text for text in strings if re.fullmatch(r"[^ %]{2,60}", text)}
    for word in sorted(words):
        data = word.replace("\\n", "\n").replace('\\"', '"').encode()
        spelt = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in data)
        yield f'"{"".join(spelt)}"\n'


def main(folder):
    shutil.rmtree(folder, ignore_errors=True)
    write_fixtures(folder)
    for name, (seeds, sources, more) in TARGETS.items():
        (folder / name).mkdir(parents=True)
        (folder / f"{name}.dict").write_text("".join(dictionary(sources, more)))
        for number, seed in enumerate(dict.fromkeys(seeds())):
            data = seed.encode(errors="surrogatepass") if isinstance(seed, str) else seed
            (folder / name / f"{number:04}").write_bytes(data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
