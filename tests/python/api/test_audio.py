"""The routes for speech: uploads, audio formats, reply formats, and long recordings."""

import re
import struct
from pathlib import Path

import numpy as np
import openai
import pytest

from support.metrics import metric
from support.serving import CHAT, Server, read_reply, user, wait_for
from support.skips import download
from support.speech import recordings, tiny_whispers
from support.speech.recordings import RATE, file_of
from support.speech.tiny_whispers import samples_of, sound
from support.speech.transcripts import BOUNDARY, FORM, GOLDEN, TRANSCRIBE, form, hear, post

SOUND = sound(7.3, 3)
EXPECTED = GOLDEN["multilingual"][3]
TAG = b"ID3\3\0\0\0\0\1\2" + b"x" * 130 + bytes(7)  # With more padding than it declares.
ASKED = {"model": "whisper-1", "file": ("a.wav", SOUND)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_whispers.write_folder(tmp_path_factory.mktemp("served") / "whisper")


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder) as server:
        yield server


def refusal(reply):
    assert reply.status == 400, reply.data
    return reply.json["error"]


# ---- Replies ----


def test_json_and_text(server):
    create = server.client().audio.transcriptions.create
    reply = create(**ASKED)
    assert (reply.text, reply.usage.seconds) == (EXPECTED["text"], 8)
    assert create(**ASKED, response_format="text") == EXPECTED["text"] + "\n"


def test_verbose_json(server):
    reply = server.client().audio.transcriptions.create(
        **ASKED, response_format="verbose_json", timestamp_granularities=["segment"]
    )
    openai.types.audio.TranscriptionVerbose.model_validate(reply.model_dump())
    assert (reply.duration, reply.language) == (7.3, EXPECTED["language"])
    assert [segment.id for segment in reply.segments] == list(range(len(EXPECTED["segments"])))
    assert "".join(segment.text for segment in reply.segments).lstrip() == reply.text
    assert all(0 <= each.start - each.seek / 100 < 2 for each in reply.segments)


def test_translations(server):
    reply = server.client().audio.translations.create(
        model="whisper-1",
        file=sound(5.0, 4),
        prompt="there",
        response_format="verbose_json",
        extra_body={"language": "es"},
    )
    assert (reply.text, reply.language) == (GOLDEN["multilingual"][4]["text"], "english")


def cues(server, file, point):
    for segment in hear(server, file)["segments"]:
        times = (f"00:00:{segment[key]:06.3f}".replace(".", point) for key in ["start", "end"])
        yield f"{' --> '.join(times)}\n{segment['text'].strip()}\n\n"


def test_subtitles(server):
    create = server.client().audio.transcriptions.create
    numbered = (f"{number}\n{cue}" for number, cue in enumerate(cues(server, SOUND, ","), 1))
    assert create(**ASKED, response_format="srt") == "".join(numbered)
    assert create(**ASKED, response_format="vtt") == "WEBVTT\n\n" + "".join(
        cues(server, SOUND, ".")
    )


def test_webvtt_escapes_markup(tmp_path):
    others = sorted(set(range(tiny_whispers.IDS["notimestamps"])) - {ord("<")})
    folder = tiny_whispers.write_folder(tmp_path / "m", generation={"suppress_tokens": others})
    with Server(folder) as server:
        text = post(server, SOUND, response_format="vtt").data.decode()
    assert "&lt;" in text and "<" not in text


def test_a_stream_has_a_delta_for_each_segment(server):
    *deltas, done = server.client().audio.transcriptions.create(**ASKED, stream=True)
    assert [event.type for event in deltas] == ["transcript.text.delta"] * len(EXPECTED["segments"])
    assert "".join(event.delta for event in deltas) == done.text == EXPECTED["text"]
    assert done.type == "transcript.text.done" and done.usage.output_tokens > len(done.text)


def test_heartbeats_leave_each_format_valid(folder, server):
    flags = ["--header-wait", 0.01, "--heartbeat", 0.01, "--batch-wait-ms", 30]
    with Server(folder, *flags) as slow:
        for name in ["json", "text", "srt", "vtt"]:
            padded, plain = (post(each, SOUND, response_format=name) for each in (slow, server))
            assert padded.headers["Content-Type"] == plain.headers["Content-Type"]
            assert len(padded.data) > len(plain.data)
            if name in ["json", "text"]:
                assert padded.data.replace(b" ", b"") == plain.data.replace(b" ", b"")
            else:
                assert re.sub(b"\n\n+", b"\n\n", padded.data).lstrip(b"\n") == plain.data
        assert padded.data.startswith(b"WEBVTT\n")


# ---- Fields ----


def test_ways_to_name_a_language(server):
    for given in ["zh", "ZH", "zh-CN", "Chinese"]:
        assert hear(server, SOUND, language=given)["language"] == "chinese"
    for given in ["", "auto"]:
        assert hear(server, SOUND, language=given)["language"] == EXPECTED["language"]


