"""Whisper's transcripts, against those of transformers and against each other."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.command import baton
from support.metrics import metric
from support.serving import Server
from support.skips import download
from support.speech import recordings, tiny_whispers
from support.speech.transcripts import GOLDEN, assert_golden, assert_tiny, hear


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("variant", tiny_whispers.VARIANTS)
def test_tiny_models_match_transformers(tmp_path, variant, device):
    dtype = "F16" if variant == "english" else "F32"
    folder = tiny_whispers.write_folder(tmp_path / "model", variant, dtype=dtype)
    with Server(folder, "--device", device) as server:
        assert_tiny(server, variant)


@pytest.fixture(scope="module")
def real_server():
    with Server(download(recordings.WHISPER)) as server:
        yield server


@pytest.mark.parametrize("name", recordings.CASES)
def test_real_transcripts_match_transformers(real_server, name):
    text, voice, fields = recordings.CASES[name]
    assert_golden(real_server, recordings.speak(text, voice), fields, GOLDEN[name])


def test_a_window_that_loops_is_heard_again_if_that_is_asked_for(real_server):
    text, voice, fields = recordings.CASES["translated"]
    reply = hear(real_server, recordings.speak(text, voice), temperature_inc=1, **fields)
    assert {segment["temperature"] for segment in reply["segments"]} == {1}
    assert reply["text"] != GOLDEN["translated"]["text"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_whispers.write_folder(tmp_path_factory.mktemp("served") / "whisper")


REQUESTS = [
    (tiny_whispers.sound(1 + 2.3 * seed, seed), fields)
    for seed, fields in enumerate(
        [{}, {"prompt": "the"}, {"temperature": 1, "seed": 5}, {"temperature_inc": 0.4}, {}, {}]
    )
]


@pytest.fixture(scope="module")
def alone(folder):
    with Server(folder, "--spec", "off") as server:
        return [hear(server, file, **fields) for file, fields in REQUESTS]


@pytest.mark.parametrize(
    "flags",
    [
        ["-t", 3, "--spec", "ngram", "--spec-fixed"],
        ["--device", "cpu-portable", "--prefill-chunk", 2, "--no-repack"],
        ["-c", 200, "-np", 4],  # One window fits.
        ["--stages", 3],
        ["--tensor-parallel", 2],
    ],
    ids=["threads", "portable", "crowded", "stages", "ranks"],
)
def test_transcripts_are_the_same_whatever_else_runs(folder, alone, flags):
    with Server(folder, *flags) as server, ThreadPoolExecutor(len(REQUESTS)) as pool:
        assert list(pool.map(lambda r: hear(server, r[0], **r[1]), REQUESTS)) == alone
        if "ngram" in flags:
            assert metric(server, "spec_accepted_tokens_total") > 0


def test_temperature_and_seed_decide_the_draw(folder, alone):
    file, fields = REQUESTS[2]
    with Server(folder) as server:
        others = [hear(server, file, **fields | more) for more in [{"seed": 6}, {"temperature": 0}]]
    assert len({reply["text"] for reply in [alone[2], *others]}) == 3
    retried = {segment["temperature"] for segment in alone[3]["segments"]}
    assert max(retried) == pytest.approx(0.8)


def test_the_models_own_language_and_timestamps_are_defaults(tmp_path):
    settings = {"language": "<|es|>", "return_timestamps": True}
    folder = tiny_whispers.write_folder(tmp_path / "model", generation=settings)
    with Server(folder) as server:
        file = tiny_whispers.sound(1.9, 4)
        timed = hear(server, file)
        assert timed["language"] == "spanish"
        assert hear(server, file, response_format="json")["text"] == timed["text"]
        assert hear(server, file, language="zh")["language"] == "chinese"


def edit(folder, name, change):
    path = folder / name
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize(("code", "language"), [("es", "spanish"), ("zh", "chinese")])
def test_an_older_fine_tune_forces_its_language(tmp_path, code, language):
    folder = tiny_whispers.write_folder(tmp_path / "model")
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    forced = [[1, token["id"]] for token in added if token["content"] == f"<|{code}|>"]
    edit(folder, "config.json", lambda config: config | {"forced_decoder_ids": forced})
    with Server(folder) as server:
        assert hear(server, tiny_whispers.sound(1.9, 4))["language"] == language


def without_tokens(pattern):
    return lambda value: (
        value
        | {
            "added_tokens": [
                t for t in value["added_tokens"] if not re.search(pattern, t["content"])
            ]
        }
    )


@pytest.mark.parametrize(
    "name, change, words",
    [
        ("config.json", {"num_mel_bins": 20}, "conv1.weight is not the 64 x 20 x 3"),
        ("config.json", {"num_mel_bins": 40}, "d_model"),
        ("config.json", {"encoder_attention_heads": 5}, "does not split into 5 heads"),
        ("config.json", {"max_source_positions": 99}, "embed_positions.weight is 100 x 64"),
        ("config.json", {"decoder_layers": 1}, "model.decoder.layers.1."),
        ("preprocessor_config.json", {"hop_length": 320}, "hop_length is 320"),
        ("generation_config.json", {"language": "welsh"}, 'language is "welsh"'),
        ("generation_config.json", {"no_speech_threshold": 0.6}, "no_speech_threshold is 0.6"),
        ("tokenizer.json", without_tokens(r"\d"), "lacks the timestamp tokens"),
        ("tokenizer.json", without_tokens(r"\d|notime"), "no token <|notimestamps|>"),
    ],
)
def test_files_that_cannot_be_run_are_refused_by_name(tmp_path, name, change, words):
    folder = tiny_whispers.write_folder(tmp_path / "model")
    edit(folder, name, change if callable(change) else lambda value: value | change)
    done = baton("inspect", folder)
    assert done.returncode != 0 and words in done.stderr, done.stderr


def test_a_pool_too_small_for_a_window_is_refused(folder):
    done = baton("serve", folder, "--port", 0, "-c", 128)
    assert done.returncode != 0 and "needs 148 tokens for a window" in done.stderr, done.stderr
