"""In CI, a test that lacks its model fails, whatever the hub answered."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from support.paths import ROOT

TEST = "from support.skips import download\ndef test_it():\n    download('owner/repo')\n"


@pytest.mark.parametrize(
    ("status", "strict", "summary"),
    [(404, "1", "1 failed"), (403, "1", "1 failed"), (403, "", "1 owner/repo cannot")],
)
def test_a_failed_download(tmp_path, status, strict, summary):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    (tmp_path / "test_one.py").write_text(TEST)
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        env |= {"BATON_NO_SKIPS": strict, "PYTHONPATH": str(ROOT / "tests/python")}
        env |= {"PATH": os.environ["PATH"], "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-p", "support.skips"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        hub.shutdown()
    assert summary in done.stdout and done.returncode == ("failed" in summary)
