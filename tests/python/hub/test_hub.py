"""`baton pull` against a mock Hub, and sharing the cache with huggingface_hub."""

import fcntl
import json
import os
import pty
import random
import re
import shutil
import signal
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from huggingface_hub.utils import parse_ratelimit_headers

from support.mock_hub import REPO, MockHub, sha256
from support.paths import BUILD, ROOT
from support.serving import Server

BATON = BUILD / "baton"
WEIGHTS = random.Random(1).randbytes(300_000)
HALF = len(WEIGHTS) // 2
GGUF = "tiny-Q4_K_M.gguf"
FOLDER = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b"{}",
    "tokenizer_config.json": b"",
    "generation_config.json": b"{\n}",
    "chat_template.jinja": b"{{ messages }}",
    "model.safetensors": WEIGHTS,
}
UNUSED = {"README.md": b"hi", "pytorch_model.bin": b"1", "consolidated.safetensors": b"2"}


@pytest.fixture
def hub():
    with MockHub() as mock:
        mock.files = {GGUF: WEIGHTS}
        yield mock


@pytest.fixture
def environment(hub, tmp_path):
    return {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub/models--acme--tiny"


@pytest.fixture
def pull(environment):
    """Returns the model's path; or, given `fails`, checks that the message holds it."""

    def run(name=REPO, *flags, fails=None, **variables):
        command = [BATON, "pull", name, *flags]
        done = subprocess.run(
            command, env=environment | variables, capture_output=True, text=True, timeout=120
        )
        run.log = done.stderr
        assert done.returncode == (1 if fails else 0), done.stderr
        assert (fails or "") in done.stderr
        return Path(done.stdout.strip())

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def listed(environment):
    command = [BATON, "list", "--names"]
    return subprocess.check_output(command, env=environment, text=True, timeout=120).split()


def leave_partial(cache, content):
    (cache / "blobs").mkdir(parents=True)
    (cache / f"blobs/{sha256(WEIGHTS)}.incomplete").write_bytes(content)


# ---- Which files ----


def test_a_folder_gets_only_what_it_needs(hub, pull):
    hub.files = UNUSED | FOLDER
    assert contents(pull()) == FOLDER
    assert "model.safetensors: 100% of 293 KiB" in pull.log and "\r" not in pull.log
    hub.requests.clear()
    pull(f"{REPO}:Q4_0")
    assert hub.downloads() == []
    pull(f"{REPO}:Q4_K_M", fails="one of none, q8_0, q4_0")


def test_an_embedder_gets_its_modules(hub, pull):
    names = ["modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"]
    names += ["1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"]
    wanted = FOLDER | {name: name.encode() for name in names}
    hub.files = wanted | {"2_Dense/pytorch_model.bin": b"1", "onnx/config.json": b"2"}
    folder = pull()
    assert sorted(hub.downloads()) == sorted(name for name in wanted if wanted[name])
    assert {name: (folder / name).read_bytes() for name in wanted} == wanted


def test_shards_come_from_the_index(hub, pull):
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}}
    wanted = FOLDER | {"1.safetensors": b"one", "2.safetensors": b"two"}
    wanted["model.safetensors.index.json"] = json.dumps(index).encode()
    del wanted["model.safetensors"]
    hub.files = wanted | UNUSED
    assert contents(pull()) == wanted
    assert sorted(hub.downloads()) == sorted(name for name in wanted if wanted[name])
    hub.files["model.safetensors.index.json"] = b'{"weight_map": {"a": "../../x"}}'
    hub.commit = "b" * 40
    pull(fails="it has no ../../x")