def test_a_long_prompt_keeps_its_end(server):
    end = " the" * 23
    whole, cut, shorter = (hear(server, SOUND, prompt=x) for x in [end, "x" * 999 + end, end[4:]])
    assert whole == cut != shorter


@pytest.mark.parametrize(
    "fields, name, words",
    [
        ({"language": "welsh"}, "language", "does not know the language 'welsh'"),
        ({"temperature": "warm"}, "temperature", "temperature"),
        ({"temperature": 3}, "temperature", "temperature"),
        ({"temperature_inc": 0.001}, "temperature_inc", "from 0.05"),
        ({"response_format": "tsv"}, "response_format", "verbose_json"),
        ({"response_format": "diarized_json"}, "response_format", "who speaks"),
        ({"response_format": "srt", "stream": "true"}, "stream", "only text"),
        ({"timestamp_granularities[]": "word"}, "timestamp_granularities", "times of words"),
        ({"include[]": "logprobs"}, "include", "not supported"),
        ({"prompt": b"\xff"}, "prompt", "UTF-8"),
    ],
)
def test_refused_fields(server, fields, name, words):
    error = refusal(post(server, SOUND, **fields))
    assert error["param"] == name and words in error["message"]


def test_each_model_does_only_its_own_work(tmp_path, folder, tiny_model):
    english = tiny_whispers.write_folder(tmp_path / "english", "english")
    with Server(tiny_model, folder, english, "-c", 512) as server:
        assert hear(server, SOUND)["text"] == EXPECTED["text"]
        for reply, words in [
            (post(server, SOUND, model="tiny"), "cannot transcribe speech"),
            (server.post(CHAT, {"model": "whisper", "messages": user("x")}), "transcribes speech"),
            (server.post("/v1/embeddings", {"model": "whisper", "input": "x"}), "transcribes"),
            (post(server, SOUND, "translate", model="english"), "cannot translate"),
            (post(server, SOUND, model="english", language="de"), "knows only 'en'"),
        ]:
            assert words in refusal(reply)["message"]
        purposes = [card["meta"]["purpose"] for card in server.get("/v1/models").json["data"]]
        assert purposes == ["generate", "transcribe", "transcribe"]


# ---- Forms ----


def test_a_form_as_other_clients_write_it(server):
    parts = [
        b"A preamble",
        b" \r\ncontent-type: text/plain\r\nCONTENT-DISPOSITION:form-data;name=language\r\n\r\nzh",
        b'\r\nContent-Disposition: form-data; filename="a; name=x"; name="file"\r\n\r\n' + SOUND,
        b"--\r\nAn epilogue",
    ]
    header = 'Content-Type: Multipart/Form-Data; charset=utf-8; boundary="a b;c"\r\n'
    reply = server.request("POST", TRANSCRIBE, b"\r\n--a b;c".join(parts), header)
    assert reply.json == hear(server, SOUND, language="zh", response_format="json")


WHOLE = form(file=SOUND)


