"""llama-server's /slots/{id}: saving, restoring and erasing the sequence that an id names."""

import hashlib
import json
import random
import struct
import uuid

import pytest

from support.models import tiny_models, vision_models
from support.models.vision_models import encoded, file_of, picture
from support.serving import CHAT, Server, user

TEXT = "0123456789" * 13  # A token a byte.
SHORT = {"n_predict": 5, "temperature": 0, "ignore_eos": True, "return_tokens": True}


def serve(model, folder, *flags):
    return Server(model, "--slot-save-path", folder, "--no-disk-cache", "-c", 1024, *flags)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("slots") / "made" / "later"


@pytest.fixture(scope="module")
def server(tiny_model, folder):
    with serve(tiny_model, folder, "--no-slots") as running:
        yield running


def act(server, slot, action, filename=None, headers=""):
    body = b"" if filename is None else {"filename": filename}
    return server.request("POST", f"/slots/{slot}?action={action}", body, headers)


def complete(server, prompt=TEXT, **more):
    return server.ask("/completion", prompt=prompt, **SHORT | more)


def cached(server, prompt=TEXT, **more):
    return complete(server, prompt, **more)["timings"]["cache_n"]


@pytest.mark.parametrize("kind", ["dense", "window", "images"])
def test_a_saved_slot_is_cached_again_after_a_restart(tiny_model, tmp_path, kind):
    model, prompt = tiny_model, TEXT
    if kind == "window":
        model = tiny_models.write_folder(tmp_path / "model", "mistral")
    if kind == "images":
        model = vision_models.write_folder(tmp_path / "model", "smolvlm")
        files = [encoded(file_of(picture(40, 30, seed))) for seed in (1, 2)]
        prompt = {"prompt_string": "<__media__> or <__media__>?" + TEXT, "multimodal_data": files}
    with serve(model, tmp_path) as server:
        first = complete(server, prompt, id_slot=3, cache_salt="pepper")
        saved = act(server, 3, "save", "é.bin").json
    count, status = first["tokens_evaluated"], (tmp_path / "é.bin").stat()
    assert (first["id_slot"], saved["n_saved"]) == (3, count + 4)
    assert (saved["n_written"], status.st_mode & 0o77) == (status.st_size, 0)
    with serve(model, tmp_path) as server:
        restored = act(server, 0, "restore", "é.bin").json
        assert (restored["n_restored"], restored["n_read"]) == (count + 4, status.st_size)
        assert act(server, 0, "save", "again").status == 200
        assert cached(server, prompt) == 0
        again = complete(server, prompt, cache_salt="pepper")
        assert again["tokens"] == first["tokens"] and again["timings"]["cache_n"] >= count - 32
        assert act(server, 0, "erase").json["n_erased"] == count + 4
        assert cached(server, prompt, cache_salt="pepper") == 0
    assert (tmp_path / "again").read_bytes() == (tmp_path / "é.bin").read_bytes()


@pytest.mark.parametrize("kept", [{}, {"session_id": "s"}, {"prompt_cache_key": "k"}])
def test_erasing_leaves_what_another_sequence_goes_on_from(server, kept):
    salt = {"cache_salt": uuid.uuid4().hex}
    mine, other = TEXT + "a" * 70, TEXT + "b" * 70
    complete(server, other, id_slot=2, **salt)
    complete(server, mine, id_slot=1, **salt, **kept)
    assert act(server, 1, "erase").json == {"id_slot": 1, "n_erased": len(mine) + 4}
    assert act(server, 1, "erase").json["n_erased"] == 0
    assert cached(server, other, **salt) == len(other) - 1
    assert cached(server, mine, **salt) == len(TEXT)


def test_a_chat_fills_a_slot_and_an_empty_one_is_saved_as_such(server):
    usage = server.ask(CHAT, messages=user("tide"), max_tokens=3, ignore_eos=True, id_slot=7)
    assert act(server, 7, "save", "chat").json["n_saved"] == usage["usage"]["total_tokens"] - 1
    assert complete(server)["id_slot"] == -1
    assert act(server, 8, "save", "empty").json["n_saved"] == 0
    assert act(server, 7, "restore", "empty").json["n_restored"] == 0
    assert act(server, 7, "erase").json["n_erased"] == 0