QUANTS = [
    "mmproj-Q4_K_M.gguf",
    "mtp-Q4_K_M.gguf",
    "imatrix.gguf",
    "Qwen3-0.6B-F16.gguf",
    "Qwen3-0.6B-BF16.gguf",
    "Qwen3-0.6B-IQ4_XS.gguf",
    "Qwen3-0.6B-UD-Q4_K_M.gguf",
    "Qwen3-0.6B-Q4_K_M.gguf",
    "Qwen3-0.6B-Q4_0_4_4.gguf",
    "qwen3 #1_q5_0.gguf",
]


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        ("", "Qwen3-0.6B-Q4_K_M.gguf"),
        (":f16", "Qwen3-0.6B-F16.gguf"),
        (":UD-Q4_K_M", "Qwen3-0.6B-UD-Q4_K_M.gguf"),
        (":Q5_0", "qwen3 #1_q5_0.gguf"),
        (":Qwen3-0.6B-BF16.gguf", "Qwen3-0.6B-BF16.gguf"),
    ],
)
def test_choosing_a_quant(hub, pull, suffix, expected):
    hub.files = {name: name.encode() for name in QUANTS}
    assert pull(REPO + suffix).read_text() == expected
    assert hub.downloads() == [expected]


@pytest.mark.parametrize(
    "best", ["UD-Q4_K_XL", "IQ4_XS", "MXFP4_MOE", "NVFP4", "UD-Q6_K_XL", "Q8_0"]
)
def test_few_bits_come_before_floats(hub, pull, best):
    names = [f"m-{quant}.gguf" for quant in {"BF16", "F16", "UD-IQ1_S", "Q8_0", best}]
    hub.files = {name: name.encode() for name in names}
    assert pull().name == f"m-{best}.gguf"


def test_a_wrong_quant_lists_the_right_ones(hub, pull):
    hub.files = {name: b"x" for name in QUANTS}
    choices = "F16, BF16, IQ4_XS, Qwen3-0.6B-UD-Q4_K_M, Q4_K_M, Q4_0_4_4, q5_0"
    pull(f"{REPO}:Q4_0", fails=f"one of {choices}\n")
    hub.files = {"a.gguf": b"a", "b.gguf": b"b"}
    pull(fails="one of a, b\n")
    hub.files = {"mmproj-F16.gguf": b"x"} | UNUSED
    pull(fails="no GGUF model and no model.safetensors")
    hub.files["adapter_config.json"] = b"{}"
    pull(fails="is a LoRA adapter")
    hub.files["only.gguf"] = b"x"
    assert pull().name == "only.gguf"


@pytest.mark.parametrize(
    "side_file",
    [
        "eagle3-m-Q4_K_M.gguf",
        "dflash-m-Q4_K_M.gguf",
        "DSpark-m-Q4_K_M.gguf",
        "m-dspark-Q4_K_M.gguf",
        "m-mtp-Q4_K_M.gguf",
        "m-DFlash2-Q4_K_M.gguf",
        "drafts/m.EAGLE3.Q4_K_M.gguf",
        "m.imatrix.gguf",
    ],
)
def test_a_side_file_is_not_the_model(hub, pull, environment, side_file):
    hub.files = {side_file: b"side"}
    pull(fails="no GGUF model")
    hub.files["the-whole-model-imatrix-Q8_0.gguf"] = b"model"
    pull(f"{REPO}:Q4_K_M", fails="one of Q8_0\n")
    assert pull().read_text() == "model"
    assert pull(f"{REPO}:{side_file}").read_text() == "side"
    assert pull(HF_HUB_OFFLINE="1").read_text() == "model"
    assert listed(environment) == [f"{REPO}:Q8_0"]


@pytest.mark.parametrize(
    "name",
    [
        "m-MTP-Q4_K_M",
        "MTP/m-Q4_K_M",
        "m-Q4_K_M-DSpark",
        "draft-m-Q4_K_M",
        "EAGLE-m-Q4_K_M",
        "m-0.5B-DRAFT-Q4_K_M",
        "drafts/m-Q4_K_M",
        "m.eagle2.Q4_K_M",
    ],
)
def test_what_may_be_a_draft_is_taken_only_alone_or_by_name(hub, pull, name):
    hub.files = {f"{name}.gguf": b"doubtful"}
    assert pull().read_text() == "doubtful"
    hub.files["the-whole-model-Q8_0.gguf"] = b"model"
    assert pull().read_text() == "model"
    pull(f"{REPO}:Q4_K_M", fails=f"one of {name}, Q8_0\n")
    assert pull(f"{REPO}:{name}").read_text() == "doubtful"


