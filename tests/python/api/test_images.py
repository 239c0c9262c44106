"""Images in chat: agreement with transformers, real files, each API, exactness and reuse."""

import http.server
import io
import json
import struct
import subprocess
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

from support.image_requests import (
    DIRECT,
    FILES,
    FIRST,
    GOLDEN,
    QUESTION,
    SECOND,
    ask,
    by_url,
    encoded_tokens,
    question,
    refusal,
    scores,
)
from support.metrics import counter
from support.mock_hub import REPO, MockHub
from support.model_stores import LAYER, Machine
from support.models import hybrid_models, tiny_models, vision_models
from support.models.vision_models import KINDS, QUESTIONS, data_url, encoded, file_of, picture
from support.paths import BUILD
from support.serving import CHAT, Server, user, wait_for

EXACT = ("--quant", "none")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("vision")
    return {kind: vision_models.write_folder(root / kind, kind) for kind in KINDS}


@pytest.fixture(scope="module")
def servers(folders):
    with Server(folders["smolvlm"], *EXACT) as first, Server(folders["qwen35"], *EXACT) as second:
        yield dict(zip(KINDS, (first, second), strict=True))


@pytest.fixture
def server(servers):
    return servers["qwen35"]


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


# ---- Against transformers and the converter ----


def check_answers(server, kind, count=None):
    for sizes, expected in list(zip(QUESTIONS, GOLDEN[kind]["answers"], strict=True))[:count]:
        reply = ask(server, question(*(file_of(picture(*size)) for size in sizes)))
        assert reply["usage"]["prompt_tokens"] == expected["prompt_tokens"]
        steps = scores(reply)  # An end token has none.
        np.testing.assert_allclose(steps, expected["top"][: len(steps)], atol=0.005)


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_matches_transformers(servers, kind):
    check_answers(servers[kind], kind)


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_backend_matches_transformers(folders, kind):
    with Server(folders[kind], *EXACT, "--device", "reference") as server:
        check_answers(server, kind, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_gguf_with_the_converters_projector_matches_transformers(tmp_path, kind):
    written = vision_models.write_projector(tmp_path / "as-converted.gguf", kind)
    expected = GOLDEN[kind]["projector"]
    assert hybrid_models.summary(written) == expected | {"sum": pytest.approx(expected["sum"])}
    # The converter leaves out Qwen's limits, which are not the usual ones here.
    limits = {"clip.vision.image_min_pixels": 1024, "clip.vision.image_max_pixels": 6400}
    projector = vision_models.write_projector(tmp_path / "mmproj.gguf", kind, settings=limits)
    model = vision_models.write_gguf(tmp_path / "model.gguf", kind)
    with Server(model, "--mmproj", projector) as server:
        check_answers(server, kind)
    with Server(model) as server:
        assert "--mmproj" in refusal(server, question(FIRST))
        assert server.get("/props").json["modalities"]["vision"] is False


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        ("qwen35", {}, "needs the token <|image_pad|>"),
        ("smolvlm", {"clip.projector_type": "pixtral"}, 'its projector is "pixtral"'),
        ("smolvlm", {"clip.vision.projection_dim": 96}, "projector of another model"),
        ("smolvlm", {"clip.vision.patch_size": 5}, "do not suit its patches"),
        ("smolvlm", {"clip.vision.block_count": 3}, "no tensor v.blk.2"),
        ("smolvlm", {"clip.use_silu": True}, "use_silu"),
    ],
)
def test_a_wrong_projector_is_refused(tmp_path, kind, settings, words):
    projector = vision_models.write_projector(tmp_path / "mmproj.gguf", kind, settings=settings)
    model = vision_models.write_gguf(tmp_path / "model.gguf", "smolvlm")
    command = [BUILD / "baton", "serve", model, "--port", "0", "--mmproj", projector]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode != 0
    assert words in done.stderr


@pytest.mark.parametrize("changes", [{"do_normalize": False}, {"resample": 2}])
def test_a_processor_that_baton_does_not_follow_reads_no_images(tmp_path, changes):
    path = vision_models.write_folder(tmp_path, "smolvlm") / "preprocessor_config.json"
    tiny_models.write_json(path, json.loads(path.read_text()) | changes)
    with Server(tmp_path) as server:
        assert server.get("/props").json["modalities"]["vision"] is False
        assert all(key in server.log for key in changes)


