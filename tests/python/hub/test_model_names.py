"""Models named by a site, a URL or a revision, in every command."""

import json
import random
from pathlib import Path

import pytest
from huggingface_hub import scan_cache_dir, try_to_load_from_cache

from support.command import baton
from support.mock_hub import REPO, MockHub
from support.models import tiny_models, vision_models
from support.serving import COMPLETE, Server

WEIGHTS = b"GGUF" + random.Random(1).randbytes(300_000)
HALF = len(WEIGHTS) // 2
FILES = {"tiny-Q4_K_M.gguf": WEIGHTS, "tiny-Q8_0.gguf": b"8", "F16/my tiny-F16.gguf": b"16"}
SITE = f"https://huggingface.co/{REPO}"
OTHER_COMMIT = "b" * 40


@pytest.fixture
def hub():
    with MockHub() as mock:
        mock.files = dict(FILES)
        yield mock


@pytest.fixture
def environment(hub, tmp_path):
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "", "no_proxy": "127.0.0.1"}
    return variables | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": "", "HF_TOKEN": "secret"}


@pytest.fixture
def run(environment):
    """Returns what it printed; or, given `fails`, its message, which must hold that."""

    def command(*arguments, fails=None):
        done = baton(*arguments, **environment)
        assert bool(done.returncode) == bool(fails) and (fails or "") in done.stderr, done.stderr
        return done.stderr if fails else done.stdout.strip()

    return command


