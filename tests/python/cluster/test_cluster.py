"""Pipelines over TCP, between three network namespaces that the tests make.

BATON_TRIALS=20 runs that many seeded trials of recovery in place of the first three.
"""

import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from network import SEARCH_PATH, Network, NetworkError

from support.models import tiny_models
from support.paths import BUILD
from support.serving import COMPLETE, PATIENCE, Server, read_reply, wait_for
from support.skips import excused
from support.staging import (
    MODEL_SETTINGS,
    bits,
    complete,
    needs_mpi,
    predicting,
    ranges,
    ready_stages,
    request,
    speculated,
    topology,
    wait_for_state,
    wait_until_gone,
)

pytestmark = needs_mpi

FAULTS = ["kill", "freeze", "cut"]
PHASES = ["prefill", "decode", "speculation"]
SHORT = request(0, 200, 30)
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("cluster") / "model.gguf"
    return tiny_models.write_gguf(path, split=True, **MODEL_SETTINGS)


@pytest.fixture
def network():
    try:
        made = Network(3)
    except NetworkError as failure:
        pytest.skip(excused(f"network namespaces cannot be made here: {failure}"))
    with made, made.inside(0):
        yield made


def undisturbed(model, bodies):
    with Server(model, "--spec", "off", "--kv-reuse", "off") as server:
        return [complete(server, body) for body in bodies]


def serve(network, model, *flags, settings=("speed=1",) * 3, env=None, **options):
    hostfile = network.agent.parent / "hosts"
    hostfile.write_text("\n".join(map("{} {}".format, network.addresses, settings)))
    flags = ("--hostfile", hostfile, "--stage-timeout", 1, "-c", 8192, *flags)
    env = network.environment if env is None else env
    return Server(model, *flags, env=env, prefix=network.prefix(0), **options)


def hosts(stages):
    return [int(stage["host"][-1]) - 1 for stage in stages]


# ---- Recovery ----


def is_in_phase(server, phase, depth):
    """Whether some stream is at least that far into the phase, with much of it still to go."""
    for slot in server.busy_slots():
        if phase == "prefill" and depth * 900 < slot["computed_tokens"] < 1200:
            return slot["phase"] == "prefill"
        if phase != "prefill" and 1 + depth * 150 < slot["generated_tokens"] < 250:
            return True
    return False


def hold_in_phase(server, victim, phase, depth, streams):
    """Stops the victim, and with it the pipeline. False if the phase had passed by then."""
    wait_for(lambda: is_in_phase(server, phase, depth) or all(s.done() for s in streams))
    os.kill(victim, signal.SIGSTOP)
    if is_in_phase(server, phase, depth):
        return True
    os.kill(victim, signal.SIGCONT)
    return False


