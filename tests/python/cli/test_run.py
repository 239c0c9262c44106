"""baton run, in a pipe and at a terminal."""

import os
import re
import subprocess

import pexpect
import pytest

from support.image_requests import FIRST, question
from support.models import vision_models
from support.paths import BUILD
from support.serving import CHAT, PATIENCE, Server, user

FLAGS = ["-t", "1", "--no-disk-cache"]


def run(model, *arguments, data=b""):
    command = [BUILD / "baton", "run", model, *FLAGS, *map(str, arguments)]
    return subprocess.run(command, input=data, capture_output=True, timeout=PATIENCE)


def served_answer(server, messages, **fields):
    reply = server.ask(CHAT, messages=messages, max_tokens=12, **fields)
    return reply["choices"][0]["message"]["content"]


@pytest.mark.parametrize(
    ("words", "data", "prompt"),
    [
        (["two", "words"], b"", "two words"),
        (["--", "-x"], b"", "-x"),
        ([], "\ufeffpiped é\r\n".encode(), "piped é"),
        (["Sum up."], b"a file\n", "a file\n\nSum up."),
    ],
)
def test_a_pipe_gets_the_servers_answer_alone(tiny_model, tiny_server, words, data, prompt):
    flags = ["-n", 12, "--seed", 5, "--temp", 1, "--system", "Be brief."]
    done = run(tiny_model, *flags, *words, data=data)
    messages = [{"role": "system", "content": "Be brief."}, *user(prompt)]
    expected = served_answer(tiny_server, messages, seed=5, temperature=1)
    assert (done.returncode, done.stdout.decode()) == (0, expected + "\n")
    assert re.fullmatch(rb"\S+ warning: the reply was cut off .*\n", done.stderr)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n", b"is empty"),
        (b"\xff", b"not UTF-8"),
        (b"x" * 99, b"context"),
        ("wide\r\n".encode("utf-16-le"), b"UTF-16"),
    ],
)
def test_failures_in_a_pipe(tiny_model, data, message):
    done = run(tiny_model, "-c", 64, data=data)
    assert (done.returncode, done.stdout) == (1, b"") and message in done.stderr


def test_a_real_model(real_model):
    assert b"Paris" in run(real_model, "--temp", 0, "What is the capital of France?").stdout


def terminal(model, *flags):
    arguments = ["run", str(model), *FLAGS, "-v", *map(str, flags)]
    environment = {"TERM": "xterm", "HOME": "/nonexistent", "PATH": os.environ["PATH"]}
    child = pexpect.spawn(
        str(BUILD / "baton"), arguments, env=environment, encoding="utf-8", timeout=PATIENCE
    )
    child.expect("\n> ")
    return child


def exchange(child, keys):
    """The prompt's length in tokens, and the reply as it was shown."""
    child.send(keys)
    child.expect(r"prompt (\d+) \(")
    found = int(child.match[1]), child.before
    child.expect("\n> ")
    return found


def test_editing_history_and_commands(tiny_model, tiny_server):
    def length(messages):
        return tiny_server.ask("/v1/fit", messages=messages)["prompt_tokens"]

    with terminal(tiny_model, "-n", 12, "--temp", 0) as child:
        first = user("héllo")
        assert exchange(child, "llo!\x7f\x01hé\r")[0] == length(first)
        answer = {"role": "assistant", "content": served_answer(tiny_server, first, temperature=0)}
        assert exchange(child, "\x1b[A\r")[0] == length([*first, answer, *first])
        for command, said in [("/clear", "cleared"), ("/system Hush.", "set"), ("/x", "Ctrl-C")]:
            child.send(command + "\r")
            child.expect(said + "(?s:.*)\n> ")
        for line in ['"""', "one"]:
            child.send(line + "\r")
            child.expect(r"\n\. ")
        block = [{"role": "system", "content": "Hush."}, *user("one\ntwo")]
        assert exchange(child, 'two"""\r')[0] == length(block)
        child.sendeof()
        child.expect(pexpect.EOF)
        assert child.wait() == 0


def test_pasted_lines_are_one_message(tiny_model, tiny_server):
    with terminal(tiny_model, "-n", 1) as child:
        fit = tiny_server.ask("/v1/fit", messages=user("one\n\ntwo"))
        assert exchange(child, "one\r\rtwo\r")[0] == fit["prompt_tokens"]


def test_a_reply_cannot_drive_the_terminal(tiny_model):
    flags = ["-n", 400, "--temp", 100, "--seed", 1]
    assert re.search("[\x00-\x08\x0e-\x1f]", run(tiny_model, *flags, "x").stdout.decode())
    with terminal(tiny_model, *flags) as child:
        assert not re.search("[\x00-\x08\x0e-\x1f\x7f-\x9f]", exchange(child, "x\r")[1])


def test_ctrl_c_stops_the_reply_and_not_the_program(real_model):
    with terminal(real_model, "--temp", 0) as child:
        child.send("Count from 1 to 1000.\r")
        child.expect(r"1000\.\s+\S+\s")
        child.sendintr()
        child.expect("\n> ")
        assert "tokens/s" not in child.before
        child.send("half a line")
        child.expect("line")
        child.sendintr()
        child.expect("Ctrl-D(?s:.*)\n> ")
        child.send("/clear\r")
        child.expect("cleared(?s:.*)\n> ")
        assert "Paris" in exchange(child, "What is the capital of France?\r")[1]
        child.send("/bye\r")
        child.expect(pexpect.EOF)
        assert child.wait() == 0


def test_an_image_from_a_flag_or_a_command(tiny_model, tmp_path):
    model = vision_models.write_gguf(tmp_path / "model.gguf", "smolvlm")
    projector = ["--mmproj", vision_models.write_projector(tmp_path / "mmproj.gguf", "smolvlm")]
    image = tmp_path / "a picture.png"
    image.write_bytes(FIRST)
    with Server(model, *projector) as server:
        reply = server.ask(CHAT, messages=question(FIRST, text="Hi"), max_tokens=12, seed=5)
    flags = [*projector, "-n", 12, "--seed", 5]
    done = run(model, *flags, "--image", image, "Hi")
    assert done.stdout.decode() == reply["choices"][0]["message"]["content"] + "\n"
    assert b"does not read images" in run(tiny_model, "--image", image, "Hi").stderr

    child = terminal(model, *flags)
    for path, shown in [(model, f"error: {model}: "), (image, "goes with your next message")]:
        child.send(f"/image {path}\r")
        child.expect_exact(shown)
        child.expect("\n> ")
    first = exchange(child, "Hi\r")[0]
    assert first == reply["usage"]["prompt_tokens"]
    assert first < exchange(child, "Hi\r")[0] < 2 * first
    child.close()