@pytest.mark.parametrize(
    "body, header, words",
    [
        (b"{}", "", "must be multipart/form-data"),
        (WHOLE, "Content-Type: multipart/form-data\r\n", "must name a boundary"),
        (WHOLE, FORM.replace(BOUNDARY, "other"), "lacks the boundary"),
        (WHOLE[:-20], FORM, "ends before its last boundary"),
        (WHOLE.replace(b"name=", b"nom="), FORM, "needs a name"),
        (WHOLE[:-4] + WHOLE[len(BOUNDARY) + 2 :], FORM, "more than one 'file'"),
        (form(model="x"), FORM, "'file' is required"),
        (form(audio=SOUND), FORM, "with 'audio', the form has more than 64 KiB"),
        (form(**{f"x{number}": 1 for number in range(65)}), FORM, "more than 64 parts"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_refused_forms(server, body, header, words):
    assert words in refusal(server.request("POST", TRANSCRIBE, body, header))["message"]


# ---- Files ----


def test_lossless_codings_give_the_same_bits(server):
    samples = samples_of(7.3, 3)
    apart = np.stack([samples + 100, samples - 100], axis=1)
    files = [file_of(samples / 32768, coding="FLOAT"), file_of(samples, coding="PCM_24")]
    files += [file_of(apart, container=name) for name in ["FLAC", "WAVEX", "RF64"]]
    assert [hear(server, file) for file in files] == [hear(server, SOUND)] * len(files)


def test_speech_survives_lossy_codings_and_other_rates():
    samples = np.frombuffer(recordings.speak(recordings.SHORT)[44:], np.int16)

    def at(rate):
        size = len(samples) * rate // 22050
        return np.fft.irfft(np.fft.rfft(samples), size) * size / len(samples) / 40000

    files = [
        TAG + file_of(np.stack([at(44100)] * 2, axis=1), 44100, "MP3"),
        file_of(at(48000), 48000, "OGG", "OPUS"),
        file_of(at(11025), 11025, "OGG", "VORBIS"),
    ]
    with Server(download(recordings.WHISPER)) as server:
        for file in files:
            reply = hear(server, file)
            assert re.search("leaves the .* comes back before dark", reply["text"])
            assert reply["duration"] == pytest.approx(len(samples) / 22050, abs=0.01)


def test_all_of_an_mp3_is_heard_whatever_its_first_frame_says(server):
    """Its bit rate falls, so its size and its first frame suggest a much shorter file."""
    whole = file_of(np.concatenate([samples_of(0.5), np.zeros(88000, np.int16)]), container="MP3")
    without_length = whole[whole.index(whole[:2], 40) :]
    assert hear(server, whole)["duration"] == 6
    assert hear(server, without_length)["duration"] == pytest.approx(6, abs=0.2)
    assert hear(server, whole + TAG + whole)["duration"] == pytest.approx(12, abs=0.3)


def test_a_sound_shorter_than_a_frame(server):
    assert hear(server, file_of(samples_of(1)[:3]))["duration"] == 3 / RATE


FLAC = file_of(samples_of(3), container="FLAC")


@pytest.mark.parametrize(
    "file, words",
    [
        (b"\0\0\0\x20ftypM4A " + bytes(99), "is M4A or MP4"),
        (b"\x1a\x45\xdf\xa3" + bytes(99), "is WebM"),
        (b"\xff\xf1" + bytes(99), "is AAC"),
        (file_of(samples_of(1), container="AIFF"), "is AIFF"),
        (TAG + file_of(samples_of(1), container="AU"), "no audio format"),
        (file_of(samples_of(1), RATE, "OGG", "OPUS") * 2, "several streams"),
        (file_of(samples_of(1), RATE, "OGG", "VORBIS")[:200], "headers are damaged"),
        (
            b"".join(file_of(samples_of(1), rate, "MP3") for rate in [RATE, 8000]),
            "changes its rate",
        ),
        (b"\xff\xd8" + bytes(99), "has no frame"),
        (b"", "is empty"),
        (b"Some words.", "no audio format"),
        (SOUND[:30], "the WAV file is damaged"),
        (SOUND[:44], "no samples"),
        (FLAC[:9000] + bytes(500) + FLAC[9500:], "damaged near byte"),
        (file_of(np.full(9, np.nan), coding="FLOAT"), "not a number"),
        (SOUND[:24] + struct.pack("<I", 10) + SOUND[28:], "10 samples a second"),
        (file_of(np.zeros((9, 40))), "40 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_files(server, file, words):
    error = refusal(post(server, file))
    assert error["param"] == "file" and words in error["message"]


# ---- Long recordings ----


def peak_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


@pytest.fixture(scope="module")
def hour():
    """Mostly silence, which FLAC makes small. As floats it would take 220 MiB."""
    samples = np.zeros(3600 * RATE, np.int16)
    samples[: 5 * RATE] = samples[-5 * RATE :] = samples_of(5)
    return file_of(samples, container="FLAC")


def test_an_hour_takes_little_more_memory_than_a_minute(tmp_path, hour):
    """It may write only the first timestamp and the end, so the windows do not overlap."""
    allowed = {tiny_whispers.IDS["endoftext"], tiny_whispers.IDS["0.00"]}
    settings = {"suppress_tokens": sorted(set(range(tiny_whispers.BASE["vocab_size"])) - allowed)}
    with Server(tiny_whispers.write_folder(tmp_path / "m", generation=settings)) as server:
        hear(server, sound(60))
        before = peak_mib(server)
        done = post(server, hour, stream=True).events[-2]
        assert done["usage"]["input_tokens"] == 1800 * tiny_whispers.ROWS
        assert peak_mib(server) < before + 20


def test_a_full_queue_refuses_a_recording_but_ends_none_that_has_begun(folder, server, hour):
    file = sound(30)
    with Server(folder, "-np", 1, "--queue-limit", 0) as narrow:
        with narrow.send(TRANSCRIBE, form(file=hour, stream=True), headers=FORM) as rival:
            assert rival.recv(12) == b"HTTP/1.1 200"
            statuses = []

            def admitted():
                with narrow.send(TRANSCRIBE, form(file=file), headers=FORM) as connection:
                    reply = read_reply(connection)
                statuses.append(reply.status)
                return reply.status == 200 and reply

            assert wait_for(admitted).json == hear(server, file, response_format="json")
            assert set(statuses) <= {200, 429}
        narrow.wait_for_log(r"POST \S+ 499")
        assert metric(narrow, "prompt_tokens_total") < 1800 * 100
