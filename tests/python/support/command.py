"""Runs a command of baton's, offline and with no cache."""

import subprocess

from support.paths import BUILD
from support.serving import PATIENCE


def baton(*arguments, **variables):
    command = [BUILD / "baton", *map(str, arguments)]
    environment = {"HF_HUB_OFFLINE": "1", "HF_HOME": "/nonexistent", "BATON_CACHE_DIR": "/dev/null"}
    return subprocess.run(
        command, env=environment | variables, capture_output=True, text=True, timeout=PATIENCE
    )
