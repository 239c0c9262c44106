"""Writes image_families.json from transformers in float32. Needs PyTorch and torchvision.

PYTHONPATH=tests/python python tests/golden/make_image_families.py
"""

import tempfile
from pathlib import Path
from unittest import mock

import torch
import transformers
from make_logits import write
from safetensors.numpy import load_file
from transformers.models.gemma4_unified import modeling_gemma4_unified as unified

from support.models import family_models, tiny_models, vision_models
from support.models import image_families as families

STEPS = 3
TOP = 5


def saved_shapes(name, folder):
    """As in the published checkpoints: Qwen's experts have a row for each input, and Gemma 3's
    tower lies one level deeper."""
    folder.mkdir()
    tiny_models.write_json(folder / "config.json", families.config_of(name))
    config = transformers.AutoConfig.from_pretrained(folder)
    getattr(transformers, config.architectures[0])(config).save_pretrained(folder)
    shapes = {key: array.shape for key, array in load_file(folder / "model.safetensors").items()}
    if name == "gemma3":
        shapes = {key.replace("_tower.", "_tower.vision_model."): n for key, n in shapes.items()}
    text = config.text_config
    for key in [key for key in shapes if "experts." in key and name.startswith("qwen3")]:
        sizes = text.hidden_size, text.moe_intermediate_size
        shapes[key] = (shapes[key][0], *((sizes[0], 2 * sizes[1]) if "up" in key else sizes[::-1]))
    return family_models.fold_shapes(shapes)


def open_processor(folder, name):
    family = families.family_of(name)
    roles = ["image_token", "boi_token", "eoi_token"]
    tokens = dict(zip(roles, families.MARKS[family], strict=False))
    if family == "gemma4":
        tokens |= dict.fromkeys(["audio_token", "boa_token", "eoa_token"], "<|audio|>")
    words = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        extra_special_tokens=tokens,
        pad_token=tiny_models.CONTROL[0],
    )
    parts = {"tokenizer": words, "chat_template": families.template_of(name)}
    if family == "qwen3_vl":
        images = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
        videos = transformers.Qwen3VLVideoProcessor()
        return transformers.Qwen3VLProcessor(images, video_processor=videos, **parts)
    if family == "gemma3":
        images = transformers.Gemma3ImageProcessorPil.from_pretrained(folder)
        rows = families.RECIPES[name]["mm_tokens_per_image"]
        return transformers.Gemma3Processor(images, image_seq_length=rows, **parts)
    stem = "Gemma4Unified" if "unified" in name else "Gemma4"
    kinds = [f"{stem}ImageProcessorPil", f"{stem}ImageProcessor"]
    images = next(getattr(transformers, kind) for kind in kinds if hasattr(transformers, kind))
    return getattr(transformers, f"{stem}Processor")(
        feature_extractor=getattr(transformers, f"{stem}AudioFeatureExtractor")(),
        image_processor=images.from_pretrained(folder),
        video_processor=getattr(transformers, f"{stem}VideoProcessor")(),
        **parts,
    )


@torch.no_grad()
def answer(model, processor, sizes):
    content = [*({"type": "image"} for _ in sizes), {"type": "text", "text": "What is this?"}]
    messages = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    images = [vision_models.picture(*size) for size in sizes]
    inputs = processor(text=text, images=[images], return_tensors="pt")
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    rows = torch.cat(model.generate(**inputs, max_new_tokens=STEPS, **options).logits).double()
    best = rows.log_softmax(-1).topk(TOP).values
    return {"prompt_tokens": inputs["input_ids"].shape[1], "top": best.numpy().round(4).tolist()}


def record(scratch, name):
    shapes = saved_shapes(name, scratch / f"saved-{name}")
    folder = families.write_folder(scratch / name, name, shapes)
    model, loading = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(loading.values()), loading
    processor = open_processor(folder, name)
    # The unified model has two sets of masks. Those for a static cache join an image's rows only in
    # sliding layers, as the other Gemma 4s and llama.cpp do; its forward's own do so in all.
    masks = unified.create_masks_for_vision_model
    with mock.patch.object(unified, "create_masks_for_generate", masks):
        answers = [answer(model, processor, sizes) for sizes in families.QUESTIONS]
    return {"shapes": shapes, "answers": answers}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write(families.RECORD.name, {n: record(Path(temporary), n) for n in families.RECIPES})