@pytest.mark.parametrize("seed", range(int(os.environ.get("BATON_TRIALS", 3))))
def test_every_stream_survives(network, model, seed):
    """Any nine seeds in a row have each fault in each phase."""
    fault, phase = FAULTS[seed % 3], PHASES[(seed + seed // 3) % 3]
    chance = random.Random(seed)
    host, depth = chance.randrange(3), chance.random()
    lengths = [1500 if phase == "prefill" else 100, *chance.sample(range(5, 200), 3)]
    bodies = [request(4 * seed + i, length, 300) for i, length in enumerate(lengths)]
    expected = undisturbed(model, bodies)
    flags = ["--kv-reuse", "off", "--prefill-policy", "fixed", "--prefill-chunk", 16, "--spec"]
    flags += ["ngram", "--spec-fixed", "--spec-max", 3] if phase == "speculation" else ["off"]
    if phase == "speculation":
        bodies = list(map(predicting, bodies, expected))
    print(f"{fault} host {host} in {phase}")

    with serve(network, model, *flags) as server, ThreadPoolExecutor(len(bodies)) as pool:
        for attempt in itertools.count():
            assert attempt < 20, "the phase was never caught"
            before = wait_for(
                lambda: len(ready_stages(server)) == 3 and wait_for_state(server, "ready")
            )
            victim = before["stages"][host]["process_id"]
            assert victim in network.processes(host)
            streams = [pool.submit(server.stream, COMPLETE, **b | STREAMED) for b in bodies]
            if hold_in_phase(server, victim, phase, depth, streams):
                break
            [stream.result() for stream in streams]
        if fault == "kill":
            os.kill(victim, signal.SIGKILL)
        elif fault == "cut":
            network.set_link(host, False)
            os.kill(victim, signal.SIGCONT)

        for stream, wanted in zip(streams, expected, strict=True):
            *chunks, last = stream.result()
            assert bits([chunk["choices"][0] for chunk in chunks]) == wanted
            assert speculated(last["usage"]) == (phase == "speculation")
        assert topology(server)["launches"] > before["launches"]
        assert server.get("/health").status == 200
        after = ready_stages(server)
        if fault == "cut":
            assert hosts(after) == [0] if host == 0 else host not in hosts(after)
        wait_until_gone(before["stages"])
    wait_until_gone(after)


def test_the_other_ranks_take_the_share_of_one_that_is_cut_off(network, model):
    body = request(0, 20, 300)
    (wanted,) = undisturbed(model, [body])
    flags = ["--tensor-parallel", 3, "--spec", "off"]
    with serve(network, model, *flags) as server, ThreadPoolExecutor(1) as pool:
        victim = ready_stages(server)[1]["process_id"]
        stream = pool.submit(server.stream, COMPLETE, **body, stream=True)
        assert hold_in_phase(server, victim, "decode", 0, [stream])
        network.set_link(1, False)
        os.kill(victim, signal.SIGCONT)
        assert bits([chunk["choices"][0] for chunk in stream.result()]) == wanted
        after = ready_stages(server)
        assert hosts(after) == [0, 2] and [(s["rank"], s["share"]) for s in after] == [
            (0, 0.5),
            (1, 0.5),
        ]


def test_hosts_that_leave_and_return(network, model):
    """Any two hosts can hold the model, and no one alone."""
    (wanted,) = undisturbed(model, [SHORT])
    settings = ["speed=1 memory=129.7M"] * 3
    with serve(network, model, "-c", 2048, settings=settings) as server:
        received = network.bytes_received(2)
        assert complete(server, SHORT) == wanted
        assert network.bytes_received(2) - received > 200 * 64 * 4

        with server.send(COMPLETE, {"prompt": "x", "ignore_eos": True, "stream": True}) as stream:
            wait_for(server.busy_slots)
            network.set_link(1, False)
            network.set_link(2, False)
            last = read_reply(stream).data.rstrip().rpartition(b"data: {")[2]
        message = json.loads(b"{" + last.partition(b"\n")[0])["error"]["message"]
        assert "without 10.213.0.2: without 10.213.0.3: the model does not fit" in message
        assert server.get("/health").status == server.post(COMPLETE, SHORT).status == 503
        shown = topology(server)
        assert shown["state"] == "down" and "did not answer" in shown["stages"][2]["problem"]

        network.set_link(2, True)
        wait_for(lambda: server.get("/health").status == 200)
        assert hosts(ready_stages(server)) == [0, 2]
        assert complete(server, SHORT) == wanted

        network.set_link(1, True)
        wait_for(lambda: hosts(ready_stages(server)) == [0, 1, 2])
        assert complete(server, SHORT) == wanted


# ---- Starting ----


def test_it_is_not_ready_until_every_host_has_its_layers(network, model):
    (wanted,) = undisturbed(model, [SHORT])
    network.set_link(2, False)
    with serve(network, model, settings=[""] * 3, port=8080, wait=False) as server:
        server.wait_for_log("waiting for host 10.213.0.3: it did not answer")
        shown = wait_for(lambda: "10.213.0.3" in (t := topology(server))["awaiting"] and t)
        assert shown["state"] == "starting" and server.get("/health").status == 503
        assert [bool(stage["problem"]) for stage in shown["stages"]] == [False, False, True]

        network.set_link(2, True)
        wait_for(lambda: server.get("/health").status == 200)
        stages = ready_stages(server)
        assert hosts(stages) == [0, 1, 2] and all(stage["speed"] > 0 for stage in stages)
        assert complete(server, SHORT) == wanted

        os.kill(stages[1]["process_id"], signal.SIGSTOP)
        server.process.kill()
        wait_for(lambda: not any(network.processes(host) for host in range(3)))
        server.stop = lambda: None


def test_a_plan_that_asks_the_hosts(network, model):
    def plan(agent):
        arguments = ["plan", model, "--hosts", "10.213.0.[2,1]", "--measure", "--json"]
        launching = {"OMPI_MCA_plm_rsh_agent": str(agent), "HYDRA_LAUNCHER_EXEC": str(agent)}
        return subprocess.run(
            [*network.prefix(0), BUILD / "baton", *arguments],
            env=os.environ | network.environment | launching,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    shown = json.loads(plan(network.agent).stdout)
    stages, layouts = shown["stages"], shown["layouts"]
    assert shown["links"]["latency_ms"] > 0 and all(each["one_stream"] > 0 for each in layouts)
    assert [(each["stages"], each["ranks"]) for each in layouts] == [(1, 1), (2, 1), (1, 2)]
    assert hosts(stages) == [0, 1] and not stages[1]["assumed"] and stages[1]["speed"] > 0

    other = network.agent.with_name("other")
    other.write_text("#!/bin/sh\necho baton-probe 0.0.1+abc 1000 1 1\nexit 1\n")
    other.chmod(0o755)
    assert "host 10.213.0.2: baton-stage is build 0.0.1+abc there" in plan(other).stderr


@contextmanager
def ssh_daemons(network, folder):
    """Yields a command that logs in to the hosts."""
    key = folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    settings = [f"HostKey={key}", f"AuthorizedKeysFile={key}.pub", "StrictModes=no", "PidFile=none"]
    sshd = " -o ".join([f"{shutil.which('sshd', path=SEARCH_PATH)} -D -f /dev/null", *settings])
    # What a packaged sshd's installer would have made, but seen by these daemons alone.
    users = folder / "passwd"
    users.write_text(Path("/etc/passwd").read_text() + "sshd:x:65533:65533::/:/bin/false\n")
    private_run = f"mount --bind {users} /etc/passwd && mount -t tmpfs none /run"
    private_run += " && mount -t tmpfs -o mode=755 none /var && mkdir /run/sshd /var/empty"
    daemons = [
        subprocess.Popen(
            [*network.prefix(host), "unshare", "--uts", "sh", "-c"]
            + [f"hostname host{host} && {private_run} && exec {sshd}"]
        )
        for host in (1, 2)
    ]

    def listens(address):
        with socket.socket() as probe:
            return probe.connect_ex((address, 22)) == 0

    try:
        wait_for(lambda: all(map(listens, network.addresses[1:])))
        ssh = folder / "ssh"
        trust = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error"
        ssh.write_text(f'#!/bin/sh\nexec ssh -F none -i {key} {trust} "$@"\n')
        ssh.chmod(0o755)
        yield str(ssh)
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.wait()


@pytest.mark.skipif(not shutil.which("sshd", path=SEARCH_PATH), reason="sshd is not installed")
def test_over_ssh(network, model, tmp_path):
    (wanted,) = undisturbed(model, [SHORT])
    with ssh_daemons(network, tmp_path) as ssh:
        env = {"OMPI_MCA_plm_rsh_agent": ssh, "HYDRA_LAUNCHER_EXEC": ssh, "UCX_TLS": "self,tcp"}
        with serve(network, model, "--stage-timeout", 10, env=env) as server:
            stages = ready_stages(server)
            assert stages[2]["process_id"] in network.processes(2)
            os.kill(stages[2]["process_id"], signal.SIGKILL)
            assert complete(server, SHORT) == wanted
            stages += ready_stages(server)
        wait_until_gone(stages)


MOCK_SRUN = """#!/bin/sh
echo "$SLURM_MPI_TYPE $*" >> {log}
while [ "${{1#--}}" != "$1" ]; do
    case $1 in --ntasks) ranks=$2; shift ;; --nodelist) nodes=$2; shift ;; esac
    shift
done
unset SLURM_JOB_ID SLURM_JOB_NUM_NODES SLURM_JOB_NODELIST
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 HYDRA_IFACE=eth0
exec {launcher} -n "$ranks" -host "$nodes" "$@"
"""


def test_in_a_slurm_allocation_it_launches_through_srun(network, model, tmp_path):
    (wanted,) = undisturbed(model, [SHORT])
    launcher = subprocess.check_output([BUILD / "baton-stage", "describe"], text=True).split()[3]
    (tmp_path / "srun").write_text(MOCK_SRUN.format(log=tmp_path / "log", launcher=launcher))
    (tmp_path / "srun").chmod(0o755)
    env = network.environment | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NUM_NODES": "3",
        "SLURM_JOB_NODELIST": "10.213.0.[1-3]",
    }
    flags = ["--hosts", "slurm", "--layers", "0-1,1-5,5-7"]
    with Server(model, *flags, env=env, prefix=network.prefix(0)) as server:
        assert ranges(ready_stages(server)) == [(0, 1), (1, 5), (5, 7)]
        assert complete(server, SHORT) == wanted
    launch = (tmp_path / "log").read_text().splitlines()[-1]
    assert launch.startswith("pmi") and f"--nodelist {','.join(network.addresses)} " in launch
