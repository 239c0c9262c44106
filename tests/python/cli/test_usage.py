"""Suggestions, other servers' flags, the man page and the completions."""

import re
import subprocess
from pathlib import Path

import pexpect
import pytest

from support.command import baton
from support.mock_hub import REPO, MockHub
from support.models import tiny_encoders
from support.paths import BUILD
from support.serving import COMPLETE, PATIENCE, Server, program, user


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        (["serve", "--prot", "1"], "did you mean --port?"),
        (["serve", "--ctx", "1"], "did you mean --ctx-size?"),
        (["serve", "-host", "x"], "did you mean --host?"),
        (["serve", "--np=1"], "did you mean --parallel?"),
        (["serve", "--xylophone"], "unknown flag --xylophone"),
        (["serve", "--" + "x" * 999], "x" * 50),
        (["pull", "--prot"], "unknown flag --prot"),
        (["sevre"], "did you mean serve?"),
    ],
)
def test_suggestions(arguments, ending):
    done = baton(*arguments)
    assert done.returncode == 2 and done.stderr.splitlines()[0].endswith(ending)


def settings(server):
    properties = server.get("/props").json
    defaults = properties["default_generation_settings"]
    return defaults["params"] | properties | {"n_ctx": defaults["n_ctx"]}


def test_a_llama_server_script(tiny_model):
    flags = "-c 512 -np -1 -ngl 99 -fa --jinja -b 2048 -ub=512 --flash_attn on --cache-ram -1 "
    flags += "--n-cpu-moe 3 -ot exps=CPU -ts 1,1 --no-warmup --cont-batching --metrics -t -1 "
    flags += "--temp 0.25 --top_p 0.5 --top-k 7 --min-p 0.125 --reasoning-budget 0 -a pet "
    flags += "--draft-max 99 -lv 10 -dev none -n -2 --sleep-idle-seconds -1 --no-jinja --keep 5"
    with Server(tiny_model, *flags.split()) as server:
        expected = {"temperature": 0.25, "top_p": 0.5, "top_k": 7, "min_p": 0.125, "n_ctx": 512}
        assert settings(server).items() >= (expected | {"model_alias": "pet"}).items()
        (notice,) = re.findall("ignored.*", server.log)
        assert "-fa, --jinja, -ub" in notice


def test_a_vllm_script(tiny_model):
    flags = "--served-model-name pet --max-model-len 256 --max_num_seqs 3 --dtype bfloat16 -tp 1 "
    flags += (
        "--gpu-memory-utilization 0.9 --cpu-offload-gb 0 --kv-cache-dtype auto --enforce-eager "
    )
    flags += "--no-enable-prefix-caching --enable-auto-tool-choice --tool-call-parser hermes "
    flags += (
        "--reasoning-parser qwen3 --trust-remote-code --chat-template <{{messages[0].content}}> "
    )
    flags += '--speculative-config {"method":"ngram","num_speculative_tokens":3}'
    with Server(tiny_model, *flags.split()) as server:
        expected = {"model_alias": "pet", "n_ctx": 256, "total_slots": 3, "model_ftype": "F32"}
        assert settings(server).items() >= expected.items()
        assert server.ask("/apply-template", messages=user("x"))["prompt"] == "<x>"
        usages = [server.ask(COMPLETE, prompt="x" * 99, max_tokens=1)["usage"] for _ in range(2)]
        assert usages[1]["prompt_tokens_details"]["cached_tokens"] == 0
        assert server.post(COMPLETE, {"prompt": "x" * 256}).status == 400


@pytest.mark.parametrize(("length", "tokens"), [("2k", 2000), ("2K", 2048), ("auto", 4096)])
def test_vllms_lengths(tiny_model, length, tokens):
    with Server(tiny_model, "-c", 4096, "--max-model-len", length) as server:
        assert settings(server)["n_ctx"] == tokens


def test_flags_win_over_variables(tiny_model):
    variables = {"MODEL": str(tiny_model), "CTX_SIZE": "320", "N_PARALLEL": "2", "ALIAS": ""}
    environment = {f"LLAMA_ARG_{name}": value for name, value in variables.items()}
    with Server("-np=5", env=environment) as server:
        expected = {"model_alias": "tiny", "n_ctx": 320, "total_slots": 5}
        assert settings(server).items() >= expected.items()
    with Server(tiny_model, env={"LLAMA_ARG_HF_REPO": "absent/model"}) as server:
        assert len(server.get("/v1/models").json["data"]) == 1