@pytest.mark.parametrize("sees", [True, False])
def test_the_hub_gives_a_projector_to_a_model_that_can_use_it(tmp_path, sees):
    path = tmp_path / "model.gguf"
    model = vision_models.write_gguf(path, "smolvlm") if sees else tiny_models.write_gguf(path)
    projector = vision_models.write_projector(tmp_path / "mmproj.gguf", "smolvlm").read_bytes()
    with MockHub() as hub:
        hub.files = {"m-Q8_0.gguf": model.read_bytes(), "mmproj-m-f16.gguf": projector}
        hub.files |= {"mmproj-m-Q8_0.gguf": b"x", "mmproj-m-BF16.gguf": b"x"}
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        for offline in "01":
            with Server(REPO, env=env | DIRECT | {"HF_HUB_OFFLINE": offline}) as server:
                assert server.get("/props").json["modalities"]["vision"] is sees
                if sees:
                    check_answers(server, "smolvlm", 1)
        assert hub.downloads() == ["m-Q8_0.gguf", "mmproj-m-f16.gguf"][: 1 + sees]


def test_a_projector_that_another_program_left_out_is_fetched(tmp_path):
    model = vision_models.write_gguf(tmp_path / "model.gguf", "smolvlm")
    projector = vision_models.write_projector(tmp_path / "mmproj.gguf", "smolvlm")
    with MockHub() as hub:
        hub.files = {"other/mmproj-F16.gguf": b"x", "other/m-F16.gguf": b"x"}
        hub.files |= {"own/mmproj-Q8_0.gguf": projector.read_bytes()}
        hub.files |= {"own/m-Q8_0.gguf": model.read_bytes()}
        hf_hub_download(REPO, "own/m-Q8_0.gguf", cache_dir=tmp_path, endpoint=hub.url, token=False)
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        with Server(REPO, env=env | DIRECT | {"HF_HUB_OFFLINE": "0"}) as server:
            check_answers(server, "smolvlm", 1)


def test_ollamas_store_gives_its_projector(tmp_path):
    machine = Machine(tmp_path)
    files = {
        "model": vision_models.write_gguf(tmp_path / "model.gguf", "smolvlm"),
        "projector": vision_models.write_projector(tmp_path / "mmproj.gguf", "smolvlm"),
    }
    layers = [
        machine.blob(file.read_bytes()) | {"mediaType": LAYER + kind}
        for kind, file in files.items()
    ]
    machine.tag("manifests/registry.ollama.ai/library/eyes/latest", {"layers": layers})
    with Server("eyes", env=machine.environment) as server:
        check_answers(server, "smolvlm", 1)


# ---- Files as people have them ----


