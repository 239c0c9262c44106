"""Flags and requests that keep a server busy."""

import contextlib

from support.serving import COMPLETE, wait_for

ROOMY = ["-c", 1 << 18]
GATHERING = ["--batch-wait-ms", 60_000]  # Nothing is computed until the slots are full.
ENDLESS = {"prompt": "x", "ignore_eos": True}


@contextlib.contextmanager
def running(server, phase="prefill", **body):
    """A request that stays in this phase until the block ends, when its client hangs up.

    Only prefill is sure to keep its slot. This model decodes so fast that a reader which misses
    a few milliseconds counts as slow, and makes way for whoever waits.
    """
    prompt = [1] * (120_000 if phase == "prefill" else 1)
    before = {slot["request_id"] for slot in server.busy_slots()}

    def arrived():
        slots = server.busy_slots()
        return any(s["request_id"] not in before and s["phase"] == phase for s in slots)

    with server.send(COMPLETE, ENDLESS | {"prompt": prompt} | body) as connection:
        wait_for(arrived)
        yield connection
