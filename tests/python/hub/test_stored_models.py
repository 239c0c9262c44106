"""baton list, inspect and rm, on the Hugging Face cache and on Ollama's store."""

import json

import pytest
from huggingface_hub import scan_cache_dir

from support.mock_hub import REPO
from support.model_stores import LAYER, Machine
from support.serving import COMPLETE, Server


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_an_empty_machine(machine):
    assert "No models yet" in machine.baton("list").stdout
    assert machine.baton("list", "--json").stdout == "[]\n"
    assert "'baton list'" in machine.baton("rm", REPO).stderr
    assert "nor a model that Ollama has" in machine.baton("run", "llama3:8b", "x").stderr
    del machine.environment["HF_HUB_OFFLINE"]
    assert "'baton pull' downloads it" in machine.baton("inspect", REPO).stderr


def test_listing_and_removing_in_the_hugging_face_cache(machine, tiny_model):
    files = {path.name: path.read_bytes() for path in tiny_model.iterdir()}
    files |= {"m-Q8_0.gguf": machine.gguf, "m-UD-Q8_0.gguf": machine.gguf + bytes(32)}
    files |= {f"big/m-F16-0000{part}-of-00002.gguf": bytes(part) for part in (1, 2)}
    machine.download(files | {"mmproj-F16.gguf": b"projector"})
    listed = {
        row["name"]: row["bytes"] for row in json.loads(machine.baton("list", "--json").stdout)
    }
    assert listed == {
        f"{REPO}:auto": len(files["model.safetensors"]),
        f"{REPO}:F16": 3,
        f"{REPO}:m-UD-Q8_0": len(machine.gguf) + 32,
        f"{REPO}:Q8_0": len(machine.gguf),
    }
    for quant, ending in [("m-UD-Q8_0", "/m-UD-Q8_0.gguf"), ("Q8_0", "/m-Q8_0.gguf")]:
        found = json.loads(machine.baton("inspect", f"{REPO}:{quant}", "--json").stdout)
        assert found["path"].endswith(ending)
    assert f"name one of {REPO}:auto, " in machine.baton("rm", REPO).stderr
    for name in listed:
        before = scan_cache_dir(machine.cache).size_on_disk
        assert machine.baton("rm", name).returncode == 0 and name not in machine.names()
        after = scan_cache_dir(machine.cache)
        projector = len(b"projector") if not machine.names() else 0
        assert (after.size_on_disk, after.warnings) == (before - listed[name] - projector, [])


def test_ollamas_models_are_used_in_place(machine):
    whole = machine.layers("template", "model", "params")
    child = machine.blob(json.dumps(whole).encode()) | {"format": "gguf"}
    machine.tag("manifests/registry.ollama.ai/library/old/latest", whole)
    machine.tag("manifests/registry.ollama.ai/someone/Own/1b", whole)
    machine.tag(f"manifests/hf.co/{REPO}/Q8_0", whole)
    machine.tag("manifests/registry.ollama.ai/library/new/3b", {"layers": []})
    machine.tag("manifests-v2/ollama.com/library/new/3b", {"manifests": [{"format": "x"}, child]})
    before = sorted(machine.store.rglob("*"))
    assert machine.names() == [f"hf.co/{REPO}:Q8_0", "new:3b", "old:latest", "someone/Own:1b"]
    for asked, name in [
        ("old", "old:latest"),
        ("library/new:3b", "new:3b"),
        ("someone/own:1B", "someone/Own:1b"),
        (f"{REPO}:Q8_0", f"hf.co/{REPO}:Q8_0"),
    ]:
        with Server(asked, env=machine.environment) as server:
            assert server.ask(COMPLETE, prompt="x", max_tokens=1)["model"] == name
    assert "'ollama rm'" in machine.baton("rm", "old").stderr
    assert sorted(machine.store.rglob("*")) == before


def test_ollamas_models_that_cannot_be_used(machine):
    escaping = {"layers": [{"mediaType": LAYER + "model", "digest": "sha256:../../tiny.gguf"}]}
    for name, manifest, message in [
        ("tuned", machine.layers("model", "adapter", "adapter"), "more than one LoRA adapter"),
        ("tensors", machine.layers("tensor"), "not one GGUF file"),
        ("escaping", escaping, "digest is malformed"),
        ("odd", [], "odd/latest"),
    ]:
        machine.tag(f"manifests/registry.ollama.ai/library/{name}/latest", manifest)
        assert message in machine.baton("inspect", name).stderr
    assert machine.names() == [] and machine.baton("list").stdout.count("cannot run") == 4


@pytest.mark.parametrize("flags", [[], ["--quant", "q4_0", "-ctk", "q8_0"]])
def test_inspect_foretells_what_the_server_takes(machine, tiny_model, flags):
    found = json.loads(machine.baton("inspect", tiny_model, "-c", 1024, *flags, "--json").stdout)
    with Server(tiny_model, "-c", 1024, *flags) as server:
        meta = server.get("/v1/models").json["data"][0]["meta"]
        size = server.get("/api/ps").json["models"][0]["size"]
    assert found["parameters"] == meta["n_params"]
    assert found["weight_bytes"] == pytest.approx(meta["size"], rel=0.1)
    assert found["pools"] == [{"tokens": 1024, "kv_bytes": size - meta["size"]}]
    shown = machine.baton("inspect", tiny_model).stdout
    assert "are for the CPU" in shown
    table = shown.splitlines()[-3:]
    assert [row.split()[0] for row in table] == ["4096", "32768", str(1 << 18)]
