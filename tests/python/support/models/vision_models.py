"""Writes tiny seeded models that read images, as folders and as GGUF with an mmproj file.

tests/golden/make_vision.py checks them against transformers and llama.cpp's converter.
"""

import base64
import io
import json
import math
from unittest import mock

import gguf
import numpy as np
from PIL import Image

from support.models import hybrid_models
from support.models import tiny_models as tiny
from support.paths import GOLDEN_FOLDER

GOLDEN = GOLDEN_FOLDER / "vision.json"
KINDS = ["smolvlm", "qwen35"]
WIDTH, HIDDEN, LAYERS, HEADS, PATCH, MERGE, TEXT_WIDTH = 48, 80, 2, 2, 4, 2, 64
SIDE = 6  # Of the table of positions.
MEANS, DEVIATIONS = [0.5, 0.25, 0.75], [0.5, 0.25, 0.375]
MARKS = {
    "smolvlm": ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    + [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)],
    "qwen35": ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"],
}
FIRST_MARK = len(tiny.PLAIN + tiny.CONTROL + tiny.ADDED)
PARTS = (
    "{% for part in message.content %}"
    "{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}{% endfor %}"
)
FRAME = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\nCONTENT<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
EITHER = "{% if message.content is string %}{{ message.content }}{% else %}" + PARTS + "{% endif %}"
# The first takes content only as parts, as some of SmolVLM's do.
TEMPLATES = {
    "smolvlm": FRAME.replace("CONTENT", PARTS.replace("IMAGE", "<image>")),
    "qwen35": FRAME.replace(
        "CONTENT", EITHER.replace("IMAGE", "<|vision_start|><|image_pad|><|vision_end|>")
    ),
}
# The sizes of each question's images: shrunk, grown, tall, thin, and several.
QUESTIONS = [[(150, 90)], [(9, 7)], [(61, 200)], [(300, 11)], [(64, 64), (100, 37)]]


