"""A model's files are mapped, and somebody changes them while it is served."""

import os
import shutil

import pytest

from support.models import tiny_models, vision_models
from support.serving import CHAT, COMPLETE, Server, read_reply, user, wait_for

ASK = {"prompt": "x", "temperature": 0, "max_tokens": 8, "logprobs": 1, "ignore_eos": True}


def aged(path):
    """So that a write changes its time, however coarse the clock."""
    os.utime(path, (0, 0))
    return path


def write_model(path, seed=0):
    return aged(tiny_models.write_gguf(path, seed=seed, max_position_embeddings=1 << 18))


def cut(path):
    os.truncate(path, 0)


def copy_over(path):
    shutil.copyfile(write_model(path.with_name("other.gguf"), seed=1), path)


def assert_names(reply, path):
    assert reply.status == 503
    assert f"{path}: was written to" in reply.json["error"]["message"]


@pytest.mark.parametrize("change", [cut, copy_over])
def test_a_write_fails_requests_and_the_health_and_spares_other_models(tmp_path, change):
    path = write_model(tmp_path / "model.gguf")
    with Server(path, write_model(tmp_path / "spare.gguf"), "-c", 256) as server:
        before = server.ask(COMPLETE, **ASK)["choices"]
        change(path)
        for stream in (False, True):
            assert_names(server.post(COMPLETE, ASK | {"stream": stream}), path)
        assert server.get("/health").status == 503
        assert server.log.count("error: ") == 1
        assert server.ask(COMPLETE, **ASK, model="spare")["choices"] == before


@pytest.mark.parametrize("flags", [(), ("--stages", 2)], ids=["local", "stages"])
def test_a_cut_under_a_request_that_reads_the_file_at_every_step(tmp_path, flags):
    path = write_model(tmp_path / "model.gguf")
    with Server(path, "-c", 1 << 18, "--no-repack", *flags) as server:
        with server.send(COMPLETE, ASK | {"prompt": [1] * 200_000}) as connection:
            wait_for(lambda: any(slot["computed_tokens"] for slot in server.busy_slots()))
            cut(path)
            assert_names(read_reply(connection), path)


def test_replacing_or_deleting_the_file_changes_nothing(tmp_path):
    path = write_model(tmp_path / "model.gguf")
    with Server(path, "-c", 256, "--no-repack", "--kv-reuse", "off") as server:
        before = server.ask(COMPLETE, **ASK)["choices"]
        path.chmod(0o400)
        write_model(tmp_path / "other.gguf", seed=1).rename(path)
        path.unlink()
        assert server.ask(COMPLETE, **ASK)["choices"] == before


def test_a_cut_draft_costs_only_its_guesses(tmp_path):
    model, draft = (write_model(tmp_path / name) for name in ("model.gguf", "draft.gguf"))
    flags = ["--spec", "draft", "-md", draft, "--spec-fixed", "--spec-deadline-ms", 100_000]
    with Server(model, "-c", 256, *flags) as server:
        before = server.ask(COMPLETE, **ASK)
        cut(draft)
        after = server.ask(COMPLETE, **ASK)
        assert f"{draft}: was written to" in server.log
    details = [reply["usage"]["completion_tokens_details"] for reply in (before, after)]
    assert [each["accepted_prediction_tokens"] > 0 for each in details] == [True, False]
    assert after["choices"] == before["choices"]


def test_a_projector_that_is_cut_before_its_first_image(tmp_path):
    model = vision_models.write_gguf(tmp_path / "model.gguf", "smolvlm")
    projector = vision_models.write_projector(tmp_path / "mmproj.gguf", "smolvlm")
    url = vision_models.data_url(vision_models.file_of(vision_models.picture(9, 7)))
    with Server(model, "--mmproj", projector, "-c", 512) as server:
        cut(projector)
        messages = user([{"type": "image_url", "image_url": {"url": url}}])
        assert_names(server.post(CHAT, {"messages": messages}), projector)