@pytest.mark.parametrize(
    ("model", "others"),
    [
        ("Eagle-7B-Q4_K_M", ["Eagle-7B-Q8_0", "vocab"]),
        ("Eagle-7B-Q8_0", ["draft-Eagle-7B-Q4_0", "Eagle-7B-MTP-Q4_K_M"]),
        ("m-DRAFT-0.5B-Q4_0", ["m-DRAFT-0.5B-F16"]),
        ("Beagle-Draftsman-Q4_0", ["m-Q8_0"]),
        ("a-whole-model-with-no-type", ["draft-m-Q4_0"]),
    ],
)
def test_a_drafts_word_may_be_the_models_own(hub, pull, model, others):
    hub.files = {f"{name}.gguf": name.encode() for name in [*others, model]}
    assert pull().read_text() == model


def test_split_files_in_a_folder(hub, pull):
    parts = {f"m-Q8_0-0000{part}-of-00003.gguf": bytes([part]) for part in (3, 1, 2)}
    hub.files = {f"Q8_0/{name}": content for name, content in parts.items()}
    first = pull()
    assert first.name == "m-Q8_0-00001-of-00003.gguf" and contents(first.parent) == parts
    del hub.files["Q8_0/m-Q8_0-00002-of-00003.gguf"]
    pull(fails="it has no Q8_0/m-Q8_0-00002-of-00003.gguf")


# ---- Refusals that come before the weights ----


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "unheard-of"}, 'its architecture is "unheard-of"'),
        ({"model_type": "llama", "quantization_config": {"quant_method": "hqq"}}, "hqq"),
    ],
)
def test_an_unsupported_model(hub, pull, config, message):
    hub.files = FOLDER | {"config.json": json.dumps(config).encode()}
    pull(fails=message)
    assert hub.downloads() == ["config.json"]


def test_a_model_that_cannot_fit(hub, pull):
    hub.files = FOLDER
    hub.overrides["model.safetensors"] = {"size": 1 << 60}
    pull(REPO, "--quant", "q4_0", fails="will not fit on disk: it needs 1.0 EiB")
    assert "will not fit in memory: it needs about 288 PiB" in pull.log
    assert hub.downloads() == ["config.json"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"path": "../../../up.gguf"}, "bad path"),
        ({"path": "/up.gguf"}, "bad path"),
        ({"path": "a/./b.gguf"}, "bad path"),
        ({"path": "a\x1b[2J.gguf"}, "bad path"),
        ({"size": -1}, "bad path or size"),
        ({"lfs": {"oid": "../" * 21 + "x"}}, "no valid hash"),
        ({"lfs": {"oid": "*" * 64}}, "set HF_TOKEN"),
    ],
)
def test_a_bad_listing_never_reaches_the_disk(hub, pull, tmp_path, override, message):
    hub.overrides[GGUF] = override
    pull(fails=message)
    assert list(tmp_path.iterdir()) == []


def test_a_bad_commit_or_reply(hub, pull, tmp_path):
    hub.commit = "../" * 13 + "x"
    pull(fails="no valid commit")
    hub.faults["main"] = [lambda h: h.reply(200, b"<html>Sign in</html>")]
    pull(fails="not the Hub's JSON")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["tiny", "a/b/c", "../b", "a/..", "a--b/c", "a/b:", "a/b?c"])
def test_a_bad_name(hub, pull, name):
    pull(name, fails="owner/repo[:quant]")
    assert hub.requests == []


# ---- Transfers ----


def drop(handler):
    handler.reply(200, WEIGHTS[:HALF], length=len(WEIGHTS))


def status(code, **headers):
    return lambda h: h.reply(code, b"no", {"Retry-After": "0"} | headers)


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        ([drop], [None, HALF]),
        ([lambda h: h.reply(200, WEIGHTS[:HALF])], [None, HALF]),
        ([drop, lambda h: h.reply(200, WEIGHTS)], [None, HALF]),
        ([drop, status(206, **{"Content-Range": "bytes 5-6/7"})], [None, HALF, None]),
        ([drop, status(416)], [None, HALF, None]),
        ([status(429), status(503)], [None, None, None]),
    ],
    ids=["dropped", "short", "range-ignored", "wrong-range", "range-refused", "busy"],
)
def test_recovery(hub, pull, faults, ranges):
    hub.faults[GGUF] = list(faults)
    assert pull().read_bytes() == WEIGHTS
    assert hub.ranges() == [start and f"bytes={start}-" for start in ranges]
    assert hub.downloads() == [GGUF] * len(ranges)