def picture(width, height, seed=0):
    """Slopes, which a wrong place changes, under noise, which a wrong filter changes."""
    noise = tiny.hashed("picture", seed, height * width * 3) % np.uint64(96)
    down, across = np.mgrid[:height, :width]
    slopes = np.stack([across / width, down / height, (across // 7 + down // 5 + seed) % 2], -1)
    return Image.fromarray((slopes * 159 + noise.reshape(height, width, 3)).astype(np.uint8))


def file_of(image, kind="PNG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def encoded(file):
    return base64.b64encode(file).decode()


def data_url(file):
    return f"data:image/png;base64,{encoded(file)}"


def vocabulary(kind):
    """A context in which the tiny tokenizer has the kind's tokens in place of spare ids."""
    marks = MARKS[kind]
    tokens = tiny.TOKENS[:FIRST_MARK] + marks + tiny.TOKENS[FIRST_MARK + len(marks) :]
    return mock.patch.multiple(tiny, TOKENS=tokens, CONTROL=tiny.CONTROL + marks)


def vision_weights(kind, seed=0):
    """Each tensor's name in a checkpoint, its name in an mmproj file, and its values."""
    qwen = kind == "qwen35"
    prefix = "model.visual." if qwen else "model.vision_model."
    cell, rows = WIDTH * MERGE**2, []

    def add(name, short, *shape, bias=True, gain=1):
        name = name if name.startswith("model.") else prefix + name
        values = tiny.random_tensor(name, seed, shape, gain / math.sqrt(math.prod(shape[1:])))
        values = values / 4 + 1 if len(shape) == 1 else values
        rows.append((f"{name}.weight", f"{short}.weight", values))
        if bias:
            biases = tiny.random_tensor(name, seed + 1, shape[:1], 0.25)
            rows.append((f"{name}.bias", f"{short}.bias", biases))

    positions = "pos_embed" if qwen else "embeddings.position_embedding"
    add(positions, "v.position_embd", SIDE**2, WIDTH, bias=False, gain=8)
    for index in range(LAYERS):
        name, short = f"{'blocks' if qwen else 'encoder.layers'}.{index}.", f"v.blk.{index}."
        for number, dense, shape in [(1, "up", (HIDDEN, WIDTH)), (2, "down", (WIDTH, HIDDEN))]:
            add(f"{name}{'' if qwen else 'layer_'}norm{number}", f"{short}ln{number}", WIDTH)
            add(f"{name}mlp.{'linear_' if qwen else ''}fc{number}", f"{short}ffn_{dense}", *shape)
        if qwen:
            add(f"{name}attn.qkv", f"{short}attn_qkv", 3 * WIDTH, WIDTH, gain=2)
            add(f"{name}attn.proj", f"{short}attn_out", WIDTH, WIDTH)
        for part in [] if qwen else ["q", "k", "v", "out"]:
            add(f"{name}self_attn.{part}_proj", f"{short}attn_{part}", WIDTH, WIDTH)
    add("merger.norm" if qwen else "post_layernorm", "v.post_ln", WIDTH)
    if qwen:
        add("patch_embed.proj", "v.patch_embd", WIDTH, 3, 2, PATCH, PATCH)
        add("merger.linear_fc1", "mm.0", cell, cell)
        add("merger.linear_fc2", "mm.2", TEXT_WIDTH, cell)
    else:
        add("embeddings.patch_embedding", "v.patch_embd", WIDTH, 3, PATCH, PATCH)
        add("model.connector.modality_projection.proj", "mm.model.fc", TEXT_WIDTH, cell, bias=False)
    return rows


def smolvlm_parts(folder):
    tiny.write_folder(folder, "llama")
    text = json.loads((folder / "config.json").read_text())
    weights = {
        name.replace("model.", "model.text_model.", 1): values
        for name, values in tiny.make_weights(tiny.make_config("llama"), 0).items()
    }
    tower = {"num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "image_size": SIDE * PATCH}
    config = {
        "architectures": ["Idefics3ForConditionalGeneration"],
        "model_type": "idefics3",
        "image_token_id": FIRST_MARK,
        "pad_token_id": 0,
        "scale_factor": MERGE,
        "tie_word_embeddings": False,
        "text_config": text | {"pad_token_id": 0},
        "vision_config": tower | {"model_type": "idefics3"},
    }
    processor = {
        "size": {"longest_edge": 3 * SIDE * PATCH},
        "max_image_size": {"longest_edge": SIDE * PATCH},
    }
    return config, weights, processor


def qwen35_parts(folder):
    hybrid_models.write_folder(folder, "qwen35")
    config = json.loads((folder / "config.json").read_text())
    weights = {
        name.replace("model.", "model.language_model.", 1): values
        for name, values in hybrid_models.make_weights(config["text_config"]).items()
    }
    merging = {"patch_size": PATCH, "temporal_patch_size": 2}
    tower = {"depth": LAYERS, "num_heads": HEADS, "num_position_embeddings": SIDE**2}
    config |= {
        "image_token_id": FIRST_MARK,
        "vision_start_token_id": FIRST_MARK + 1,
        "vision_end_token_id": FIRST_MARK + 2,
        "vision_config": tower | merging | {"out_hidden_size": TEXT_WIDTH},
    }
    config["vision_config"]["spatial_merge_size"] = MERGE
    size = {"shortest_edge": 1024, "longest_edge": 6400}
    return config, weights, merging | {"merge_size": MERGE, "size": size}


def write_folder(folder, kind):
    with vocabulary(kind):
        parts = qwen35_parts(folder) if kind == "qwen35" else smolvlm_parts(folder)
    config, weights, processor = parts
    sizes = {"hidden_size": WIDTH, "intermediate_size": HIDDEN, "patch_size": PATCH}
    config["vision_config"] |= sizes
    weights |= {name: values for name, _, values in vision_weights(kind)}
    words = json.loads((folder / "tokenizer.json").read_text())
    words["added_tokens"].sort(key=lambda token: token["id"])
    processor |= {"image_mean": MEANS, "image_std": DEVIATIONS}
    tiny.write_safetensors(folder / "model.safetensors", weights)
    tiny.write_json(folder / "config.json", config)
    tiny.write_json(folder / "tokenizer.json", words)
    tiny.write_json(folder / "preprocessor_config.json", processor)
    (folder / "chat_template.jinja").write_text(TEMPLATES[kind])
    return folder


def write_gguf(path, kind):
    with vocabulary(kind), mock.patch.object(hybrid_models, "TEMPLATE", TEMPLATES[kind]):
        if kind == "qwen35":
            return hybrid_models.write_gguf(path, kind)
        return tiny.write_gguf(path, metadata={"tokenizer.chat_template": TEMPLATES[kind]})


def write_projector(path, kind, *, seed=0, settings=()):
    """With the settings that the converter was recorded to write."""
    writer = gguf.GGUFWriter(path, "clip")
    recorded = json.loads(GOLDEN.read_text())[kind]["projector"]["settings"]
    adders = {bool: "bool", int: "uint32", float: "float32", str: "string", list: "array"}
    for key, value in (recorded | dict(settings)).items():
        getattr(writer, f"add_{adders[type(value)]}")(key, value)
    for _, name, values in vision_weights(kind, seed):
        frames = [values[:, :, 0], values[:, :, 1]] if values.ndim == 5 else [values]
        for suffix, frame in zip(["", ".1"], frames, strict=False):
            writer.add_tensor(name + suffix, np.ascontiguousarray(frame, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
