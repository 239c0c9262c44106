"""A GGUF file that baton cannot run is refused from its header, before the rest has come."""

import subprocess

import numpy as np
import pytest

from support.mock_hub import REPO, MockHub
from support.models import family_models as families
from support.models import low_bit_models
from support.models import tiny_models as tiny
from support.paths import BUILD
from support.serving import Server

NAME = "tiny-Q4_K_M.gguf"
SENT_BYTES = 150_000


@pytest.fixture
def hub():
    with MockHub() as mock:
        yield mock


def pull(hub, home, name=REPO):
    environment = {"HOME": str(home), "HF_ENDPOINT": hub.url}
    command = [BUILD / "baton", "pull", name]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("by_url", [False, True])
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"metadata": {"general.architecture": "rwkv7"}}, 'its architecture is "rwkv7"'),
        ({"metadata": {"phi3.attention.clamp_kqv": 8.0}}, "attention.clamp_kqv"),
        ({"metadata": {"tokenizer.ggml.pre": "novel"}}, '"novel" is not supported'),
        ({"tensors": {"blk.0.attn_twist.weight": np.ones(8, np.float32)}}, "attn_twist"),
    ],
)
def test_only_the_start_is_needed(hub, tmp_path, changes, cause, by_url):
    content = families.write_gguf(tmp_path / NAME, "phi3", **changes).read_bytes()
    assert len(content) > 2 * SENT_BYTES
    hub.files = {NAME: content}
    hub.faults[NAME] = [
        lambda reply: reply.reply(200, content[:SENT_BYTES], length=len(content))
    ] * 9
    done = pull(hub, tmp_path, f"{hub.cdn_url}/{NAME}" if by_url else REPO)
    assert done.returncode == 1 and f"{NAME}: " in done.stderr and cause in done.stderr
    assert len(hub.ranges()) == 1 + by_url
    assert not [path for path in (tmp_path / ".cache").rglob("*") if path.stat().st_size > 60_000]


def test_a_later_part_with_an_unknown_type(hub, tmp_path):
    tiny.write_gguf(tmp_path / "split" / NAME, split=True)
    hub.files = {path.name: path.read_bytes() for path in sorted((tmp_path / "split").iterdir())}
    assert pull(hub, tmp_path / "whole").returncode == 0
    name, content = list(hub.files.items())[-1]
    record = content.index(b"output_norm.weight") + len("output_norm.weight")
    kind = record + 4 + 8  # After the number of dimensions, and the one.
    hub.files[name] = content[:kind] + bytes([99]) + content[kind + 1 :]
    done = pull(hub, tmp_path / "changed")
    assert done.returncode == 1
    assert f"{name}: tensor output_norm.weight has the unknown type 99" in done.stderr


def test_no_family_is_refused_for_want_of_its_weights(hub, tmp_path):
    for name in filter(families.has_gguf, families.RECIPES):
        hub.files = {NAME: families.converted(name).read_bytes()}
        done = pull(hub, tmp_path / name)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("kind", ["NVFP4", "early"])
def test_nor_is_a_type_with_scales_or_two_layouts(hub, tmp_path, kind):
    hub.files = {NAME: low_bit_models.write_pair(tmp_path, kind)[0].read_bytes()}
    done = pull(hub, tmp_path)
    assert done.returncode == 0, done.stderr


def test_an_override_may_make_it_run(hub, tmp_path):
    metadata = {"phi3.attention.clamp_kqv": 8.0}
    hub.files = {NAME: families.write_gguf(tmp_path / NAME, "phi3", metadata=metadata).read_bytes()}
    environment = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
    with Server(REPO, "--override-kv", "phi3.attention.clamp_kqv=float:0", env=environment):
        assert hub.downloads() == [NAME]


@pytest.mark.parametrize("architecture", ["clip", "rwkv7"])
def test_a_projector_and_a_header_that_outgrows_its_file_are_not_judged(
    hub, tmp_path, architecture
):
    metadata = {"general.architecture": architecture}
    content = families.write_gguf(tmp_path / NAME, "phi3", metadata=metadata).read_bytes()
    hub.files = {NAME: content if architecture == "clip" else content[:SENT_BYTES]}
    assert pull(hub, tmp_path, f"{hub.cdn_url}/{NAME}").returncode == 0
