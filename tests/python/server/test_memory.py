"""What `baton serve` keeps in memory, and what it says of that."""

import contextlib
import http.client
import itertools
import json
import math
import os
import re
import resource
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from support.model_stores import Machine
from support.models import tiny_models as tiny
from support.paths import BUILD
from support.serving import COMPLETE, PATIENCE, Server, encode, wait_for
from support.skips import excused

MIB = 1 << 20
# Runs a command with PR_SET_THP_DISABLE. Otherwise the system may at any time round what is in
# use up to 2 MiB, which can both hide a leak and look like one.
SMALL_PAGES = (
    sys.executable,
    "-c",
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(41, *map(ctypes.c_ulong, (1, 0, 0, 0)));"
    "os.execv(sys.argv[1], sys.argv[1:])",
)

pytestmark = pytest.mark.skipif(
    b"__asan_init" in (BUILD / "baton").read_bytes(), reason="the sanitizer keeps freed memory"
)


def resident(server):
    """Its own memory in bytes, mapped files aside."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+) kB", status)[1]) * 1024


def bytes_in_huge_pages(server):
    """The size of the mappings that ask for them."""
    maps = Path(f"/proc/{server.process.pid}/smaps").read_text()
    found = re.findall(r"^Size: +(\d+) kB.*?^VmFlags:([^\n]*)", maps, re.MULTILINE | re.DOTALL)
    return sum(int(size) * 1024 for size, flags in found if "hg" in flags.split())


def weight_bytes(server):
    return server.get("/v1/models").json["data"][0]["meta"]["size"]


def test_memory_is_flat_over_ten_thousand_requests(tiny_model):
    """Each has a new prompt and session, so the cache is full and evicts from the 32nd on."""

    def serve(server, first, count):
        for batch in range(first, first + count, 50):
            link = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
            with contextlib.closing(link):
                for index in range(batch, batch + 50):
                    body = {"prompt": tiny.random_tokens(6, seed=index), "max_tokens": 2}
                    body |= {"session_id": str(index), "stream": index % 2 == 0, "stop": "stop"}
                    body |= {"logprobs": 1, "top_p": 2 if index % 10 == 0 else 1}
                    link.request("POST", COMPLETE, encode(body))
                    reply = link.getresponse()
                    assert reply.read() and reply.status == (200 if index % 10 else 400)

    # Otherwise malloc opens another arena of 200 KiB if two connections happen to overlap.
    one_arena = {"MALLOC_ARENA_MAX": "1"}
    with Server(tiny_model, "-c", 1024, env=one_arena, prefix=SMALL_PAGES) as server:
        serve(server, 0, 1000)
        full = resident(server)
        serve(server, 1000, 10_000)
        assert resident(server) - full < 256 * 1024  # Less than malloc's smallest block a request.


@pytest.fixture
def burst(tmp_path):
    """A server whose pool is 64 MiB, and a request that fills most of it."""
    shape = {"head_dim": 256, "num_attention_heads": 4, "num_key_value_heads": 4}
    model = tiny.write_folder(tmp_path, num_hidden_layers=2, max_position_embeddings=512, **shape)
    ask = {"prompt": [tiny.random_tokens(400, seed=seed) for seed in range(16)], "seed": 1}
    with Server(model, "--no-disk-cache") as server:
        assert "up to 64.0 MiB of KV" in server.log
        yield server, ask | {"max_tokens": 100, "ignore_eos": True, "logprobs": 1}


def test_a_burst_gives_its_pages_back(burst):
    """Idle cache may keep a quarter of the pool."""
    server, ask = burst
    before = resident(server)
    first = server.ask(COMPLETE, **ask)
    peak = resident(server)
    assert peak > before + 48 * MIB
    wait_for(lambda: resident(server) < peak - 32 * MIB)
    assert server.ask(COMPLETE, **ask)["choices"] == first["choices"]


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(),
    reason=excused("there are no huge pages"),
)
def test_a_shrunk_pool_asks_for_huge_pages_only_when_it_works_again(burst):
    """Otherwise the system would fill up what was given back."""
    server, ask = burst
    working = bytes_in_huge_pages(server)
    server.ask(COMPLETE, **ask)
    wait_for(lambda: bytes_in_huge_pages(server) <= working - 64 * MIB)
    short = {"prompt": [1], "max_tokens": 1}
    wait_for(lambda: server.ask(COMPLETE, **short) and bytes_in_huge_pages(server) == working)


def test_a_large_body_leaves_nothing_behind(tiny_model):
    with Server(tiny_model, "-c", 1024) as server:
        before = resident(server)
        assert server.post(COMPLETE, {"prompt": [1] * 1_000_000}).status == 400  # An 80 MiB tree.
        wait_for(lambda: resident(server) < before + 16 * MIB)


def test_a_large_tokenizer_json_is_not_kept(tmp_path):
    """As large as Llama 3's, whose parsed tree takes 100 MiB."""
    spellings = (itertools.product("abcdefghijklmnopqrs", repeat=length) for length in (2, 3, 4))
    words = ["".join(letters) for letters in itertools.chain(*spellings)]
    tokenizer = tiny.tokenizer_json()
    vocabulary = tokenizer["model"]["vocab"]
    for index, word in enumerate(words):
        vocabulary.setdefault(word, len(tiny.TOKENS) + index)
    tokenizer["model"]["merges"] = [[w[:at], w[at:]] for w in words for at in range(1, len(w))]
    tiny.write_json(tiny.write_folder(tmp_path) / "tokenizer.json", tokenizer)
    with Server(tmp_path) as server:
        assert resident(server) < 48 * MIB