@pytest.mark.parametrize(
    ("partial", "ranges"),
    [
        (WEIGHTS[:HALF], [f"bytes={HALF}-"]),
        (WEIGHTS, []),
        (WEIGHTS + b"x", [None]),
        (b"wrong", ["bytes=5-", None]),
    ],
    ids=["half", "whole", "too-long", "damaged"],
)
def test_resuming_an_earlier_run(hub, pull, cache, partial, ranges):
    leave_partial(cache, partial)
    assert pull().read_bytes() == WEIGHTS
    assert hub.ranges() == ranges
    assert os.listdir(cache / "blobs") == [sha256(WEIGHTS)]


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_wrong_hash(hub, pull, cache, name):
    hub.files = FOLDER
    hub.faults[name] = [lambda h: h.reply(200, FOLDER[name][::-1])]
    pull(fails=f"{name} arrived damaged")
    assert set(contents(cache / "blobs").values()) < set(FOLDER.values())
    pull(fails="not in the cache", HF_HUB_OFFLINE="1")
    assert contents(pull()) == FOLDER


@pytest.mark.parametrize(
    ("fault", "message", "requests"),
    [
        (status(404), "HTTP 404", 1),
        (status(401), "needs HF_TOKEN", 1),
        (status(403, **{"X-Error-Code": "GatedRepo"}), "gated", 1),
        (status(429), "too many requests", 5),
        (status(302, Location=f"/{GGUF}"), "too many redirects", 10),
        (lambda h: h.reply(200, WEIGHTS * 2), "more than the 300000 bytes", 1),
    ],
)
def test_giving_up(hub, pull, fault, message, requests):
    hub.faults[GGUF] = [fault] * 20
    pull(fails=message)
    assert len(hub.ranges()) == requests


def test_a_used_up_quota_is_waited_for(hub, pull):
    spare = {"RateLimit": '"resolvers";r=9;t=999'}
    used_up = {"RateLimit": '"resolvers";r=0;t=0', "Retry-After": "999"}
    hub.faults[GGUF] = [status(429, **spare), status(503, RateLimit='"api";r=0;t=999')]
    hub.faults[GGUF] += [status(429, **used_up)]
    assert pull().read_bytes() == WEIGHTS
    assert re.findall(r"trying again in (\S+) s", pull.log) == ["0", "0", "1"]


def test_quotas_are_read_as_huggingface_hub_reads_them(hub, pull):
    """Each asks for too long a wait, which the refusal names."""
    rng = random.Random(14)
    for _ in range(30):
        pieces = ['"api"', ";", "r", "=", rng.choice("007"), ";", "t", "="]
        pieces.append(str(rng.randrange(700, 10**6)))
        header = "".join(piece + rng.choice(["", "", " ", "\t"]) for piece in pieces)
        header = header[: rng.choice([None, None, rng.randrange(header.index("t"))])]
        headers = {rng.choice(["RateLimit", "ratelimit"]): header, "Retry-After": "699"}
        quota = parse_ratelimit_headers(headers)
        wait = quota.reset_in_seconds + 1 if quota and quota.remaining == 0 else 699
        hub.faults["main"] = [status(429, **headers)]
        pull(fails=f"asks for a wait of {wait} s")
    hub.faults["main"] = [status(429, RateLimit='"a";r=1;t=9999, "b";t=800;r=0, "c";r=0;t=3')]
    pull(fails="asks for a wait of 801 s")
    hub.faults["main"] = [status(503, **{"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"})]
    pull(fails="try again later")


