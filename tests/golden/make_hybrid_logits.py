"""Writes hybrid_logits.json from transformers in float32 and llama.cpp's converter. Needs PyTorch.

PYTHONPATH=tests/python python tests/golden/make_hybrid_logits.py LLAMA_CPP_FOLDER [KEEP_FOLDER]
"""

import runpy
import sys
import tempfile
from pathlib import Path

LLAMA_CPP = Path(sys.argv[1])
KEEP = sys.argv[2:]
sys.path[:0] = [str(LLAMA_CPP), str(LLAMA_CPP / "gguf-py")]

import conversion.base  # noqa: E402
import torch  # noqa: E402
from make_logits import IDS, write  # noqa: E402
from transformers import AutoModelForCausalLM  # noqa: E402

from support.models import hybrid_models  # noqa: E402
from support.models.tiny_models import random_tokens  # noqa: E402

# Both sides of the filter's length, of pages and chunks, and of transformers' own chunks of 64.
POSITIONS = [0, 1, 2, 3, 4, 31, 32, 36, 37, 63, 64, 65, 128, 255, 256, 299]
GUESS_AFTER = 70
GUESSES = 3
LEAST_ROUTER_GAP = 4e-3
PLACE = [5, 9, 2]  # A time, a height and a width.


def convert(folder):
    """The converter knows vocabularies by their hashes, so it is told what ours is."""
    conversion.base.TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
    sys.argv = ["convert", str(folder), "--outtype", "f32", "--outfile", f"{folder}.gguf"]
    runpy.run_path(str(LLAMA_CPP / "convert_hf_to_gguf.py"), run_name="__main__")
    return f"{folder}.gguf"


def head_layer(body, weights):
    """transformers has no MTP head, but the head's layer is one of its attention layers."""
    layer = type(body.layers[0])(body.config, body.config.layer_types.index("full_attention"))
    own = {
        name.removeprefix("mtp.layers.0."): values
        for name, values in weights.items()
        if name.startswith("mtp.layers.0.")
    }

    def stack(part):
        experts = range(body.config.num_experts)
        return torch.stack([own.pop(f"mlp.experts.{i}.{part}_proj.weight") for i in experts])

    if "mlp.gate.weight" in own:
        own["mlp.experts.gate_up_proj"] = torch.cat([stack("gate"), stack("up")], dim=1)
        own["mlp.experts.down_proj"] = stack("down")
    layer.load_state_dict(own)
    return layer.eval()


def guess_logits(model, config, tokens):
    """As llama.cpp's graph has it: a row joins its token with the final hidden state before it, and
    each guess after the first has the head's own in its place."""
    body = model.model
    weights = {name: torch.tensor(v) for name, v in hybrid_models.make_weights(config).items()}
    layer = head_layer(body, weights)

    def norm(name, rows):
        scale = torch.rsqrt(rows.pow(2).mean(-1, keepdim=True) + config["rms_norm_eps"])
        return rows * scale * (1 + weights[f"mtp.{name}.weight"])

    hidden = body(torch.tensor([tokens[:GUESS_AFTER]])).last_hidden_state
    hidden = torch.cat([torch.zeros_like(hidden[:, :1]), hidden], dim=1)
    for count in range(GUESS_AFTER + 1, GUESS_AFTER + 1 + GUESSES):
        embedded = body.embed_tokens(torch.tensor([tokens[:count]]))
        parts = [norm("pre_fc_norm_embedding", embedded), norm("pre_fc_norm_hidden", hidden)]
        rows = torch.cat(parts, dim=-1) @ weights["mtp.fc.weight"].T
        turns = body.rotary_emb(rows, torch.arange(count)[None, None])
        mask = torch.full((count, count), -torch.inf).triu(1)[None, None]
        rows = layer(rows, position_embeddings=turns, attention_mask=mask)
        hidden = torch.cat([hidden, norm("norm", rows[:, -1:])], dim=1)
    return model.lm_head(hidden[0, -GUESSES:])


def watch_routers(model):
    """Returns a list that gets each call's least gap between a chosen expert and another."""
    gaps = []

    def note(router, inputs, _):
        scores = (inputs[0] @ router.weight.T).topk(router.top_k + 1).values
        gaps.append(float((scores[..., -2] - scores[..., -1]).min()))

    for name, module in model.named_modules():
        if name.endswith("mlp.gate"):
            module.register_forward_hook(note)
    return gaps


def rounded(rows):
    return rows.double().numpy().round(3).tolist()


@torch.no_grad()
def record(scratch, variant):
    tokens = random_tokens(POSITIONS[-1] + 1)
    folder = hybrid_models.write_folder(scratch / f"{variant}-text", variant, whole=False)
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not loading["missing_keys"], loading
    config = hybrid_models.TEXT | hybrid_models.VARIANTS[variant]
    cosines, _ = model.model.rotary_emb(torch.zeros(1), torch.tensor(PLACE)[:, None, None])
    gaps = watch_routers(model)
    rows = model(torch.tensor([tokens])).logits[0]
    assert min(gaps, default=1) > LEAST_ROUTER_GAP, "choose another seed"
    return {
        "logits": rounded(rows[POSITIONS][:, IDS]),
        "guesses": rounded(guess_logits(model, config, tokens)[:, IDS]),
        "cosines": rounded(cosines[0, 0].chunk(2)[0]),
        "converted": hybrid_models.summary(
            convert(hybrid_models.write_folder(scratch / variant, variant))
        ),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(KEEP[0] if KEEP else temporary)
        variants = {variant: record(scratch, variant) for variant in hybrid_models.VARIANTS}
    plan = {"positions": POSITIONS, "ids": IDS, "guess_after": GUESS_AFTER, "place": PLACE}
    write("hybrid_logits.json", plan | variants)