def test_weights_in_place_give_the_same_reply(tiny_model):
    ask = {"prompt": tiny.random_tokens(70), "seed": 1, "max_tokens": 20, "logprobs": 3}
    with Server(tiny_model) as repacked, Server(tiny_model, "--no-repack") as in_place:
        assert in_place.ask(COMPLETE, **ask)["choices"] == repacked.ask(COMPLETE, **ask)["choices"]
        assert "stay in their files" not in repacked.log


@pytest.mark.parametrize("flags", [["--no-repack"], ["--device", "reference"]])
def test_weights_in_place_have_the_size_of_their_files(tiny_model, flags):
    weights = tiny.make_weights(tiny.make_config("llama"))
    size = sum(weights[name].nbytes for name in weights if "proj" in name or "lm_head" in name)
    with Server(tiny_model, *flags) as server:
        assert weight_bytes(server) == size
        assert f"{size // 1024} KiB of weights (the matrices stay in their files)" in server.log


def write_hollow_gguf(path, kind, width, layers):
    """Its tensors are a hole in the file. Returns how many weights its matrices hold."""
    config = tiny.make_config("llama", hidden_size=width, intermediate_size=width)
    config |= {"num_attention_heads": width // 128, "num_key_value_heads": 1}
    metadata = tiny.gguf_metadata(config | {"num_hidden_layers": layers})
    writer = gguf.GGUFWriter(path, metadata.pop("general.architecture"))
    for key, value in metadata.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    rows = {"attn_q": width, "attn_k": 128, "attn_v": 128, "attn_output": width}
    rows |= {"ffn_gate": width, "ffn_up": width, "ffn_down": width, "attn_norm": 1, "ffn_norm": 1}
    rows = {f"blk.{layer}.{name}": rows[name] for layer in range(layers) for name in rows}
    rows |= {"token_embd": config["vocab_size"], "output_norm": 1}
    total = 0
    for name, count in rows.items():
        stored = kind if count > 1 else gguf.GGMLQuantizationType.F32
        size = math.prod(gguf.quant_shape_to_byte_shape((count, width), stored))
        writer.add_tensor_info(f"{name}.weight", (count, width), np.float32, size, stored)
        total += size
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + writer.data_alignment + total)
    return sum(count * width for count in rows.values() if count > 1)


@pytest.mark.parametrize(
    ("kind", "file_bits", "memory_bits"), [("Q8_0", 8.5, 8.5), ("IQ1_S", 1.5625, 3.4)]
)
def test_a_model_larger_than_memory_runs_from_its_file(tmp_path, kind, file_bits, memory_bits):
    """What counts is its size once repacked, which for a codebook type is more than its file's."""
    width = 1 << 16
    machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    layers = math.ceil(machine_bytes * 8 / memory_bits / (4 * width**2))
    model = tmp_path / "huge.gguf"
    weights = write_hollow_gguf(model, gguf.GGMLQuantizationType[kind], width, layers)
    with Server(model, wait=False) as server:
        # Should it try to load them after all, it fails and the machine does not.
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (2048 * MIB, 2048 * MIB))
        server.port = int(server.wait_for_log(r"listening on http://\S+:(\d+)")[1])
        needed = re.search(r"warning: huge needs (\d+) MiB and .* runs from its files", server.log)
        assert int(needed[1]) * MIB == pytest.approx(weights * memory_bits / 8, rel=0.02)
        assert weight_bytes(server) == weights * file_bits / 8
        assert "pool of 2048" in server.log and resident(server) < 256 * MIB
    model.unlink()


def test_inspect_tells_a_size_in_files_from_one_in_memory(tmp_path, tiny_model):
    machine, model = Machine(tmp_path), tmp_path / "huge.gguf"
    write_hollow_gguf(model, gguf.GGMLQuantizationType.Q8_0, 1 << 16, 73)
    shown = machine.baton("inspect", model).stdout
    assert "parameters  1.57T\n" in shown and "1.5 TiB in its files" in shown
    assert json.loads(machine.baton("inspect", model, "--json").stdout)["weights_in_place"]
    model.unlink()
    assert "KiB in memory" in machine.baton("inspect", tiny_model).stdout
