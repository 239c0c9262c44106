"""Writes vision.json from transformers in float32 and llama.cpp's converter. Needs PyTorch.

PYTHONPATH=tests/python python tests/golden/make_vision.py LLAMA_CPP_FOLDER
"""

import runpy
import sys
import tempfile
from pathlib import Path

LLAMA_CPP = Path(sys.argv[1])
sys.path[:0] = [str(LLAMA_CPP), str(LLAMA_CPP / "gguf-py")]

import torch  # noqa: E402
import transformers  # noqa: E402
from make_logits import write  # noqa: E402

from support.models import hybrid_models, vision_models  # noqa: E402

STEPS = 4
TOP = 5


def convert(folder):
    file = folder.parent / f"mmproj-{folder.name}.gguf"
    sys.argv = ["convert", str(folder), "--mmproj", "--outtype", "f32", "--outfile", str(file)]
    runpy.run_path(str(LLAMA_CPP / "convert_hf_to_gguf.py"), run_name="__main__")
    return file


def open_processor(folder, kind):
    words = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    template = vision_models.TEMPLATES[kind]
    if kind == "smolvlm":
        images = transformers.Idefics3ImageProcessorPil.from_pretrained(folder)
        rows = (vision_models.SIDE // vision_models.MERGE) ** 2
        return transformers.Idefics3Processor(images, words, rows, template)
    images = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
    videos = transformers.Qwen3VLVideoProcessor()
    return transformers.Qwen3VLProcessor(images, words, videos, template)


@torch.no_grad()
def answer(model, processor, sizes):
    content = [*({"type": "image"} for _ in sizes), {"type": "text", "text": "What is this?"}]
    messages = [{"role": "user", "content": content}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    images = [vision_models.picture(*size) for size in sizes]
    inputs = processor(text=text, images=images, return_tensors="pt")
    out = model.generate(
        **inputs,
        max_new_tokens=STEPS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    words = len(processor.tokenizer)
    rows = torch.cat(out.logits).double()
    assert rows.argmax(-1).max() < words, "it chose a spare id"
    best = rows[:, :words].log_softmax(-1).topk(TOP).values
    return {"prompt_tokens": inputs["input_ids"].shape[1], "top": best.numpy().round(4).tolist()}


def record(scratch, kind):
    folder = vision_models.write_folder(scratch / kind, kind)
    model, loading = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not loading["missing_keys"], loading
    processor = open_processor(folder, kind)
    spare = list(range(len(processor.tokenizer), model.config.text_config.vocab_size))
    model.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(spare), -torch.inf)
    )
    return {
        "answers": [answer(model, processor, sizes) for sizes in vision_models.QUESTIONS],
        "projector": hybrid_models.summary(convert(folder)),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write("vision.json", {kind: record(Path(temporary), kind) for kind in vision_models.KINDS})