def as_shown(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":
        image = Image.fromarray((np.array(image) // 257).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    pixels = np.array(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))
    return file_of(Image.fromarray(pixels))


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_as_pillow_shows_it(server, name):
    shown = scores(ask(server, question(as_shown(FILES[name])), 1))
    np.testing.assert_allclose(scores(ask(server, question(FILES[name]), 1)), shown, atol=0.005)


def claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + FIRST[24:29]
    return FIRST[:12] + header + struct.pack(">I", zlib.crc32(header)) + FIRST[33:]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        (data_url(b""), "not JPEG, PNG, WebP, GIF or BMP"),
        (data_url(file_of(picture(9, 9), "TIFF")), "is TIFF"),
        (data_url(FIRST[:2000]), "cut short"),
        (data_url(FILES["baseline"][:-300]), "JPEG that cannot be read"),
        (data_url(FILES["progressive"][:-300]), "JPEG that cannot be read"),
        (data_url(FILES["progressive"].rpartition(b"\xff\xc4")[0]), "JPEG that cannot be read"),
        (data_url(claiming(9000, 9000)), "--image-max-megapixels"),
        (data_url(file_of(picture(500, 2))), "over 200 times"),
        ("data:image/png;base64,@@@@", "not valid base64"),
        ("data:image/png;base64", "data URL must start"),
        ("picture.png", "must be a data URL"),
    ],
    ids=range(11),
)
def test_a_bad_image_is_a_400_that_says_why(server, url, words):
    assert words in refusal(server, user([by_url(url)]))


@pytest.mark.parametrize("name", ["baseline", "progressive"])
def test_a_jpeg_that_lacks_only_its_end_marker_is_whole(server, name):
    assert scores(ask(server, question(FILES[name][:-2]))) == scores(
        ask(server, question(FILES[name]))
    )


def test_bare_base64_and_a_wrong_label_give_the_same_image(server):
    bare = data_url(FIRST).partition(",")[2]
    expected = scores(ask(server, user([by_url(data_url(FIRST))])))
    for url in (bare, f"data:application/pdf;base64,{bare}"):
        assert scores(ask(server, user([by_url(url)]))) == expected


def test_damaged_files_are_read_or_refused(server):
    dice, statuses = np.random.default_rng(1), set()
    for file in [*FILES.values()] * 5:
        damaged = bytearray(file)
        damaged[dice.integers(4, min(len(file), 700))] = dice.integers(256)
        statuses.add(server.post(CHAT, {"messages": question(damaged), "max_tokens": 1}).status)
    assert statuses == {200, 400}


@pytest.mark.parametrize("kind", KINDS)
def test_limits(folders, servers, kind):
    with Server(folders[kind], "--max-images", 2, "--image-max-tokens", 16) as server:
        assert "at most 2 images" in refusal(server, question(FIRST, FIRST, FIRST))
        assert ask(server, question(FIRST, SECOND))["choices"]
        assert 0 < encoded_tokens(server) <= 2 * 16


@pytest.mark.parametrize(("kind", "tokens"), [("smolvlm", 16), ("qwen35", 4096)])
def test_low_detail_is_a_lower_limit_for_that_image(tmp_path, kind, tokens):
    model = vision_models.write_folder(tmp_path / "model", kind)
    processor = json.loads((model / "preprocessor_config.json").read_text())
    if kind == "qwen35":  # Its cells are 8 pixels wide.
        processor["size"]["longest_edge"] = 600 * 600
    (model / "preprocessor_config.json").write_text(json.dumps(processor))
    url = data_url(file_of(picture(560, 560)))

    def chat(detail):
        return user([{"type": "image_url", "image_url": {"url": url, "detail": detail}}])

    def count(server, detail):
        parts = [{"type": "input_image", "image_url": url, "detail": detail}]
        return server.ask("/v1/responses/input_tokens", input=user(parts))["input_tokens"]

    with (
        Server(model, "--image-max-tokens", 16384) as server,
        Server(model, "--image-max-tokens", tokens) as limited,
    ):
        assert count(server, "low") == count(limited, "auto") < count(server, "high")
        assert "detail" in refusal(server, chat("some"))
        if kind == "smolvlm":
            high, low = (scores(ask(server, chat(detail))) for detail in ["high", "low"])
            assert high != low == scores(ask(limited, chat(None)))


@pytest.mark.parametrize("kind", KINDS)
def test_an_images_token_in_a_message_stays_text(servers, kind):
    assert ask(servers[kind], question(FIRST, text=vision_models.MARKS[kind][0]))["choices"]


def test_urls_are_fetched_only_when_allowed(folders, server, tmp_path):
    fetched = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_response({"/moved": 302, "/local": 302, "/gone": 404}.get(self.path, 200))
            self.send_header("Location", "/" if self.path == "/moved" else local)
            self.end_headers()
            self.wfile.write(bytes(33 << 20) if self.path == "/vast" else FIRST)

    (tmp_path / "image.png").write_bytes(FIRST)
    local = (tmp_path / "image.png").as_uri()
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}"
        assert "--allow-image-urls" in refusal(server, user([by_url(url)]))
        assert not fetched
        with Server(folders["qwen35"], *EXACT, "--allow-image-urls", env=DIRECT) as fetcher:
            messages = user([by_url(f"{url}/moved"), {"type": "text", "text": QUESTION}])
            assert scores(ask(fetcher, messages)) == scores(ask(server, question(FIRST)))
            assert "within 32 MiB" in refusal(fetcher, user([by_url(f"{url}/vast")]))
            assert "could not be fetched" in refusal(fetcher, user([by_url(f"{url}/gone")]))
            assert "could not be fetched" in refusal(fetcher, user([by_url(f"{url}/local")]))
            assert "reads no files" in refusal(fetcher, user([by_url(local)]))
        site.shutdown()


# ---- The APIs ----


def block(file):
    source = {"type": "base64", "media_type": "image/png", "data": encoded(file)}
    return {"type": "image", "source": source}


