"""bench/compare.py, with stand-ins for the peers."""

import json
import os
import signal
import subprocess
import sys

import pytest

from support import mock_completions
from support.mock_completions import MockCompletions
from support.models import tiny_encoders, vision_models
from support.paths import BUILD, ROOT
from support.serving import PATIENCE, wait_for

COMPARE = [sys.executable, ROOT / "bench/compare.py"]

# Each notes its arguments in ../calls. The Nth call to baton gives the Nth of its figures.
NOTE = '#!/bin/sh\nhere=${0%/*}\n[ "$1" = --help ] || echo "${here##*/} $*" >> "$here/../calls"\n'
BATON = """
set -- 10 30 20
shift $(( ($(grep -c ^baton "$here/../calls") - 1) % 3 ))
row() {
    echo '{"figure":"'$1'","unit":"tok/s","higher_is_better":'$2',"runs":['$3'],"median":'$3'}'
}
echo '{"figures":['$(row prefill true $1),$(row decode true $1),$(row wait false $1)']}'
"""
LLAMA_BENCH = """
row() { printf '{\\n"n_prompt": %s,\\n"n_gen": %s,\\n"avg_ts": %s\\n},\\n' "$@"; }
echo '[ ==== a line that is not JSON'
case "$*" in
    --help) echo "usage: llama-bench" ;;
    *"-p 512 "*) row 512 0 5 ;;
    *) row 0 64 8 ;;
esac
"""
BATCHED = """
echo '|    16 |     64 |    8 |    640 |  1.0 |  128.00 |  2.0 |   40.00 | 3.0 | 9 |' >&2
echo '|  4096 |     64 |    1 |   4160 |  1.0 |    4.00 |  3.0 |    2.00 | 3.0 | 9 |'
"""


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(NOTE + body)
    path.chmod(0o755)
    return path


def llama_bench(folder):
    script(folder / "llama-batched-bench", BATCHED)
    return script(folder / "llama-bench", LLAMA_BENCH)


def compare(*arguments, status=0):
    command = [str(word) for word in (*COMPARE, *arguments, "-t", 1)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == status, done.stderr
    return done


def rows_of(done):
    return {(r["workload"], r["figure"], r["peer"]): r for r in json.loads(done.stdout)}


@pytest.fixture
def fake(tmp_path):
    """The arguments for a model and a baton that are not real."""
    (tmp_path / "model").touch()
    return [tmp_path / "model", "--baton", script(tmp_path / "baton/baton", BATON)]


def calls(folder):
    text = (folder / "calls").read_text().replace(f"{folder}/model", "M")
    return text.replace(" -m M -t 1", "").replace(" -r 1 -o json", "").splitlines()


def test_each_dialect_of_llama_bench(tmp_path, fake):
    peers = ["--program", f"a={llama_bench(tmp_path / 'a')}"]
    peers += ["--program", f"b={llama_bench(tmp_path / 'b')} -rtr 1"]
    rows = rows_of(compare(*fake, *peers, "-r", 1, "--json", "--baton-args=-c 9"))
    assert calls(tmp_path) == [
        "baton bench M -t 1 -c 9 -w prefill:512 -n 64 -r 1 --json",
        "a -p 512 -n 0",
        "b -p 512 -n 0 -rtr 1",
        "baton bench M -t 1 -c 9 -w decode -n 64 -r 1 --json",
        "a -p 0 -n 64",
        "b -p 0 -n 64 -rtr 1",
        "baton bench M -t 1 -c 9 -w streams:8 -n 64 -r 1 --json",
        "a -c 2048 -npp 16 -ntg 64 -npl 8",
        "b -c 2048 -npp 16 -ntg 64 -npl 8 -rtr",
        "baton bench M -t 1 -c 9 -w depth:4096 -n 64 -r 1 --json",
        "a -c 4352 -npp 4096 -ntg 64 -npl 1",
        "b -c 4352 -npp 4096 -ntg 64 -npl 1 -rtr",
    ]
    for peer in "ab":
        theirs = [row["theirs"]["median"] for key, row in rows.items() if key[2] == peer]
        assert theirs == [5, 8, 40, 4, 2]


def test_ratios_are_taken_round_by_round(tmp_path, fake):
    other = BATON.replace("10 30 20", "5 10 40")
    other = '[ "$1" = --help ] && echo "Usage: baton" && exit\n' + other
    arguments = [*fake, "--program", f"old={script(tmp_path / 'old/baton', other)}"]
    arguments += ["-r", 3, "-w", "decode"]
    done = compare(*arguments, "--json")
    assert [call.split()[0] for call in calls(tmp_path)] == ["baton", "old"] * 3
    assert "round 2 decode old: prefill 10.00 tok/s" in done.stderr
    rows = rows_of(done)
    rate, wait = rows["decode", "decode", "old"], rows["decode", "wait", "old"]
    assert rate["baton"] == {"values": [10, 30, 20], "median": 20, "spread": 1}
    assert rate["ratio"] == {"values": [2, 3, 0.5], "median": 2, "spread": 1.25}
    assert wait["ratio"]["values"] == [0.5, 1 / 3, 2]
    line = "decode decode tok/s old 20.00 100% 10.00 350% 2.00 125% 3"
    assert compare(*arguments).stdout.splitlines()[2].split() == line.split()


def test_a_failure_loses_only_its_own_figures(tmp_path, fake):
    peer = llama_bench(tmp_path / "a")
    script(tmp_path / "a/llama-batched-bench", "echo out of cheese; exit 3")
    done = compare(*fake, "--program", f"a={peer}", "-w", "streams,decode", "--json", status=1)
    assert "exited with 3:\nout of cheese" in done.stderr
    assert list(rows_of(done)) == [("decode", "decode", "a")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a --program or a --server"),
        (["--program", "a=./absent"], "absent: No such file"),
        (["--server", "a=serve"], "{port}"),
        (["--server", "serve"], "NAME=COMMAND"),
        (["--server", "a=x {port}", "--server", "a=y {port}"], "must all differ"),
        (["-w", "decode:3"], "'decode:3' is not like"),
    ],
)
def test_bad_arguments(fake, arguments, message):
    assert message in compare(*fake, *arguments, status=2).stderr


