"""Qwen3.5 gives the logits that transformers does, from each of its forms, and so does its head."""

import subprocess

import gguf
import numpy as np
import pytest

from support.models import logits
from support.models.dense_logits import TOLERANCE
from support.models.hybrid_logits import GOLDEN, TOKENS, error_of
from support.models.hybrid_models import VARIANTS, summary, write_folder, write_gguf
from support.paths import BUILD

FORMS = {
    "whole-bf16": lambda path, variant: write_folder(path, variant, dtype="BF16"),
    "text": lambda path, variant: write_folder(path, variant, whole=False),
    "gguf": lambda path, variant: write_gguf(path / "m.gguf", variant),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers(tmp_path, variant, form):
    model = FORMS[form](tmp_path, variant)
    assert error_of(model, variant, "reference") < TOLERANCE
    assert error_of(model, variant, "cpu") < TOLERANCE


@pytest.mark.parametrize("variant", VARIANTS)
def test_our_gguf_is_what_the_converter_writes(tmp_path, variant):
    ours, theirs = summary(write_gguf(tmp_path / "m.gguf", variant)), GOLDEN[variant]["converted"]
    assert ours["settings"] == theirs["settings"]
    assert ours["shapes"] == theirs["shapes"]
    assert ours["sum"] == pytest.approx(theirs["sum"], abs=1e-4)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("form", ["whole-bf16", "gguf"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_mtp_head_and_sectioned_rope(tmp_path, variant, form, device):
    golden, after = GOLDEN[variant], GOLDEN["guess_after"]
    count = len(golden["guesses"])
    output = subprocess.run(
        [BUILD / "tests" / "guesses", FORMS[form](tmp_path, variant), device, str(after)],
        input=np.array(TOKENS[: after + count], np.int32).tobytes(),
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    rows, cosines = np.split(np.frombuffer(output, np.float32), [-len(golden["cosines"])])
    assert np.abs(rows.reshape(count, -1)[:, GOLDEN["ids"]] - golden["guesses"]).max() < TOLERANCE
    assert np.abs(cosines - golden["cosines"]).max() < 1e-3


def test_older_gguf_files_give_an_interval_and_no_head(tmp_path):
    settings = {"attention.recurrent_layers": None, "full_attention_interval": 2}
    model = write_gguf(tmp_path / "m.gguf", "qwen35", settings=settings, mtp_num_hidden_layers=0)
    assert error_of(model, "qwen35") < TOLERANCE


def test_every_tensor_of_a_recurrent_layer_matters(tmp_path):
    model = write_gguf(tmp_path / "m.gguf", "qwen35")
    own = [item for item in gguf.GGUFReader(model).tensors if item.name.startswith("blk.2.")]
    assert len(own) == 12
    for item in own:
        changed = {item.name: np.ascontiguousarray(item.data[::-1])}
        spoilt = write_gguf(tmp_path / "spoilt.gguf", "qwen35", tensors=changed)
        assert error_of(spoilt, "qwen35") > 5 * TOLERANCE, item.name


def test_quantising_on_load_stays_close(tmp_path):
    model = write_folder(tmp_path, "qwen35", dtype="BF16")
    exact, rounded = (logits.compute(model, TOKENS, "cpu", kind) for kind in ("none", "q8_0"))
    assert 1e-4 < logits.divergence(exact, rounded) < 0.01


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ssm.group_count": 4}, "4 linear key heads do not divide 6 value heads"),
        ({"ssm.conv_kernel": 1}, "ssm.conv_kernel is 1"),
        ({"ssm.conv_kernel": 3}, "ssm_conv1d.weight is 160 x 4"),
        ({"ssm.state_size": None}, "ssm.state_size is missing"),
        ({"nextn_predict_layers": 5}, "nextn_predict_layers is 5"),
        ({"rope.dimension_sections": [4, 3]}, "must list three numbers"),
        ({"attention.recurrent_layers": [True, False]}, "layer 2 neither full nor linear"),
    ],
)
def test_bad_settings_are_named(tmp_path, settings, message):
    with pytest.raises(logits.Refused, match=message):
        logits.describe(write_gguf(tmp_path / "m.gguf", "qwen35", settings=settings))