@pytest.mark.parametrize("kind", KINDS)
def test_every_api_gives_the_same_answer(servers, kind):
    server = servers[kind]
    expected, other = (
        ask(server, question(file), 12)["choices"][0]["message"]["content"]
        for file in (FIRST, SECOND)
    )
    assert expected != other
    parts = [
        {"type": "input_image", "image_url": data_url(FIRST)},
        {"type": "input_text", "text": QUESTION},
    ]
    reply = server.ask("/v1/responses", input=user(parts), temperature=0, max_output_tokens=12)
    assert reply["output"][0]["content"][0]["text"] == expected
    blocks = [block(FIRST), {"type": "text", "text": QUESTION}]
    reply = server.ask("/v1/messages", messages=user(blocks), temperature=0, max_tokens=12)
    assert reply["content"][0]["text"] == expected
    counted = server.ask("/v1/messages/count_tokens", messages=user(blocks))["input_tokens"]
    assert counted == ask(server, question(FIRST))["usage"]["prompt_tokens"]
    ollama = {"model": kind, "stream": False, "options": {"temperature": 0, "num_predict": 12}}
    images = {"images": [encoded(FIRST)]}
    reply = server.ask("/api/chat", messages=[user(QUESTION)[0] | images], **ollama)
    assert reply["message"]["content"] == expected
    reply = server.ask("/api/generate", prompt=QUESTION, **images, **ollama)
    assert reply["response"] == expected
    assert server.ask("/api/generate", prompt="And?", context=reply["context"], **images, **ollama)
    assert "vision" in server.ask("/api/show", model=kind)["capabilities"]
    assert server.get("/props").json["modalities"]["vision"] is True


def test_images_in_tool_results_follow_their_calls(server):
    def answer(*results):
        calls = [{"type": "tool_use", "id": name, "name": "look", "input": {}} for name in "ab"]
        blocks = [
            {"type": "tool_result", "tool_use_id": name, "content": [block(file)]}
            for name, file in results
        ]
        messages = [*user("Look."), {"role": "assistant", "content": calls}, *user(blocks)]
        return server.ask("/v1/messages", messages=messages, temperature=0, max_tokens=24)[
            "content"
        ]

    expected = answer(("a", FIRST), ("b", SECOND))
    assert answer(("b", SECOND), ("a", FIRST)) == expected
    assert answer(("a", SECOND), ("b", FIRST)) != expected


# ---- Exactness and reuse ----