@pytest.mark.parametrize(
    "setting",
    [
        "ROPE_SCALE=2",
        "YARN_EXT_FACTOR=1",
        "CONTEXT_SHIFT=1",
        "DOCKER_REPO=gemma3",
        "STATIC_PATH=/srv",
        "SPEC_SYNTH_LEN=2",
        "APIKEY=secret",
        "SKIP_CHAT_PARSING=true",
        "JINJA=perhaps",
        "NO_ENDPOINT_METRICS=0",
        "ENDPOINT_METRICS=off",
        "NO_MODELS_AUTOLOAD=1",
        "SPLIT_MODE=none",
    ],
)
def test_a_variable_that_may_matter_is_refused_by_name(setting):
    name, value = f"LLAMA_ARG_{setting}".split("=")
    done = baton("serve", "absent.gguf", "--port", 0, **{name: value})
    assert done.returncode == 2 and name in done.stderr and "secret" not in done.stderr


def test_a_variable_that_cannot_matter_gets_a_notice(tiny_model):
    settings = ["NO_MMAP=1", "NO_HOST=1", "CONTEXT_SHIFT=0", "AGENT=false", "NO_AGENT=1"]
    settings += ["JINJA=1", "LOG_COLORS=on", "SPEC_DRAFT_P_MIN=0.5", "ROPE_FREQ_BASE=0.0"]
    variables = dict(f"LLAMA_ARG_{setting}".split("=") for setting in settings)
    with Server(tiny_model, env=variables | {"LLAMA_ARG_UNHEARD_OF": ""}) as server:
        (notice,) = re.findall("no such setting: (.*)", server.log)
    assert set(notice.split(", ")) == set(variables)


def test_variables_that_are_switches_are_honoured(tiny_model):
    variables = {"NO_CACHE_PROMPT": "1", "KV_UNIFIED_PER_SLOT": "200", "MMPROJ_AUTO": "0"}
    with Server(tiny_model, env={f"LLAMA_ARG_{k}": v for k, v in variables.items()}) as server:
        usages = [server.ask(COMPLETE, prompt="x" * 99, max_tokens=1)["usage"] for _ in range(2)]
        assert usages[1]["prompt_tokens_details"]["cached_tokens"] == 0
        assert settings(server)["n_ctx"] == 200
    with MockHub() as hub:
        done = baton("serve", REPO, "--port", 0, LLAMA_ARG_OFFLINE="1", HF_ENDPOINT=hub.url)
        assert "not in the cache" in done.stderr and hub.requests == []
        done = baton("serve", REPO, "--port", 0, VLLM_USE_MODELSCOPE="True", HF_ENDPOINT=hub.url)
        assert "VLLM_USE_MODELSCOPE is not supported" in done.stderr and hub.requests == []


def test_vllms_dtype_auto_keeps_the_files_type(tiny_model):
    with Server(tiny_model, "--quant", "q4_0", "--dtype", "auto") as server:
        assert settings(server)["model_ftype"] == "F32"


def test_reranking_asks_for_a_reranker(tmp_path):
    reranker, embedder = (
        tiny_encoders.write_folder(tmp_path / name, name)
        for name in (next(iter(tiny_encoders.RERANKERS)), next(iter(tiny_encoders.EMBEDDERS)))
    )
    with Server(reranker, "--reranking") as server:
        assert len(server.ask("/v1/rerank", query="kelp", documents=["sea"])["results"]) == 1
    assert baton("serve", embedder, "--port", 0, "--reranking").returncode == 1


def test_vllms_list_of_keys(tiny_model):
    with Server(tiny_model, "--api-key", "sk-one", "sk-two", f"second={tiny_model}") as server:
        replies = {
            key: server.request("GET", "/v1/models", headers=f"Authorization: Bearer {key}\r\n")
            for key in ["sk-one", "sk-two", f"second={tiny_model}"]
        }
        assert [reply.status for reply in replies.values()] == [200, 200, 401]
        assert len(replies["sk-two"].json["data"]) == 2
        assert "sk-" not in server.log + Path(f"/proc/{server.process.pid}/cmdline").read_text()


@pytest.mark.parametrize("words", ["--api-key a sk-two", "m.gguf --api-key a sk-two/x"])
def test_what_could_be_a_key_or_a_model_is_refused_and_not_repeated(words):
    done = baton("serve", "--port", 0, *words.split(), HF_HUB_OFFLINE="1")
    assert done.returncode == 2 and "a key or a model" in done.stderr and "sk-" not in done.stderr


@pytest.mark.parametrize("flag", ["--api-key", "--served-model-name"])
def test_the_only_model_may_follow_such_a_flag(flag):
    done = baton("serve", "--port", 0, flag, "a", "acme/absent", HF_HUB_OFFLINE="1")
    assert done.returncode == 1 and "acme/absent (HF_HUB_OFFLINE is set)" in done.stderr