@pytest.mark.parametrize("command", [["pull"], ["serve", "--port", "0"], ["run", "x"]])
def test_a_wait_can_be_interrupted(hub, environment, command):
    hub.faults["main"] = [lambda h: h.reply(429, headers={"RateLimit": '"api";r=0;t=300'})]
    with subprocess.Popen(
        [BATON, command[0], REPO, *command[1:]],
        env=environment,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        notice = next(line for line in process.stderr if "trying again" in line)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) in (0, -signal.SIGINT)
    assert "too many requests" in notice and "in 301 s" in notice and len(hub.requests) == 1


def test_a_redirect_cannot_name_a_local_file(hub, pull, tmp_path):
    (tmp_path / "local").write_bytes(WEIGHTS)
    hub.faults[GGUF] = [status(302, Location=(tmp_path / "local").as_uri())]
    pull(fails="refused to follow")


def test_a_terminal_gets_a_bar(environment):
    ours, theirs = pty.openpty()
    subprocess.run([BATON, "pull", REPO], env=environment, stderr=theirs, timeout=120, check=True)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", 0) as terminal:
        while GGUF.encode() not in shown:
            shown += terminal.read(4096)
    assert b"\r[################] 100% of 293 KiB" in shown


def test_waiting_for_another_download(hub, environment, cache):
    lock = cache.parent / ".locks" / cache.name / f"{sha256(WEIGHTS)}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = subprocess.Popen([BATON, "pull", REPO], env=environment, stderr=subprocess.PIPE)
        deadline = threading.Timer(120, process.kill)
        deadline.start()
        waited = any(b"waiting for another download" in line for line in process.stderr)
        deadline.cancel()
        (cache / "blobs").mkdir(parents=True, exist_ok=True)
        (cache / "blobs" / sha256(WEIGHTS)).write_bytes(WEIGHTS)
    process.communicate(timeout=120)
    assert waited and process.returncode == 0 and hub.downloads() == []


# ---- The environment ----


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_only_to_the_hub(hub, pull, tmp_path, source):
    (tmp_path / "token").write_bytes("\ufefffrom-file\r\n".encode())
    pull(HF_HOME=str(tmp_path), HF_TOKEN="from-variable" if source == "variable" else "")
    seen = {(request.origin, request.token) for request in hub.requests}
    assert seen == {("hub", f"Bearer from-{source}"), ("cdn", None)}


def test_the_token_does_not_follow_a_page_link(hub, pull):
    link = {"Link": f'<{hub.cdn_url}/next>; rel="next"'}
    hub.faults[hub.commit] = [lambda h: h.reply(200, b"[]", link)]
    hub.faults["/next"] = [lambda h: h.reply(200, json.dumps(hub.entries()).encode())]
    pull(HF_TOKEN="secret")
    assert [request.token for request in hub.requests if request.origin == "cdn"] == [None, None]


def test_an_expired_token_blocks_no_public_model(hub, pull, tmp_path):
    hub.refused_tokens = ["Bearer hf_old"]
    hub.files = FOLDER
    assert contents(pull(HF_TOKEN="hf_old")) == FOLDER
    assert pull.log.count("refused the token from HF_TOKEN") == 1 and "hf_old" not in pull.log
    assert [request.token for request in hub.requests if request.token] == ["Bearer hf_old"]
    (tmp_path / "token").write_text("hf_old")
    pull("acme/private", fails=f"refused the token from {tmp_path}/token", HF_HOME=str(tmp_path))
    hub.commit, hub.files = "b" * 40, {GGUF: WEIGHTS[:9]}
    hub.faults[GGUF] = [status(401)]
    pull(fails="the token gives no access to it\n", HF_TOKEN="hf_new")


