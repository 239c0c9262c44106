"""Serving LoRA adapters: choosing them, running them together, and keeping their KV apart."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import routes
from support.mock_hub import REPO, MockHub
from support.model_stores import LAYER, Machine
from support.models import hybrid_models, tiny_encoders
from support.models import tiny_models as tiny
from support.models.adapters import Adapter, shapes_of
from support.paths import BUILD
from support.serving import COMPLETE, Server
from support.speech import tiny_whispers
from support.speech.transcripts import hear
from support.staging import baton

PROMPT = [32 + token % 95 for token in tiny.random_tokens(100)]
# Printable bytes that no merge joins, so that a reply's text gives its tokens back.
FAVOURED = dict.fromkeys(map(str, b"ABCDEFGHIJKLMNOPQRSTUVWXYZ"), 30)
CHOICES = [
    {},
    {"model": "a"},
    {"model": "b"},
    {"lora": [{"id": 0, "scale": 0.5}]},
    {"lora": [{"id": 1, "scale": -1}, {"id": 0, "scale": 1}]},
]


def complete(server, **fields):
    settings = {"max_tokens": 30, "seed": 1, "temperature": 2, "logprobs": 2}
    reply = server.ask(COMPLETE, prompt=PROMPT, logit_bias=FAVOURED, **settings, **fields)
    return reply["choices"][0], reply["usage"]


def reply(server, **fields):
    return complete(server, **fields)[0]


def cached(server, **fields):
    return complete(server, **fields)[1]["prompt_tokens_details"]["cached_tokens"]


class Files:
    def __init__(self, folder):
        self.model = tiny.write_folder(folder / "base")
        self.first = Adapter(shapes_of(self.model), seed=1)
        self.a = self.first.write_folder(folder / "first")
        second = Adapter(shapes_of(self.model, ends=False), seed=2, r=16)
        self.b = second.write_gguf(folder / "second.gguf")
        self.flags = ["--lora", f"a={self.a}", "--lora", f"b={self.b}"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("adapters"))


@pytest.fixture(scope="module")
def alone(files):
    """The reply to each of CHOICES."""
    with Server(files.model, *files.flags, "--spec", "off", "--kv-reuse", "off") as server:
        replies = [reply(server, **choice) for choice in CHOICES]
    assert len({choice["text"] for choice in replies}) == len(CHOICES)
    return replies


@pytest.fixture(scope="module")
def server(files):
    with Server(files.model, *files.flags, "-c", 2048) as server:
        yield server


# ---- Exactness ----


def test_a_request_without_one_has_the_bits_of_a_server_without_any(files, alone):
    with Server(files.model) as server:
        assert reply(server) == alone[0]


def assert_exact_together(server, alone, guesses=True):
    def guided(choice, expected):
        guess = "".join("?" if i % 7 == 6 else c for i, c in enumerate(expected["text"]))
        hint = {"prediction": {"type": "content", "content": guess}} if guesses else {}
        return complete(server, **choice, **hint)

    with ThreadPoolExecutor(len(CHOICES)) as pool:
        together = list(pool.map(guided, CHOICES, alone))
    assert [choice for choice, _ in together] == alone
    return [usage for _, usage in together]


@pytest.mark.parametrize(("stages", "ranks"), [(1, 1), (2, 1), (2, 2)])
def test_company_guesses_and_stages_change_no_bit(files, alone, stages, ranks):
    flags = ["--prefill-chunk", 24, "--prefill-start", 24, "--prefill-max", 24, "-t", 2]
    flags += ["--stages", stages, "--spec", "ngram", "--spec-fixed", "--batch-wait-ms", 200]
    with Server(files.model, *files.flags, *flags, "--tensor-parallel", ranks) as server:
        for usage in assert_exact_together(server, alone):
            assert usage["prompt_tokens_details"]["cached_tokens"] == 0
            assert usage["completion_tokens_details"]["accepted_prediction_tokens"] > 0
        assert [cached(server, **choice) >= 96 for choice in CHOICES] == [True] * len(CHOICES)


def test_a_recurrent_model_and_its_own_guesses(tmp_path):
    model = hybrid_models.write_folder(tmp_path / "model", "qwen35", guessable=True)
    flags = []
    for seed, name in enumerate("ab"):
        folder = Adapter(shapes_of(model), seed).write_folder(tmp_path / name)
        flags += ["--lora", f"{name}={folder}"]
    with Server(model, *flags, "--spec", "off", "--kv-reuse", "off") as server:
        alone = [reply(server, **choice) for choice in CHOICES]
    assert all(choice != alone[0] for choice in alone[1:])
    with Server(model, *flags, "--spec", "mtp", "--spec-fixed", "--batch-wait-ms", 200) as server:
        for usage in assert_exact_together(server, alone, guesses=False):
            assert sum(usage["completion_tokens_details"].values()) > 0


@pytest.mark.skipif(not (BUILD / "baton-ggml.so").exists(), reason="baton was built without ggml")
def test_ggml_runs_them_together(files):
    def first_logprobs(server):
        def ask(choice):
            found = server.ask(
                COMPLETE, prompt=PROMPT, max_tokens=0, echo=True, logprobs=0, **choice
            )
            return found["choices"][0]["logprobs"]["token_logprobs"][1:]

        with ThreadPoolExecutor(len(CHOICES)) as pool:
            return np.array(list(pool.map(ask, CHOICES)))

    flags = [*files.flags, "--quant", "none", "--batch-wait-ms", 200]
    with Server(files.model, *flags) as server:
        expected = first_logprobs(server)
    passive = {"OMP_WAIT_POLICY": "passive"}
    with Server(files.model, *flags, "--device", "ggml-cpu", env=passive) as server:
        assert np.abs(first_logprobs(server) - expected).max() < 0.2


# ---- Their KV ----


def test_the_disk_cache_knows_an_adapter_by_its_contents(files, alone, tmp_path):
    cache = {"BATON_CACHE_DIR": str(tmp_path / "cache")}
    flags = ["--disk-cache-min-tokens", 32, "--lora"]
    with Server(files.model, *flags, f"a={files.a}", env=cache) as server:
        assert reply(server, model="a") == alone[1]
    rescaled = files.first.write_folder(tmp_path / "rescaled", lora_alpha=5)
    with Server(files.model, *flags, f"a={files.b},b={files.a},c={rescaled}", env=cache) as server:
        assert [cached(server, model=name) for name in ("a", "base", "c")] == [0, 0, 0]
        restored, usage = complete(server, model="b")
    assert restored == alone[1]
    assert usage["prompt_tokens_details"]["cached_tokens"] >= 96


def test_a_session_shares_nothing_between_adapters(files, alone):
    with Server(files.model, *files.flags, "--kv-reuse", "session") as server:
        for choice, expected in zip(CHOICES, alone, strict=True):
            found, usage = complete(server, session_id="s", **choice)
            assert (found, usage["prompt_tokens_details"]["cached_tokens"]) == (expected, 0)
        assert cached(server, session_id="s", model="a") >= 96


def test_a_saved_slot_is_restored_with_its_adapter(files, alone, tmp_path):
    flags = [*files.flags, "--slot-save-path", tmp_path, "-np", 1]
    with Server(files.model, *flags) as server:
        reply(server, model="b")
        server.ask("/slots/0?action=save", filename="s")
        server.ask("/slots/0?action=erase")
        assert cached(server, model="b") == 0
    with Server(files.model, *flags) as server:
        server.ask("/slots/0?action=restore", filename="s")
        assert [cached(server), cached(server, model="a")] == [0, 0]
        found, usage = complete(server, model="b")
    assert found == alone[2]
    assert usage["prompt_tokens_details"]["cached_tokens"] >= 96


def test_an_adapter_that_is_written_to_fails_its_model(files, tmp_path):
    folder = files.first.write_folder(tmp_path / "a")
    with Server(files.model, "--lora", folder) as server:
        reply(server)
        with (folder / "adapter_model.safetensors").open("ab") as file:
            file.write(b"x")
        assert server.post(COMPLETE, {"prompt": "x", "max_tokens": 1}).status >= 500
        assert "adapter_model.safetensors" in server.log


# ---- Choosing ----


@routes.everywhere
def test_every_protocol_picks_one_by_its_model(server, path):
    body = routes.body_for(path, {"temperature": 0, "logit_bias": FAVOURED})
    replies = [server.ask(path, **body, model=name) for name in ("base", "a", "B:latest")]
    assert [found["model"] for found in replies] == ["base", "a", "b"]
    assert len({routes.ROUTES[path][1](found) for found in replies}) == 3


def test_they_are_listed_as_models(server):
    cards = server.get("/v1/models").json["data"]
    names = [(card["id"], card.get("parent")) for card in cards]
    assert names == [("base", None), ("a", "base"), ("b", "base")]
    assert server.get("/v1/models/b").json == cards[2]
    tags = server.get("/api/tags").json["models"]
    assert [(tag["name"], tag["details"]["parent_model"] or None) for tag in tags] == names
    assert len({tag["digest"] for tag in tags}) == 3
    assert server.ask("/api/show", model="a")["details"]["parent_model"] == "base"
    unknown = server.post(COMPLETE, {"prompt": "x", "model": "c"})
    assert unknown.status == 404
    assert "'base', 'a', 'b'" in unknown.json["error"]["message"]


@pytest.mark.parametrize(
    ("lora", "message"),
    [
        ([{"id": 2, "scale": 1}], "'lora[0].id'"),
        ([{"scale": 1}], "'lora[0].id'"),
        ([{"id": 0, "scale": 1e9}], "'lora[0].scale'"),
        ([0], "'lora[0]' must be an object"),
        ("a", "'lora' must be an array"),
    ],
)
def test_a_wrong_list_is_refused(server, lora, message):
    refusal = server.post(COMPLETE, {"prompt": "x", "lora": lora})
    assert refusal.status == 400
    assert message in refusal.json["error"]["message"]


def test_a_list_comes_before_the_name(server, alone):
    assert reply(server, model="a", lora=[{"id": 1, "scale": 1}]) == alone[2]
    assert reply(server, model="a", lora=[{"id": 0, "scale": 0}]) == alone[0]
    assert reply(server, model="a", lora=[]) == alone[1]


def test_llama_servers_flags_and_routes(files, alone):
    with Server(files.model, "--lora", files.a, "--lora-scaled", f"{files.b}:-1") as server:
        listed = [(x["id"], x["path"], x["scale"]) for x in server.get("/lora-adapters").json]
        assert listed == [(0, "first", 1), (1, "second.gguf", -1)]
        assert reply(server, model="any name") == alone[4]
        assert server.post("/lora-adapters", [{"id": 0, "scale": 0.5}]).json == {"success": True}
        assert [item["scale"] for item in server.get("/lora-adapters").json] == [0.5, 0]
        assert reply(server) == alone[3]
        assert reply(server, lora=[{"id": 1, "scale": 1}]) == alone[2]
        for wrong in ({}, [{"id": 2, "scale": 1}]):
            assert server.post("/lora-adapters", wrong).status == 400
        assert reply(server) == alone[3]


def test_only_an_admin_changes_the_scales(files):
    with Server(files.model, *files.flags, "--api-key", "user", "--admin-key", "admin") as server:
        for key, status in (("user", 403), ("admin", 200)):
            headers = f"Authorization: Bearer {key}\r\n"
            assert server.request("POST", "/lora-adapters", [], headers).status == status


def test_the_fingerprint_follows_the_scales(files):
    with Server(files.model, "--lora", files.a) as server:
        seen = []
        for scale in (1, 0.5, 1):
            server.request("POST", "/lora-adapters", [{"id": 0, "scale": scale}])
            seen.append(
                server.ask("/v1/completions", prompt="x", max_tokens=1)["system_fingerprint"]
            )
    assert seen[0] == seen[2] != seen[1]


def test_other_spellings(files, alone):
    with Server(files.model, "--lora-scaled", files.a, "0.5") as server:
        assert reply(server) == alone[3]
    with Server(files.model, "--lora", files.a, "--lora-init-without-apply") as server:
        assert [reply(server), reply(server, **CHOICES[3])] == [alone[0], alone[3]]
    second = json.dumps({"name": "b", "path": str(files.b)})
    with Server(files.model, "--enable-lora", "--lora-modules", f"a={files.a}", second) as server:
        assert [reply(server, model=name) for name in "ab"] == alone[1:3]


def test_flags_that_are_refused(files):
    for lora, message in [
        (f"a={files.a},A={files.b}", "two adapters are named 'A'"),
        (f"base={files.a}", "an adapter and a model are both named 'base'"),
        (f"{files.a}:1e9", "a scale must be from"),
        ("a=", "has no path"),
        ("missing.gguf", "missing.gguf"),
        (",".join([str(files.b)] * 9), "at most 8 adapters can apply"),
        (",".join(["x"] * 65), "at most 64 adapters"),
    ]:
        assert message in baton("serve", files.model, "--port", 0, "--lora", lora).stderr


def test_an_embedder_takes_them_too(tmp_path):
    model = tiny_encoders.write_folder(tmp_path / "model", "bert")
    shapes = {name: shape for name, shape in shapes_of(model).items() if "layer" in name}
    adapter = Adapter(shapes)
    merged = tiny_encoders.write_folder(tmp_path / "merged", "bert")
    weights = tiny_encoders.bert_weights(tiny_encoders.EMBEDDERS["bert"][0])
    tiny.write_safetensors(merged / "model.safetensors", adapter.merge_into(weights))

    def vector(server, **fields):
        return np.array(
            server.ask("/v1/embeddings", input="kelp", **fields)["data"][0]["embedding"]
        )

    with Server(merged) as server:
        expected = vector(server)
    with Server(model, "--lora", f"a={adapter.write_folder(tmp_path / 'a')}") as server:
        assert np.abs(vector(server, model="a") - expected).max() < 1e-4
        assert np.abs(vector(server) - expected).max() > 1e-2


def test_so_does_whisper(tmp_path):
    model = tiny_whispers.write_folder(tmp_path / "model")
    adapter = Adapter({name: shape for name, shape in shapes_of(model).items() if "layers" in name})
    merged = tiny_whispers.write_folder(tmp_path / "merged")
    weights = tiny_whispers.make_weights(json.loads((model / "config.json").read_text()))
    tiny.write_safetensors(merged / "model.safetensors", adapter.merge_into(weights))

    def likelihood(server, **fields):
        return hear(server, tiny_whispers.sound(1), **fields)["segments"][0]["avg_logprob"]

    with Server(merged) as server:
        expected = pytest.approx(likelihood(server), abs=0.01)
    with Server(model, "--lora", f"a={adapter.write_folder(tmp_path / 'a')}") as server:
        assert likelihood(server, model="a") == expected != likelihood(server)


def test_run_and_bench(files):
    def run(*flags):
        done = baton("run", files.model, "-p", "x", "-n", 12, "--temp", 0, "-t", 1, *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("--lora", f"a={files.a}") == run("--lora", files.a) != run()
    bench = ["bench", files.model, "-w", "adapters:2", "-r", 1, "-n", 16, "-t", 1]
    assert "speed kept" in baton(*bench, *files.flags).stdout
    assert "needs a model with --lora" in baton(*bench).stderr


# ---- Where they come from ----


def test_from_the_hub(files, alone, tmp_path):
    with MockHub() as hub:
        hub.files = {path.name: path.read_bytes() for path in files.a.iterdir()}
        hub.files |= {"second.gguf": files.b.read_bytes(), "optimizer.pt": b"x"}
        environment = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": ""}
        flags = ["--lora", f"a={REPO}", "--lora", f"b={REPO}:second.gguf"]
        with Server(files.model, *flags, env=environment) as server:
            assert [reply(server, model=name) for name in "ab"] == alone[1:3]
    assert not list(tmp_path.rglob("optimizer.pt"))
    with Server(files.model, *flags, "--offline", env=environment) as server:
        assert reply(server, model="a") == alone[1]


def test_from_ollamas_store_and_from_a_modelfile(files, tmp_path):
    machine = Machine(tmp_path)
    manifest = machine.layers("model")
    manifest["layers"].append(machine.blob(files.b.read_bytes()) | {"mediaType": LAYER + "adapter"})
    machine.tag("manifests/registry.ollama.ai/library/tuned/latest", manifest)
    (tmp_path / "own.gguf").write_bytes(files.b.read_bytes())
    (tmp_path / "Modelfile").write_text("FROM tiny.gguf\nADAPTER ./own.gguf\n")
    with Server(tmp_path / "tiny.gguf", "--lora", f"b={files.b}") as server:
        plain, expected = reply(server), reply(server, model="b")
    assert plain != expected
    with Server("tuned", env=machine.environment) as server:
        assert reply(server) == expected

    def weight_bytes(command, *arguments):
        report = json.loads(machine.baton(command, *arguments, "--json").stdout)
        return (report["stages"][0] if command == "plan" else report)["weight_bytes"]

    for command in ("plan", "inspect"):
        assert weight_bytes(command, "tuned") > weight_bytes(command, tmp_path / "tiny.gguf")
    bench = ["bench", "tuned", "-w", "adapters:2", "-r", 1, "-n", 16, "-t", 1]
    assert " with its adapter, " in machine.baton(*bench, "--lora", files.b).stdout
    assert "needs a model with --lora" in machine.baton(*bench).stderr
    with Server(tmp_path / "tiny.gguf", "--chat-template-file", tmp_path / "Modelfile") as server:
        assert reply(server) == expected
