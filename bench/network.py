"""Hosts on one machine: network namespaces that reach each other over TCP and nothing else.

    with Network(3) as network, network.inside(0):
        subprocess.run([*network.prefix(0), "baton", "serve", ...], env=network.environment)

It needs root, and leaves the machine's own network as it is.
"""

import ctypes
import fcntl
import heapq
import multiprocessing
import os
import secrets
import select
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SUBNET = "10.213.0"
SEARCH_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
IP = shutil.which("ip", path=SEARCH_PATH) or "ip"
CLONE_NEWNET = 0x40000000
TUNSETIFF = 0x400454CA
IFF_TUN_WITHOUT_HEADER = 0x1001
RELAYED_PACKET_BYTES = 65000  # With smaller ones, the relay could not keep up with a fast link.
LAST_BYTE_OF_DESTINATION = 19  # In an IPv4 packet.

# Stands in for ssh. As with ssh, what it starts has a host name, a session and an environment of
# its own, so that only the network ties it to the caller.
AGENT = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
number=${{1##*.}}
shift
exec setsid --fork --wait env -i PATH="{path}" HOME=/nonexistent {ip} netns exec {name}-$number \\
    unshare --uts sh -c "hostname host$number; $*"
"""


class NetworkError(Exception):
    """The namespaces cannot be made here."""


def ip(*arguments: object) -> str:
    try:
        done = subprocess.run([IP, *map(str, arguments)], capture_output=True, text=True)
    except OSError as failure:
        raise NetworkError(f"ip does not run: {failure}") from failure
    if done.returncode != 0:
        raise NetworkError(f"ip {' '.join(map(str, arguments))}: {done.stderr.strip()}")
    return done.stdout


def enter_namespace(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET) != 0:
        raise NetworkError(f"setns: {os.strerror(ctypes.get_errno())}")


def relay(devices: list[int], delay_s: float, bytes_per_s: float) -> None:
    """Hands each packet to its host once it has crossed that host's link, and after the delay."""
    with suppress(OSError):  # Short delays need exact timers, and a core at once.
        Path("/proc/self/timerslack_ns").write_text("1")
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    held: list[tuple[float, int, bytes]] = []
    free_s = [0.0] * len(devices)
    parent = os.getppid()
    while os.getppid() == parent:
        timeout = max(held[0][0] - time.monotonic(), 0) if held else 1
        for device in select.select(devices, [], [], timeout)[0]:
            now_s = time.monotonic()
            packet = os.read(device, 1 << 16)
            host = packet[LAST_BYTE_OF_DESTINATION] - 1
            if packet[0] >> 4 == 4 and 0 <= host < len(devices):
                free_s[host] = max(free_s[host], now_s) + len(packet) / bytes_per_s
                heapq.heappush(held, (free_s[host] + delay_s, devices[host], packet))
        while held and held[0][0] <= time.monotonic():
            _, device, packet = heapq.heappop(held)
            os.write(device, packet)


class Network:
    """Without a delay, the hosts are on a bridge. With one, which counts each way, they have TUN
    devices joined by a relay, since many kernels lack netem. It also limits their rate."""

    def __init__(self, count: int, delay_ms: float = 0, gbit: float = 100) -> None:
        self.name = f"baton-{secrets.token_hex(4)}"
        self.addresses = [f"{SUBNET}.{host + 1}" for host in range(count)]
        self.switch = f"{self.name}-switch"
        with ExitStack() as undo:
            self.undo = undo
            self.agent = Path(undo.enter_context(tempfile.TemporaryDirectory())) / "agent"
            self.agent.write_text(AGENT.format(path=SEARCH_PATH, ip=IP, name=self.name))
            self.agent.chmod(0o755)
            for host in range(count):
                self.add_namespace(self.namespace(host))
            if delay_ms:
                self.join_by_relay(delay_ms, gbit)
            else:
                self.join_by_bridge()
            for host, address in enumerate(self.addresses):
                ip("-n", self.namespace(host), "address", "add", f"{address}/24", "dev", "eth0")
                ip("-n", self.namespace(host), "link", "set", "eth0", "up")
            self.undo = undo.pop_all()

    def __enter__(self) -> "Network":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo.close()

    def namespace(self, host: int) -> str:
        return f"{self.name}-{host + 1}"

    def add_namespace(self, name: str) -> None:
        ip("netns", "add", name)
        self.undo.callback(self.remove_namespace, name)
        ip("-n", name, "link", "set", "lo", "up")

    def remove_namespace(self, name: str) -> None:
        for process in map(int, ip("netns", "pids", name).split()):
            with suppress(ProcessLookupError):
                if process != os.getpid():
                    os.kill(process, signal.SIGKILL)
        ip("netns", "delete", name)

    def join_by_bridge(self) -> None:
        self.add_namespace(self.switch)
        ip("-n", self.switch, "link", "add", "name", "switch0", "up", "type", "bridge")
        for host in range(len(self.addresses)):
            port = ["name", f"port{host}", "master", "switch0", "up"]
            peer = ["peer", "name", "eth0", "netns", self.namespace(host)]
            ip("-n", self.switch, "link", "add", *port, "type", "veth", *peer)

    def join_by_relay(self, delay_ms: float, gbit: float) -> None:
        devices = []
        for host in range(len(self.addresses)):
            with self.inside(host):
                devices.append(os.open("/dev/net/tun", os.O_RDWR))
            self.undo.callback(os.close, devices[-1])
            request = struct.pack("16sH22x", b"eth0", IFF_TUN_WITHOUT_HEADER)
            fcntl.ioctl(devices[-1], TUNSETIFF, request)
            ip("-n", self.namespace(host), "link", "set", "eth0", "mtu", RELAYED_PACKET_BYTES)
        process = multiprocessing.get_context("fork").Process(
            target=relay, args=(devices, delay_ms / 1000, gbit * 1e9 / 8)
        )
        process.start()
        self.undo.callback(process.join)
        self.undo.callback(process.kill)

    @property
    def environment(self) -> dict[str, str]:
        """Makes Open MPI and MPICH launch through the agent, and talk over TCP."""
        return {
            "OMPI_MCA_plm_rsh_agent": str(self.agent),
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,tcp",
            "HYDRA_LAUNCHER": "rsh",
            "HYDRA_LAUNCHER_EXEC": str(self.agent),
            "UCX_TLS": "self,tcp",
        }

    def prefix(self, host: int) -> list[str]:
        """What goes before a command that is to run on the host."""
        return [IP, "netns", "exec", self.namespace(host)]

    @contextmanager
    def inside(self, host: int) -> Iterator[None]:
        """This thread's new sockets, and its new threads, are the host's."""
        with (
            open("/proc/thread-self/ns/net") as home,
            open(f"/run/netns/{self.namespace(host)}") as target,
        ):
            enter_namespace(target.fileno())
            try:
                yield
            finally:
                enter_namespace(home.fileno())

    def set_link(self, host: int, works: bool) -> None:
        """A cut link drops packets without a word, as a failed switch does."""
        master = ["master", "switch0"] if works else ["nomaster"]
        ip("-n", self.switch, "link", "set", f"port{host}", *master)

    def bytes_received(self, host: int) -> int:
        counter = "/sys/class/net/eth0/statistics/rx_bytes"
        return int(ip("netns", "exec", self.namespace(host), "cat", counter))

    def processes(self, host: int) -> list[int]:
        """Apart from this one, and the one that makes the list."""
        found = map(int, ip("netns", "pids", self.namespace(host)).split())
        return [one for one in found if one != os.getpid() and Path(f"/proc/{one}").exists()]