def test_huggingface_hubs_other_variables(hub, pull):
    pull(fails="(TRANSFORMERS_OFFLINE is set)", TRANSFORMERS_OFFLINE="1")
    pull(HF_TOKEN="secret", HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert {request.token for request in hub.requests} == {None}
    pull(HUGGING_FACE_HUB_TOKEN="older")
    assert hub.requests[-1].token == "Bearer older"


def test_a_mirrors_password_is_not_logged(hub, pull):
    pull("acme/absent", fails=hub.url, HF_ENDPOINT=hub.url.replace("//", "//me:hunter2@"))
    assert "hunter2" not in pull.log


def test_only_a_download_needs_a_sound_token(pull, environment):
    path = pull()
    assert pull(HF_TOKEN="two words", HF_HUB_OFFLINE="1") == path
    assert listed(environment | {"HF_TOKEN": "two words"}) == [f"{REPO}:Q4_K_M"]


def test_bad_variables(pull, tmp_path):
    (tmp_path / "token").write_text("wide", encoding="utf-16-le")
    pull(fails="token: is UTF-16", HF_HOME=str(tmp_path), HF_TOKEN="")
    pull(fails="HF_TOKEN", HF_TOKEN="a\r\nHeader: b")
    pull(fails="HF_ENDPOINT", HF_ENDPOINT="nonsense")


def test_where_the_cache_is(pull, tmp_path):
    variables = {}
    for name, tail in [
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HUB_CACHE", ""),
    ]:
        variables[name] = f"~/{name}"
        assert pull(**variables).parents[3] == tmp_path / name / tail


def test_a_proxy(hub, pull):
    with MockHub() as behind:
        hub.files = {"config.json": b"{}"}
        pull(fails="no GGUF model", HF_ENDPOINT=behind.url + "/", http_proxy=hub.url)
        assert behind.requests == []


def test_certificates(hub, pull, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "trusted/hub.pem"
    certificate.parent.mkdir()
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=hub"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", certificate.parent], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with MockHub(context) as secure:
        secure.files = hub.files
        pull(fails="SSL_CERT_FILE", HF_ENDPOINT=secure.url)
        trusted = {"HF_ENDPOINT": secure.url, "SSL_CERT_DIR": str(certificate.parent)}
        secure.faults[GGUF] = [status(302, Location=f"{hub.cdn_url}/{GGUF}")]
        pull(fails=f"{hub.cdn_url}/{GGUF}: refused to follow", **trusted)
        pull(**trusted)
        for name in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]:
            pull(HF_ENDPOINT=secure.url, **{name: str(certificate)})


# ---- The cache ----


def test_offline(hub, pull):
    hub.files = FOLDER
    pull(fails="(HF_HUB_OFFLINE is set): it is not in the cache", HF_HUB_OFFLINE="yes")
    folder = pull(HF_HUB_OFFLINE="0")
    hub.requests.clear()
    assert pull(HF_HUB_OFFLINE="True") == folder
    (folder / "chat_template.jinja").resolve().unlink()
    pull(fails="chat_template.jinja is not in the cache", HF_HUB_OFFLINE="1")
    assert hub.requests == []
    assert contents(pull()) == FOLDER


def test_an_update_reuses_blobs_and_moves_the_branch_last(hub, pull):
    hub.files = FOLDER
    old = pull()
    hub.commit, hub.files = "b" * 40, FOLDER | {"tokenizer.json": b"{ }"}
    hub.faults["tokenizer.json"] = [status(404)]
    pull(fails="HTTP 404")
    assert pull(HF_HUB_OFFLINE="1") == old
    hub.requests.clear()
    assert contents(pull()) == hub.files and hub.downloads() == ["tokenizer.json"]
    assert pull(HF_HUB_OFFLINE="1").name == hub.commit


def test_an_update_takes_along_the_files_that_have_not_changed(hub, pull, environment):
    hub.files = {GGUF: WEIGHTS, "tiny-Q8_0.gguf": b"other", "model.onnx": b"onnx"}
    python_client(environment, "snapshot_download(REPO)")
    hub.commit, hub.files = "b" * 40, hub.files | {GGUF: b"newer"}
    assert contents(pull().parent) == hub.files


def test_a_pull_overwrites_no_edit(hub, pull):
    hub.files = FOLDER
    folder = pull()
    edits = {"config.json": b'{"model_type": "llama", "rope_theta": 5}', "tokenizer.json": b"1"}
    edits["model.safetensors"] = b"my own weights"
    (folder / "config.json").unlink()
    (folder / "model.safetensors").unlink()
    for name, content in edits.items():
        (folder / name).write_bytes(content)
    for offline in "10":
        assert contents(pull(HF_HUB_OFFLINE=offline)) == FOLDER | edits
        assert pull.log.count("has been changed, and is used as it is") == 3


