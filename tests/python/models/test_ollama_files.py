"""What Ollama's own converter writes gives the logits that transformers does."""

import gguf
import pytest

from support.models import family_logits, hybrid_logits, hybrid_models, ollama_converter
from support.models import family_models as families
from support.models import tiny_models as tiny
from support.models.dense_logits import TOLERANCE

# Ollama's converter has no defaults, and reads the keys of the published configs.
AS_PUBLISHED = {
    "gemma4": {},
    "glm4-moe-lite": {},
    "gpt-oss-mxfp4": {"experts_per_token": 2, "initial_context_length": 64},
    "lfm2": {"layer_types": ["conv", "full_attention", "conv"]},
    "lfm2-moe": {"rope_theta": 1e6},
    "ministral": {},
    "mistral-small": {},
    "nemotron-experts": {},
    "nemotron-latent": {"num_hidden_layers": 3, "hybrid_override_pattern": "M*E"},
}


@pytest.fixture(scope="module")
def convert(tmp_path_factory):
    with ollama_converter.running(tmp_path_factory.mktemp("ollama")) as function:
        yield function


@pytest.mark.parametrize("name", AS_PUBLISHED)
def test_families(convert, tmp_path, name):
    model = convert(families.write_folder(tmp_path, name, dtype="BF16", **AS_PUBLISHED[name]))
    for key, field in gguf.GGUFReader(model, "r+").fields.items():
        if key.endswith("os_token_id"):  # For gpt-oss it writes the published vocabulary's.
            field.parts[-1][0] = tiny.END_OF_TEXT
    assert family_logits.error_of(model, name, "reference") < TOLERANCE


@pytest.mark.parametrize("variant", ["qwen35", "qwen35moe"])
def test_qwen35(convert, tmp_path, variant):
    model = convert(hybrid_models.write_folder(tmp_path, variant, dtype="BF16"))
    assert hybrid_logits.error_of(model, variant) < TOLERANCE


def test_the_first_lfm2_files(tmp_path):
    norm = families.gguf_tensors("lfm2")["token_embd_norm.weight"]
    model = families.write_gguf(
        tmp_path / "m.gguf",
        "lfm2",
        metadata={"lfm2.feed_forward_length": 12288, "tokenizer.ggml.pre": "default"},
        tensors={"token_embd_norm.weight": None, "output_norm.weight": norm},
    )
    assert family_logits.error_of(model, "lfm2") < TOLERANCE