CHATS = [
    question(FIRST),
    question(SECOND),
    question(SECOND, FIRST),
    user("No image."),
    question(FIRST),
]
WAYS = {
    "batched": ["-t", 2, "--spec", "off"],
    "chunked": ["--prefill-policy", "fixed", "--prefill-chunk", 7],
    "unshared": ["--kv-reuse", "off"],
    "paused": ["-c", 1600],
    "guessed": ["--spec-fixed"],
    "staged": ["--stages", 2],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_bits_do_not_depend_on_how_it_is_run(folders, servers, kind, way):
    """A request's choices advance together, so two that outgrow the pool always bring a pause."""
    steps, choices = (800, 2) if way == "paused" else (60, 1)
    more = {"ignore_eos": True}
    expected = [scores(ask(servers[kind], chat, steps, **more)) for chat in CHATS]
    flags = ["--batch-wait-ms", 200, *WAYS[way]]
    with Server(folders[kind], *EXACT, *flags) as server, ThreadPoolExecutor(len(CHATS)) as pool:
        replies = list(pool.map(lambda chat: ask(server, chat, steps, n=choices, **more), CHATS))
        for choice in range(choices):
            assert [scores(reply, choice) for reply in replies] == expected
        if way == "paused":
            assert counter(server, "pauses_total") > 0
        if way == "guessed":
            assert counter(server, "spec_proposed_tokens_total") > 0
        if way == "staged":
            assert server.get("/v1/topology").json["stages"][1]["timings"]["steps"] > 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_draft_model_and_the_mtp_head_guess_after_an_image(folders, servers, kind):
    expected = scores(ask(servers[kind], question(FIRST), 60, ignore_eos=True))
    flags = ["--spec", "mtp"]
    if kind == "smolvlm":
        flags = ["--spec", "draft", "--model-draft", folders[kind]]
    for stages in ([], WAYS["staged"]):
        with Server(folders[kind], *EXACT, "--spec-fixed", *flags, *stages) as server:
            assert scores(ask(server, question(FIRST), 60, ignore_eos=True)) == expected
            assert counter(server, "spec_proposed_tokens_total") > 0


def test_text_is_served_while_an_image_is_encoded_and_leaving_stops_that(folders):
    files = [file_of(picture(9, 9, seed)) for seed in range(32)]
    with Server(folders["smolvlm"], "--device", "reference") as server:
        with server.send(CHAT, {"messages": question(*files), "max_tokens": 1}):
            wait_for(lambda: encoded_tokens(server) > 0)
            assert ask(server, user("Hello"), 1)["choices"]
        wait_for(lambda: not server.busy_slots())
        assert encoded_tokens(server) < len(files) * 90


def follow_up(messages):
    return [*messages, {"role": "assistant", "content": "A slope."}, *user("Why?")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_follow_up_reuses_its_kv_and_encodes_nothing(folders, servers, kind):
    with Server(folders[kind], *EXACT) as server:
        first = ask(server, question(FIRST))["usage"]["prompt_tokens"]
        rows = encoded_tokens(server)
        reply = ask(server, follow_up(question(FIRST)))
        assert cached(reply) > first - 48
        assert encoded_tokens(server) == rows > 48
        assert scores(reply) == scores(
            ask(servers[kind], follow_up(question(FIRST)), cache_salt="x")
        )
        assert cached(ask(server, question(SECOND))) < 12
        assert cached(ask(server, question(FIRST), cache_salt="other")) == 0
        assert encoded_tokens(server) == 3 * rows


@pytest.mark.parametrize("kind", KINDS)
def test_kv_on_disk_is_keyed_by_the_image_and_the_projector(tmp_path, kind):
    model = vision_models.write_gguf(tmp_path / "model.gguf", kind)

    def run(seed, file):
        projector = vision_models.write_projector(tmp_path / "mmproj.gguf", kind, seed=seed)
        flags = ["--mmproj", projector, "--image-max-tokens", 100, "-v"]
        flags += ["--disk-cache-min-tokens", 64]
        with Server(model, *flags, env={"BATON_CACHE_DIR": str(tmp_path / "cache")}) as server:
            server.wait_for_log("the disk cache is ready")
            reply = ask(server, question(file, text="Tell me all about it. " * 8))
            return scores(reply), cached(reply), encoded_tokens(server)

    expected, reused, rows = run(0, FIRST)
    assert (reused, rows > 0) == (0, True)
    again, reused, encoded_again = run(0, FIRST)
    assert (again, reused > rows, encoded_again) == (expected, True, 0)
    assert run(0, SECOND)[1] == 0
    assert run(7, FIRST)[1] == 0


def test_an_image_that_starts_at_the_end_of_a_page_shares_no_row_with_another(servers):
    """The lengths put its first row at each place in a page."""
    server = servers["smolvlm"]
    for length in range(32):
        text = {"type": "text", "text": "q" * length}
        first, second = (user([text, by_url(data_url(file))]) for file in (FIRST, SECOND))
        ask(server, first, 1, cache_salt="edges")
        fresh = scores(ask(server, second, 1, cache_salt=f"edge {length}"))
        assert scores(ask(server, second, 1, cache_salt="edges")) == fresh


def test_an_image_that_cannot_be_read_does_not_end_a_conversation(server):
    later = [{"role": "assistant", "content": "No."}, *question(FIRST)]
    note = "[An image was attached here, but it could not be read.]\n"
    noted = scores(ask(server, user(note + QUESTION) + later))
    for file in (SECOND[: len(SECOND) // 2], b"<svg/>"):
        assert server.post(CHAT, {"messages": question(file)}).status == 400
        assert scores(ask(server, question(file) + later)) == noted


def test_an_image_may_come_as_a_file(server):
    part = {"type": "file", "file": {"filename": "a.png", "file_data": data_url(FIRST)}}
    as_file = user([part, {"type": "text", "text": QUESTION}])
    assert scores(ask(server, as_file)) == scores(ask(server, question(FIRST)))


def test_an_image_where_the_template_has_no_place_for_one_becomes_a_note(folders):
    template = (
        "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
        "{{ raise_exception('no') if m.role != 'user' }}{% for part in m.content %}"
        "{{ part.text or '<|image_pad|>' }}{% endfor %}{% endif %}{% endfor %}"
    )
    note = "[An image was attached here, where this model cannot see one.]"
    with Server(folders["qwen35"], *EXACT, "--chat-template", template) as server:
        for role in ("system", "assistant"):
            shown, noted = (
                scores(ask(server, [{"role": role, "content": content}, *question(FIRST)]))
                for content in ([by_url(data_url(SECOND))], note)
            )
            assert shown == noted