def mock_server(tmp_path):
    """A command line for a server that notes its process id."""
    body = f'echo $$ >> "$here/pids"; exec {sys.executable} {mock_completions.__file__} $1'
    return f"{script(tmp_path / 'server/run', body)} {{port}} {{model}} {{threads}}"


def assert_all_ended(tmp_path):
    pids = (tmp_path / "server/pids").read_text().split()
    assert pids and not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def test_servers_against_the_real_baton(tmp_path, tiny_model):
    with MockCompletions() as running:
        peers = ["--server", f"up={running.url}", "--server", f"own={mock_server(tmp_path)}"]
        peers += ["--server", "dead=false {port}"]
        flags = [
            "--baton",
            BUILD / "baton",
            "-r",
            1,
            "-w",
            "shared:32,shared-depth:32,start",
            "--json",
        ]
        done = compare(tiny_model, *peers, *flags, status=1)
    assert done.stderr.count("failed") == done.stderr.count("never got ready") == 3
    rows = rows_of(done)
    assert {key[2] for key in rows if key[1] == "wall time"} == {"up", "own"}
    assert [key[1:] for key in rows if key[0] == "start"] == [
        ("ready", "own"),
        ("peak memory", "own"),
    ]
    assert 5 < rows["start", "peak memory", "own"]["theirs"]["median"] < 500
    assert calls(tmp_path)[0].endswith(f" {tiny_model} 1")
    assert_all_ended(tmp_path)


def test_an_interruption_stops_the_server(tmp_path, tiny_model):
    body = f'echo $$ > "$here/new"; mv "$here/new" "$here/pids"; exec sleep {PATIENCE}'
    silent = script(tmp_path / "server/run", body)
    flags = ["--baton", BUILD / "baton", "-t", "1", "-w", "start"]
    command = [*COMPARE, tiny_model, "--server", f"a={silent} {{port}}", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        wait_for(lambda: process.poll() is not None or (tmp_path / "server/pids").exists())
        process.send_signal(signal.SIGTERM)
        table, progress = process.communicate(timeout=PATIENCE)
    assert process.returncode == 1 and table.startswith(b"workload")
    assert b"round 1 start baton-serve: ready" in progress
    assert_all_ended(tmp_path)


def test_embedding_throughput(tmp_path):
    model = tiny_encoders.write_folder(tmp_path / "model", "bert")
    peer = f"other={BUILD / 'baton'} serve {{model}} --port {{port}} -t 1"
    arguments = ["--baton", BUILD / "baton", "--server", peer, "-r", 1, "--json"]
    (row,) = rows_of(compare(model, *arguments, "-w", "embed:32")).values()
    assert (row["workload"], row["unit"]) == ("embed:32", "tok/s")
    assert row["ratio"]["median"] == row["baton"]["median"] / row["theirs"]["median"]
    assert (
        "maximum context length" in compare(model, *arguments, "-w", "embed:5000", status=1).stderr
    )


def test_an_image(tmp_path, tiny_model):
    model = vision_models.write_folder(tmp_path / "model", "smolvlm")
    peer = f"other={BUILD / 'baton'} serve {{model}} --port {{port}} -t 1"
    arguments = ["--baton", BUILD / "baton", "--server", peer, "-r", 1, "--json", "-w", "image:33"]
    (row,) = rows_of(compare(model, *arguments)).values()
    assert (row["workload"], row["figure"], row["unit"]) == ("image:33", "first token", "s")
    assert row["ratio"]["median"] == row["theirs"]["median"] / row["baton"]["median"]
    assert "image" in compare(tiny_model, *arguments, status=1).stderr.partition("failed: ")[2]
