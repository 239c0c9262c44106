"""Audio files, and speech that espeak-ng synthesises for the published Whispers."""

import functools
import io
import subprocess

import soundfile

from support.serving import program

RATE = 16000
WHISPER = "openai/whisper-tiny"
SHORT = "The ferry leaves the harbor at six, and it comes back before dark."
LONG = (
    "The old bridge was closed for most of the winter. People who lived on the north side of the "
    "river had to take a boat to work. Some of them liked the change, because the mornings were "
    "quiet and the water was clear. Others wrote angry letters to the newspaper every week. In "
    "April, the city found the money to finish the job. The workers came back with new machines, "
    "and they stayed until late at night. When the bridge opened again, the children ran across it "
    "first. Their parents followed with music and flowers. The boat still runs on Sundays, and "
    "there is always a long line of people who want to ride on it."
)
GERMAN = "Guten Morgen. Das Wetter ist heute sehr schön, und wir gehen in den Garten."
# What is said, in which voice, and the request.
CASES = {
    "short": (SHORT, "en-us", {"response_format": "json"}),
    "long": (LONG, "en-us", {}),
    "german": (GERMAN, "de", {"prompt": "Ein Tag im Frühling."}),
    "translated": (GERMAN, "de", {"task": "translate", "language": "de"}),
}


def file_of(samples, rate=RATE, container="WAV", coding=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, coding, format=container)
    return file.getvalue()


@functools.cache
def speak(text, voice="en-us"):
    """A WAV file at 22,050 Hz. It was written to a pipe, so its header has no true length."""
    command = [program("espeak-ng"), "--stdout", "-v", voice, "-s", "150", text]
    return subprocess.run(command, capture_output=True, check=True).stdout
