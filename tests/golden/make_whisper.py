"""Writes whisper.json from transformers in float32. Needs PyTorch, soundfile and soxr.

PYTHONPATH=tests/python python tests/golden/make_whisper.py
"""

import io
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import soundfile
import soxr
import torch
from make_logits import write
from tokenizers import Tokenizer
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from support.skips import download
from support.speech import recordings, tiny_whispers

Entry = dict[str, Any]


class Oracle:
    def __init__(self, folder: Path) -> None:
        self.model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
        self.extractor = WhisperFeatureExtractor.from_pretrained(folder)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.settings = self.model.generation_config

    def text(self, tokens: list[int]) -> str:
        return self.tokenizer.decode([t for t in tokens if t < self.settings.eos_token_id])

    def segment(self, found: Entry) -> Entry:
        """The timestamp that would have opened another segment is no part of this one."""
        tokens = found["tokens"].tolist()
        if len(tokens) > 1 and min(tokens[-2:]) > self.settings.no_timestamps_token_id:
            tokens.pop()
        scores = torch.stack(found["result"]["scores"]).log_softmax(-1)
        chosen = found["result"]["sequences"][-len(scores) :]
        return {
            "start": round(float(found["start"]), 2),
            "end": round(float(found["end"]), 2),
            "tokens": tokens,
            "avg_logprob": round(float(scores[range(len(scores)), chosen].mean()), 4),
        }

    def no_speech(self, features: torch.Tensor, seek: int, prompt: list[int]) -> float:
        frames = self.extractor.nb_max_frames
        window = torch.nn.functional.pad(features, (0, frames))[..., seek : seek + frames]
        start = torch.tensor([[*prompt, self.settings.decoder_start_token_id]])
        chances = self.model(window, decoder_input_ids=start).logits[0, -1].softmax(0)
        return float(f"{chances[self.settings.no_timestamps_token_id - 1]:.4g}")

    def generate(
        self, features: torch.Tensor, frames: int, options: Entry
    ) -> Iterator[tuple[int, Entry]]:
        """Each segment with its window's first frame. transformers may go on to windows that hold
        only the silence that it pads a short recording with, and those are left out."""
        seeks: list[int] = []
        output = self.model.generate(
            features,
            monitor_progress=lambda progress: seeks.append(int(progress[0, 0])),
            return_segments=True,
            **options,
        )
        windows = itertools.groupby(output["segments"][0], lambda found: id(found["result"]))
        for seek, (_, segments) in zip(seeks, windows, strict=True):
            yield from ((seek, found) for found in segments if seek < frames)

    def hear(self, file: bytes, fields: Entry) -> Entry:
        samples, rate = soundfile.read(io.BytesIO(file), dtype="float32")
        samples = soxr.resample(samples, rate, recordings.RATE)
        is_long = len(samples) > self.extractor.n_samples
        features = self.extractor(
            samples,
            sampling_rate=recordings.RATE,
            truncation=False,
            padding="longest" if is_long else "max_length",
            return_tensors="pt",
        ).input_features
        window, language = features[..., : self.extractor.nb_max_frames], "en"
        is_timed = fields.get("response_format") != "json"
        options: Entry = dict.fromkeys(
            ["return_timestamps", "return_dict_in_generate", "output_scores"], is_timed
        )
        if self.settings.is_multilingual:
            token = self.tokenizer.id_to_token(int(self.model.detect_language(window)))
            language = fields.get("language", token.strip("<|>"))
            options |= {"language": language, "task": fields.get("task", "transcribe")}
        prompt = []
        if "prompt" in fields:
            words = self.tokenizer.encode(" " + fields["prompt"], add_special_tokens=False)
            prompt = [self.settings.prev_sot_token_id, *words.ids]
            options["prompt_ids"] = torch.tensor(prompt)
        heard = self.generate(features, len(samples) // self.extractor.hop_length, options)
        spoken = [(seek, found) for seek, found in heard if self.text(found["tokens"].tolist())]
        text = self.text([token for _, found in spoken for token in found["tokens"].tolist()])
        if not is_timed:
            return {"text": text.lstrip()}
        chances = {seek: self.no_speech(features, seek, prompt) for seek in dict(spoken)}
        segments = [
            self.segment(found) | {"seek": seek, "no_speech_prob": chances[seek]}
            for seek, found in spoken
        ]
        return {"text": text.lstrip(), "language": LANGUAGES[language], "segments": segments}


def entries(scratch: Path) -> Iterator[tuple[str, Any]]:
    for variant, cases in tiny_whispers.CASES.items():
        oracle = Oracle(tiny_whispers.write_folder(scratch / variant, variant))
        sounds = (tiny_whispers.sound(seconds, seed) for seed, (seconds, _) in enumerate(cases))
        yield (
            variant,
            [oracle.hear(file, case[1]) for file, case in zip(sounds, cases, strict=True)],
        )
    oracle = Oracle(download(recordings.WHISPER))
    for name, (text, voice, fields) in recordings.CASES.items():
        yield name, oracle.hear(recordings.speak(text, voice), fields)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        write("whisper.json", dict(entries(Path(scratch))))