def test_keys_share_no_slot_and_no_file_and_an_only_slot_needs_no_id(tiny_model, tmp_path):
    mine, other = (f"Authorization: Bearer {key}\r\n" for key in ("mine", "other"))
    with serve(tiny_model, tmp_path, "--api-key", "mine,other", "-np", 1) as server:
        assert server.request("POST", "/completion", {"prompt": TEXT} | SHORT, mine).status == 200
        assert act(server, 0, "erase", headers=other).json["n_erased"] == 0
        assert act(server, 0, "save", "a", mine).json["n_saved"] == len(TEXT) + 4
        assert act(server, 0, "restore", "a", other).status == 400
        assert act(server, 0, "save", "a", other).json["n_saved"] == 0
        assert act(server, 0, "restore", "a", mine).json["n_restored"] == len(TEXT) + 4


@pytest.mark.parametrize("name", ["", ".", "..", "../a", "/a", "a\\b", "a\n", "a\0", "a" * 256, 5])
@pytest.mark.parametrize("action", ["save", "restore"])
def test_a_file_name_must_be_plain(server, action, name):
    reply = act(server, 0, action, name)
    assert reply.status == 400 and "'filename'" in reply.json["error"]["message"]


def test_a_slot_and_an_action_must_exist(server):
    for slot, action in [(-1, "erase"), (1024, "erase"), ("1x", "erase"), (0, "load")]:
        assert act(server, slot, action).status == 400
    assert server.post("/slots/0", b"").status == 400
    assert server.post("/completion", {"prompt": "a", "id_slot": 1024}).status == 400


def sealed(body):
    start = hashlib.sha256(bytes(32) + b"slot file").digest()
    return body + hashlib.sha256(start + body).digest()


def test_a_file_of_version_1_opens(server, folder):
    saved = (
        "6261746f6e736c74010000003883171b0882f484733c439225038f91d46f9546db7021cd58d5a34f"
        "97c135e0060000007065707065720000000020000000740000006900000064000000650000001c00"
        "00006500000065000000ad0000000000000098b87dbad754b31c16950eea5d5b320cba67c029198b"
        "e0144ac4a8ca08c122a4"
    )
    (folder / "first").write_bytes(bytes.fromhex(saved))
    assert act(server, 0, "restore", "first").json["n_restored"] == len("tide") + 4


def test_a_damaged_or_foreign_file_is_refused(server, folder):
    def refusal(data):
        (folder / "bad").write_bytes(data)
        reply = act(server, 0, "restore", "bad")
        assert reply.status in (200, 400) and str(folder) not in reply.data.decode()
        return json.dumps(reply.json.get("error"))

    complete(server, "tide", id_slot=0)
    act(server, 0, "save", "good")
    good = (folder / "good").read_bytes()
    body = good[:-32]
    assert refusal(sealed(body)) == "null"
    assert "not a slot" in refusal(b"qsgg" + good[4:]) and "not a slot" in refusal(b"")
    assert "version 2" in refusal(sealed(body[:8] + struct.pack("<I", 2) + body[12:]))
    assert "damaged" in refusal(good[:-1]) and "damaged" in refusal(sealed(body + b"x"))
    assert "damaged" in refusal(good.replace(b"t\0\0\0", b"s\0\0\0"))
    assert "vocabulary" in refusal(sealed(body.replace(b"t\0\0\0", b"s\0\0\0")))
    assert "--mmproj" in refusal(sealed(body[:-4] + struct.pack("<III", 1, 0, 0)))
    draw = random.Random(1)
    for at in range(len(body)):
        assert refusal(sealed(body[:at])) != "null"
        changed = bytes([body[at] ^ draw.randrange(1, 256)])
        assert refusal(sealed(body[:at] + changed + body[at + 1 :])) != "null"