def test_a_pull_mends_weights_that_were_cut_short(pull):
    os.truncate(pull(), HALF)
    pull(fails="not in the cache", HF_HUB_OFFLINE="1")
    assert pull().read_bytes() == WEIGHTS


def python_client(environment, code):
    program = f"from huggingface_hub import *; REPO = {REPO!r}; {code}"
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, env=environment | quiet, text=True, timeout=120).split()


def test_huggingface_hub_reads_our_cache(hub, pull, environment):
    hub.files = FOLDER
    folder = pull()
    hub.requests.clear()
    code = (
        "print(snapshot_download(REPO, local_files_only=True), snapshot_download(REPO));"
        "scan = scan_cache_dir(); print(len(scan.warnings), scan.size_on_disk)"
    )
    size = sum(map(len, FOLDER.values()))
    assert python_client(environment, code) == [str(folder), str(folder), "0", str(size)]
    assert hub.downloads() == []


def test_we_read_the_cache_of_huggingface_hub(hub, pull, environment, cache):
    hub.files = FOLDER | {f"Q8_0/{GGUF}": b"gguf"}
    (folder,) = python_client(environment, "print(snapshot_download(REPO))")
    hub.requests.clear()
    for _ in ("with its saved listing", "from the snapshot alone"):
        assert pull(f"{REPO}:none", HF_HUB_OFFLINE="1") == Path(folder)
        assert pull(HF_HUB_OFFLINE="1") == Path(folder, "Q8_0", GGUF)
        shutil.rmtree(cache / "trees", ignore_errors=True)
    pull(f"{REPO}:none")
    assert hub.downloads() == []


@pytest.mark.parametrize("left_out", ["tokenizer_config.json", "generation_config.json"])
def test_what_another_program_left_out_is_fetched(hub, pull, environment, tiny_model, left_out):
    hub.files = contents(tiny_model) | {"generation_config.json": b'{"top_k": 7}'}
    hub.files.setdefault("tokenizer_config.json", b"{}")
    names = sorted(set(hub.files) - {left_out})
    python_client(environment, f"[hf_hub_download(REPO, name) for name in {names}]")
    pull(fails=f"left it in the cache with no {left_out}", HF_HUB_OFFLINE="1")
    hub.requests.clear()
    with Server(REPO, env=environment) as server:
        assert server.get("/props").json["default_generation_settings"]["params"]["top_k"] == 7
    assert hub.downloads() == [left_out]
    assert not any("revision/main" in request.path for request in hub.requests)
    hub.requests.clear()
    with Server(REPO, env=environment):
        assert hub.requests == []


def test_without_the_hub_a_file_that_is_known_not_to_exist_is_not_missed(
    hub, environment, cache, tiny_model
):
    hub.files = {"tokenizer_config.json": b"{}"} | contents(tiny_model)
    hub.files.pop("generation_config.json", None)
    python_client(environment, f"[hf_hub_download(REPO, name) for name in {list(hub.files)}]")
    hub.faults[hub.commit] = [status(404)] * 2
    command = [BATON, "plan", REPO]
    refused = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert refused.returncode == 1 and re.search("no generation_config.*HTTP 404", refused.stderr)
    (cache / ".no_exist" / hub.commit).mkdir(parents=True)
    (cache / ".no_exist" / hub.commit / "generation_config.json").touch()
    subprocess.run(command, env=environment, check=True, capture_output=True, timeout=120)


def test_a_pull_brings_every_file_that_a_loader_reads(hub, pull):
    sources = [path for name in ("model", "text") for path in (ROOT / "src" / name).rglob("*.c")]
    pattern = re.compile(r'"([a-z_]+\.(?:json|txt|jinja))"')
    read = {name for path in sources for name in pattern.findall(path.read_text())}
    read.remove("adapter_config.json")
    assert len(read) > 10
    hub.files = dict.fromkeys(read, b"{}") | FOLDER
    assert set(contents(pull())) == set(hub.files)