def test_server_defaults_sample_as_the_requests_fields_do(tiny_model, tiny_server):
    asked = {"prompt": "x", "max_tokens": 30, "seed": 1, "ignore_eos": True}
    fields = {"temperature": 1.5, "top_k": 9, "repeat_penalty": 1.5}
    with Server(tiny_model, "--temp", 1.5, "--top-k", 9, "--repeat-penalty", 1.5) as server:
        choices = server.ask(COMPLETE, **asked)["choices"]
    assert choices == tiny_server.ask(COMPLETE, **asked, **fields)["choices"]
    assert choices != tiny_server.ask(COMPLETE, **asked)["choices"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--control-vector", "x"], "--control-vector is not supported: steer"),
        (["--mirostat", "2"], "--mirostat is not supported: baton lacks"),
        (["--no-reasoning-preserve"], "in --chat-template-kwargs"),
        (["--spec-type", "ngram-mod,draft-eagle3"], "no 'draft-eagle3'"),
        (["--grammar", "x", "-j", "{}"], "cannot be combined with --grammar"),
        (["-j", "{"], "--json-schema: is not JSON"),
        (["-jf", "absent.json"], "--json-schema-file: absent.json"),
        (["--media-path", "absent"], "--media-path: absent: is no folder"),
        (["--rope-scale=2"], "--rope-scale is not supported"),
        (["--kv-cache-dtype", "fp8"], "--kv-cache-dtype: 'fp8' is not one of f16|q8_0"),
        (["--chat-template", "llama9"], "or name one of chatml, command-r"),
        (["--speculative-config", '{"method":"eagle","model":"x"}'], "needs a draft model"),
        (["--speculative-config", "{"], "--speculative-config: "),
        (["--gpu-memory-utilization", "0.3", "x"], "utilization: baton cannot keep to a share"),
        (["-ts", "1,0", "x"], "-ts: '1,0' keeps some GPUs free"),
        (["--no-models-autoload", "x"], "-autoload turns off what stays on here"),
        (["x", "--served-model-name", "a", "b"], "could be a name or a model"),
        (["--models-dir=absent", "--chat-template-file=x"], "not for those of --models-dir"),
        (["--max-num-seqs"], "--max-num-seqs: needs a value"),
    ],
)
def test_flags_that_would_change_the_output_are_refused(arguments, message):
    done = baton("serve", *arguments)
    assert done.returncode == 2 and message in done.stderr


def all_flags():
    commands = re.findall(r"^  (\w+) ", baton("--help").stdout, re.M)
    helps = "".join(baton(command, "--help").stdout for command in commands)
    return set(re.findall(r"^  (?:-\w+, )?(--[\w-]+)", helps, re.M))


def test_the_man_page_renders_without_warnings():
    command = [program("groff"), "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=300n"]
    done = subprocess.run(command, input=baton("manual").stdout, capture_output=True, text=True)
    assert done.stderr == "" and "$LLAMA_ARG_CTX_SIZE" in done.stdout
    assert all_flags() <= set(re.findall(r"--[\w-]+", done.stdout))


def test_every_foreign_flag_has_a_target_that_exists():
    targets = re.findall(r"^sets (\S+)", baton("manual").stdout.replace("\\-", "-"), re.M)
    assert len(targets) > 20 and set(targets) <= all_flags()


def complete(shell, line, folder):
    """What an interactive shell offers for a press of Tab."""
    script = folder / "_baton"
    script.write_text(baton("completions", shell).stdout)
    environment = {"PATH": f"{BUILD}:/usr/bin:/bin", "HOME": str(folder), "TERM": "dumb"}
    if shell == "fish":
        command = [program(shell), "-c", f"source {script}; complete -C '{line}'"]
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    flag, start = "--norc", f"source {script}"
    if shell == "zsh":
        flag, start = "-f", f"fpath+={folder}; autoload compinit; compinit -uD"
    with pexpect.spawn(program(shell), [flag], env=environment, timeout=PATIENCE) as child:
        child.sendline(f"{start}; echo ready$((1+1))")
        child.expect("ready2")
        child.send(f"{line}\t\x01echo \r")
        child.sendline("echo done$((1+1))")
        child.expect("done2")
        return child.before.decode()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("baton insp", "inspect"),
        ("baton serve --admis", "--admission-timeout"),
        ("baton serve --kv-reuse s", "session"),
        ("baton connect aid", "aider"),
    ],
)
def test_completions(shell, line, word, tmp_path):
    assert word in complete(shell, line, tmp_path)
