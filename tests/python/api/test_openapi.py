"""The OpenAPI document, and schemathesis driving every route by it.

BATON_SCHEMATHESIS_EXAMPLES raises the number of requests for each route, and adds the boundary
values of every field. The run is seeded."""

import json
import os
import re
import subprocess
import sys

from openapi_spec_validator import validate

from support.models import tiny_encoders
from support.models.tiny_models import write_folder
from support.paths import ROOT
from support.serving import Server

DOCUMENT = json.loads((ROOT / "docs/openapi.json").read_text())


def test_it_is_valid_and_is_what_the_server_gives(tiny_server):
    validate(DOCUMENT)
    assert tiny_server.get("/openapi.json").json == DOCUMENT
    assert f'version="{DOCUMENT["info"]["version"]}"' in tiny_server.get("/metrics").data.decode()
    assert tiny_server.get("/web/openapi.json").status == 404


def test_it_has_every_route():
    table = re.findall(r'\{"(GET|POST)", "([^"]+)"', (ROOT / "src/server/routes.c").read_text())
    routes = {(method, path.removeprefix("/v1")) for method, path in table}
    assert routes - {("GET", "/web/*")} == {
        (method.upper(), path.removeprefix("/v1").replace("{id}", "*"))
        for path, methods in DOCUMENT["paths"].items()
        for method in methods
    }


def test_schemathesis_finds_no_server_error_and_no_reply_unlike_the_document(tmp_path):
    models = [write_folder(tmp_path / "tiny")]
    models += [tiny_encoders.write_folder(tmp_path / name, name) for name in ("bert", "bert-rank")]
    examples = os.environ.get("BATON_SCHEMATHESIS_EXAMPLES")
    phases = "coverage,fuzzing" if examples else "fuzzing"
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    with Server(*models, "-c", 512, "--max-model-len", 256) as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["--checks", checks, "--phases", phases, "--seed", "1", "-n", examples or "8"]
        command += ["--suppress-health-check", "all", "--request-timeout", "180"]
        command += ["--exclude-path", "/models/sse"]  # It never ends.
        environment = os.environ | {"NO_PROXY": "127.0.0.1"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr
        assert len(re.findall(r"POST \S+ 200", server.log)) > 20