@pytest.mark.parametrize(
    ("words", "revision", "content"),
    [
        ([f"hf.co/{REPO}"], "main", WEIGHTS),
        ([f"hf.co/{REPO}:latest"], "main", WEIGHTS),
        ([f"huggingface.co/{REPO}:Q8_0"], "main", b"8"),
        ([f"{SITE}/"], "main", WEIGHTS),
        ([f"{SITE}?library=gguf"], "main", WEIGHTS),
        ([f"{SITE}/tree/v2"], "v2", WEIGHTS),
        ([f"{SITE}/tree/refs%2Fpr%2F1/F16"], "refs/pr/1", b"16"),
        ([f"{SITE}/blob/refs/pr/1/tiny-Q8_0.gguf"], "refs/pr/1", b"8"),
        ([f"{SITE}/resolve/main/F16/my%20tiny-F16.gguf?download=true"], "main", b"16"),
        ([f"hf.co/{REPO}/resolve/v2/tiny-Q8_0.gguf"], "v2", b"8"),
        (["ENDPOINT/acme/tiny/resolve/v2/tiny-Q8_0.gguf"], "v2", b"8"),
        ([f"{REPO}:Q8_0@v2"], "v2", b"8"),
        ([f"{REPO}@refs/pr/1:Q8_0"], "refs/pr/1", b"8"),
        ([f"{REPO}@{'a' * 40}"], "a" * 40, WEIGHTS),
        ([f"{REPO}:F16", "--revision", "v2", "-hff", "tiny-Q8_0.gguf"], "v2", b"8"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_each_form_of_name(hub, run, tmp_path, words, revision, content):
    hub.revisions = [revision]
    words = [word.replace("ENDPOINT", hub.url) for word in words]
    run("pull", *words, "--offline", fails="--offline is set")
    assert hub.requests == []
    path = run("pull", *words)
    assert Path(path).read_bytes() == content
    hub.requests.clear()
    assert run("pull", *words, "--offline") == path and hub.requests == []

    file = path.split(hub.commit + "/")[1]
    assert try_to_load_from_cache(REPO, file, tmp_path / "hub", revision) == path
    assert not scan_cache_dir(tmp_path / "hub").warnings
    listed = run("list", "--names")
    assert listed.endswith(f"@{revision}") == (revision != "main")
    assert run("pull", listed, "--offline") == path
    run("rm", words[0] if len(words) == 1 else listed)
    assert not Path(path).exists() and run("list", "--names") == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([f"{REPO}@absent"], "no such branch, tag or commit"),
        ([f"{REPO}@../../x"], "is not of the form"),
        ([f"{REPO}@"], "is not of the form"),
        ([f"{REPO}@a:Q8_0@b"], "is not of the form"),
        ([f"hf.co/{REPO}/tree/%2E%2E%2Fx"], "is not of the form"),
        ([f"hf.co/{REPO}/blob/main/README.md"], "one of Q4_K_M"),
        ([REPO, "--revision", "/etc"], "is no branch"),
        ([f"{REPO}@a", "--revision", "b"], "gives another"),
        (["m.gguf", "-hff", "m.gguf"], "needs a model on the Hub"),
    ],
)
def test_bad_names(run, tmp_path, words, message):
    run("pull", *words, fails=message)
    assert list(tmp_path.iterdir()) == []


def test_a_token_from_the_command_line(hub, run):
    run("serve", REPO, "--port", 0, "-hft", "flagged", fails="tiny-Q4_K_M.gguf")
    assert {r.token for r in hub.requests if r.origin == "hub"} == {"Bearer flagged"}


def test_revisions_leave_each_other_alone(hub, run):
    main = run("pull", REPO)
    hub.commit, hub.revisions, hub.files = OTHER_COMMIT, ["v2"], {"tiny-Q4_K_M.gguf": b"new"}
    assert Path(run("pull", f"{REPO}@v2")).read_bytes() == b"new"
    assert run("pull", REPO, "--offline") == main
    assert run("list", "--names").split() == [f"{REPO}:Q4_K_M", f"{REPO}:Q4_K_M@v2"]
    run("rm", f"{REPO}@v3", fails="is not on v3")
    run("rm", f"{REPO}@v2")
    assert run("list", "--names") == f"{REPO}:Q4_K_M" and Path(main).read_bytes() == WEIGHTS


def test_every_command_and_a_request_take_such_names(hub, run, environment, tmp_path):
    model = tiny_models.write_gguf(tmp_path / "m.gguf").read_bytes()
    hub.files = {"tiny-Q8_0.gguf": model, "tiny-F32.gguf": model}
    hub.revisions += ["v2"]
    file, url = f"{SITE}/resolve/v2/tiny-F32.gguf?download=true", f"{hub.cdn_url}/tiny-F32.gguf?a=b"
    words = [f"one=hf.co/{REPO}", f"two={file}", "-mu", url, "-md", f"{REPO}:F32@v2", "-c", 256]
    with Server(*words, env=environment) as server:
        names = {f"hf.co/{REPO}": "one", f"{REPO}:q8_0": "one", SITE: "one", file: "two"}
        for name, listed in (names | {f"{REPO}@v2": "two", f"hf.co/{REPO}:F32": "two"}).items():
            assert server.ask(COMPLETE, model=name, prompt="x", max_tokens=1)["model"] == listed
        third = server.get("/v1/models").json["data"][0]["id"]  # Flags' models come first.
        assert server.ask(COMPLETE, model=url, prompt="x", max_tokens=1)["model"] == third
        hub.requests.clear()
        for name in [f"{REPO}:Q2_K", f"{REPO}@v3", "hf.co/acme/other", hub.cdn_url + "/m.gguf"]:
            assert server.post(COMPLETE, {"model": name, "prompt": "x"}).status == 404
    for name in [file, url]:
        assert json.loads(run("inspect", name, "--json"))
        assert run("plan", name, "-c", 256)
        assert run("bench", name, "-w", "memory", "-r", 1, "-c", 256, "-t", 1)
        answer = run("run", name, "x", "-c", 256, "-t", 1, "--grammar", 'root ::= "yes"')
        assert answer == "yes"
    assert hub.requests == []


def test_projectors(hub, environment, tmp_path):
    hub.files = {
        "tiny-F32.gguf": vision_models.write_gguf(tmp_path / "m.gguf", "qwen35").read_bytes(),
        "mmproj-F16.gguf": vision_models.write_projector(tmp_path / "p", "qwen35").read_bytes(),
    }

    def sees(*words):
        with Server(*words, "-c", 256, env=environment) as server:
            return server.get("/props").json["modalities"]["vision"]

    assert not sees(REPO, "--no-mmproj") and hub.downloads() == ["tiny-F32.gguf"]
    for name in [REPO, f"{SITE}/blob/main/mmproj-F16.gguf", f"{hub.cdn_url}/mmproj-F16.gguf"]:
        assert sees(tmp_path / "m.gguf", "-mmu", name)
    assert not sees(REPO, "--no-mmproj")


# ---- Elsewhere: the mock's second origin ----


def whole(content, tag):
    def answer(handler):
        start = int((handler.headers["Range"] or "bytes=0-")[6:-1])
        headers = {"ETag": tag} if tag else {}
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        handler.reply(206 if start else 200, content[start:], headers)

    return answer


def half(tag):
    return lambda h: h.reply(200, WEIGHTS[:HALF], {"ETag": tag} if tag else {}, len(WEIGHTS))


def test_a_url_is_cached_listed_and_removed(hub, run):
    address = f"{hub.cdn_url}/tiny-Q4_K_M.gguf"
    url = address.replace("//", "//me:hush@") + "?signature=hush"
    run("inspect", url, fails="not in the cache")
    path = Path(run("pull", url))
    assert path.read_bytes() == WEIGHTS and "hush" not in str(path)
    assert all("secret" not in request.token for request in hub.requests)
    assert run("pull", url, "--offline") == str(path)
    assert run("list", "--names") == address
    assert "hush" not in run("pull", url.replace("tiny", "absent"), "--offline", fails="absent")
    assert "freeing 293 KiB" in run("rm", address) and not path.parent.exists()
    run("rm", address, fails="not in the cache")


def test_a_url_that_leads_to_the_hub_gets_no_token(hub, run):
    target = f"{hub.url}/{REPO}/resolve/main/tiny-Q4_K_M.gguf"
    hub.faults["short"] = [lambda h: h.reply(302, b"", {"Location": target})] * 2
    assert Path(run("pull", f"{hub.cdn_url}/short")).read_bytes() == WEIGHTS
    assert {(r.origin, r.token) for r in hub.requests} == {("hub", None), ("cdn", None)}


@pytest.mark.parametrize(
    ("tag", "later_tag", "resumes"), [("one", "one", True), ("one", "two", False), ("", "", False)]
)
def test_only_the_same_version_is_resumed(hub, run, tag, later_tag, resumes):
    url, content = f"{hub.cdn_url}/m.gguf", WEIGHTS if resumes else WEIGHTS[:4] + WEIGHTS[:3:-1]
    hub.faults["m.gguf"] = [whole(WEIGHTS, tag), half(tag), lambda h: h.reply(403)]
    assert "HF_TOKEN" not in run("pull", url, fails="HTTP 403")
    assert "(incomplete)" in run("list")
    hub.faults["m.gguf"] = [whole(content, later_tag)] * 2
    assert Path(run("pull", url)).read_bytes() == content
    assert hub.ranges()[-1] == (f"bytes={HALF}-" if resumes else None)


def test_versions_are_never_mixed(hub, run):
    url, newer = f"{hub.cdn_url}/m.gguf", WEIGHTS[:-1] + b"!"
    hub.faults["m.gguf"] = [whole(WEIGHTS, "one"), half("one"), whole(newer, "two")]
    run("pull", url, fails="changed on the server")
    for content, tag, requests in [(newer, "two", 2), (newer, "two", 1), (WEIGHTS, "three", 2)]:
        hub.faults["m.gguf"] = [whole(content, tag)] * requests
        assert Path(run("pull", url)).read_bytes() == content and not hub.faults["m.gguf"]


def test_parts_pages_and_unknown_sizes(hub, run):
    hub.files = {f"m-0000{part}-of-00002.gguf": b"GGUF%d" % part for part in [1, 2]}
    first = Path(run("pull", f"{hub.cdn_url}/m-00001-of-00002.gguf"))
    assert {path.name: path.read_bytes() for path in first.parent.glob("*.gguf")} == hub.files

    hub.files["login"] = b"<html>"
    run("pull", f"{hub.cdn_url}/login", fails="no GGUF file")
    assert "login" not in run("list")

    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    hub.faults["stream"] = [lambda h: h.wfile.write(head + b"5\r\nGGUF!\r\n0\r\n\r\n")] * 2
    assert Path(run("pull", f"{hub.cdn_url}/stream")).read_bytes() == b"GGUF!"
