"""What test_families.py does not reach of Qwen3-Next: its first GGUF files, and its MTP head."""

from support.models import family_models as families
from support.models.dense_logits import TOLERANCE
from support.models.family_logits import error_of
from support.serving import COMPLETE, Server

NAME = "qwen3-next"


def folder_weights():
    return families.make_weights(NAME, families.golden(NAME)["shapes"])


def test_the_first_gguf_files_keep_the_folders_fused_matrix(tmp_path):
    fused = folder_weights()["model.layers.0.linear_attn.in_proj_qkvz.weight"]
    tensors = {"blk.0.ssm_in.weight": fused}
    tensors |= dict.fromkeys(["blk.0.attn_qkv.weight", "blk.0.attn_gate.weight"])
    metadata = {
        "qwen3next.attention.recurrent_layers": None,
        "qwen3next.full_attention_interval": 2,
    }
    model = families.write_gguf(tmp_path / "m.gguf", NAME, tensors=tensors, metadata=metadata)
    assert error_of(model, NAME) < TOLERANCE


def test_the_mtp_head_guesses_and_changes_no_token(tmp_path):
    weights = folder_weights()
    for name in [name for name in weights if name.startswith("model.layers.1.")]:
        weights[name.replace("model.layers.1", "mtp.layers.0")] = weights[name]
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        weights[f"mtp.{norm}.weight"] = weights["model.norm.weight"]
    weights["mtp.fc.weight"] = families.make_tensor("qwen3_next", "fc", (64, 128), 0)
    model = families.write_files(tmp_path, families.config_of(NAME), weights)
    replies = []
    for flags in (["off"], ["mtp", "--spec-fixed"]):
        with Server(model, "--spec", *flags) as server:
            replies.append(server.ask(COMPLETE, prompt="abc", max_tokens=20, seed=1))
    assert replies[1]["timings"]["draft_n"] > 0
    assert replies[0]["choices"] == replies[1]["choices"]
