"""Asks a server for transcripts, and compares them with those of transformers."""

import json

import pytest

from support.paths import GOLDEN_FOLDER
from support.speech import tiny_whispers

TRANSCRIBE = "/v1/audio/transcriptions"
TRANSLATE = "/v1/audio/translations"
BOUNDARY = "an-edge"
FORM = f"Content-Type: multipart/form-data; boundary={BOUNDARY}\r\n"
TOLERANCE = 0.02  # As for every family: the rounding of stored keys and values.
GOLDEN = json.loads((GOLDEN_FOLDER / "whisper.json").read_text())


def form(**fields):
    parts = (
        f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode()
        + (value if isinstance(value, bytes) else str(value).encode())
        for name, value in fields.items()
    )
    return b"\r\n".join([*parts, f"--{BOUNDARY}--\r\n".encode()])


def post(server, file, task="transcribe", **fields):
    path = TRANSLATE if task == "translate" else TRANSCRIBE
    return server.request("POST", path, form(file=file, **fields), FORM)


def hear(server, file, **fields):
    """The JSON of a reply that must be a 200."""
    reply = post(server, file, **{"response_format": "verbose_json"} | fields)
    assert reply.status == 200, reply.data
    return reply.json


def assert_golden(server, file, fields, expected, tolerance=TOLERANCE):
    reply = hear(server, file, **fields)
    assert reply["text"] == expected["text"]
    if fields.get("response_format") == "json":
        return
    for segment, known in zip(reply["segments"], expected["segments"], strict=True):
        for key in ["tokens", "seek", "start", "end"]:
            assert segment[key] == known[key]
        assert segment["avg_logprob"] == pytest.approx(known["avg_logprob"], abs=tolerance)
        assert segment["no_speech_prob"] == pytest.approx(known["no_speech_prob"], rel=tolerance)
    if fields.get("task") != "translate":
        assert reply["language"] == expected["language"]


def assert_tiny(server, variant, tolerance=TOLERANCE):
    cases = zip(tiny_whispers.CASES[variant], GOLDEN[variant], strict=True)
    for seed, ((seconds, fields), expected) in enumerate(cases):
        assert_golden(server, tiny_whispers.sound(seconds, seed), fields, expected, tolerance)
