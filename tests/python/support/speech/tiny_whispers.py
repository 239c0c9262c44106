"""Writes tiny seeded Whispers, whose window is two seconds, and sounds for them to hear."""

import numpy as np

from support.models import tiny_models
from support.speech.recordings import RATE, file_of

ROWS = 100
LANGUAGES = ["en", "zh", "de", "es"]
SPECIAL = ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe", "startoflm"]
SPECIAL += ["startofprev", "nospeech", "notimestamps"]
STAMPS = [f"{row / 50:.2f}" for row in range(ROWS + 1)]
IDS = {name: len(tiny_models.PLAIN) + at for at, name in enumerate(SPECIAL + STAMPS)}
BASE = {
    "model_type": "whisper",
    "vocab_size": IDS[STAMPS[-1]] + 1,
    "num_mel_bins": 24,
    "d_model": 64,
    "encoder_layers": 2,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 96,
    "decoder_layers": 2,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 96,
    "max_source_positions": ROWS,
    "max_target_positions": 48,
    "decoder_start_token_id": IDS["startoftranscript"],
    **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], IDS["endoftext"]),
}
VARIANTS = {
    "multilingual": {},
    # The bands of large-v3, the short decoder of turbo and distil-whisper, and the tokens of .en.
    "english": {
        "num_mel_bins": 128,
        "d_model": 256,
        "encoder_attention_heads": 4,
        "decoder_layers": 1,
        "decoder_ffn_dim": 40,
        "activation_function": "relu",
        "tie_word_embeddings": False,
    },
}

# By variant: the seconds of sound, and the request. A recording of 2.005 s is still one window.
CASES = {
    "multilingual": [
        (1.7, {"response_format": "json"}),
        (2.005, {"response_format": "json", "prompt": "the other one"}),
        (2.0, {"language": "zh", "prompt": "a"}),
        (7.3, {}),
        (5.0, {"task": "translate", "language": "es", "prompt": "there"}),
    ],
    "english": [(1.2, {"response_format": "json"}), (4.51, {"prompt": "in the"})],
}


def samples_of(seconds, seed=0):
    """Notes in noise. They fade, so that the floor of a late window comes from an earlier one."""
    time = np.arange(round(seconds * RATE)) / RATE
    notes = 200 + tiny_models.hashed("notes", seed, int(seconds * 5) + 1) % np.uint64(5000)
    tones = np.sin(2 * np.pi * notes[(time * 5).astype(int)] * time)
    noise = tiny_models.random_tensor("noise", seed, time.shape, 0.002)
    return np.round((tones / 2 + noise) * 0.6 ** (time % 9) * 32768).astype(np.int16)


def sound(seconds, seed=0):
    return file_of(samples_of(seconds, seed))


def tokenizer_json():
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": token, "content": f"<|{name}|>", "special": name in SPECIAL, **flags}
        for name, token in IDS.items()
    ]
    return tiny_models.tokenizer_json() | {"added_tokens": added}


def generation_json(variant):
    """Only letters and the merges may be written."""
    text = {*b"abcdefghijklmnopqrstuvwxyz <", *range(256, len(tiny_models.PLAIN))}
    settings = {key: value for key, value in BASE.items() if key.endswith("_token_id")} | {
        "is_multilingual": variant == "multilingual",
        "no_timestamps_token_id": IDS["notimestamps"],
        "prev_sot_token_id": IDS["startofprev"],
        "max_initial_timestamp_index": 10,
        "max_length": BASE["max_target_positions"],
        "begin_suppress_tokens": [ord(" "), IDS["endoftext"]],
        "suppress_tokens": sorted(set(range(IDS["notimestamps"])) - text - {IDS["endoftext"]}),
    }
    if variant == "multilingual":
        settings["lang_to_id"] = {f"<|{code}|>": IDS[code] for code in LANGUAGES}
        settings["task_to_id"] = {task: IDS[task] for task in ["transcribe", "translate"]}
    return settings


def shapes(config):
    width = config["d_model"]
    yield "encoder.conv1", (width, config["num_mel_bins"], 3)
    yield "encoder.conv2", (width, width, 3)
    yield "encoder.embed_positions", (config["max_source_positions"], width)
    yield "decoder.embed_positions", (config["max_target_positions"], width)
    yield "decoder.embed_tokens", (config["vocab_size"], width)
    for stack, parts in ("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"]):
        yield f"{stack}.layer_norm", (width,)
        for layer in (f"{stack}.layers.{number}" for number in range(config[f"{stack}_layers"])):
            for part in parts:
                yield from ((f"{layer}.{part}.{x}_proj", (width, width)) for x in [*"qkv", "out"])
            yield from ((f"{layer}.{part}_layer_norm", (width,)) for part in [*parts, "final"])
            yield f"{layer}.fc1", (config[f"{stack}_ffn_dim"], width)
            yield f"{layer}.fc2", (width, config[f"{stack}_ffn_dim"])


def make_weights(config):
    weights = {}
    for name, shape in shapes(config):
        deviation = 0.25 if len(shape) == 1 or "embed" in name else np.prod(shape[1:]) ** -0.5
        deviation *= 3 if "encoder_attn." in name else 1  # So that the sound decides the text.
        values = tiny_models.random_tensor(name, 0, shape, deviation)
        weights[f"model.{name}.weight"] = values + (len(shape) == 1)
        if "embed" not in name and "k_proj" not in name:
            weights[f"model.{name}.bias"] = tiny_models.random_tensor(name, 1, shape[:1], 0.1)
    if config.get("tie_word_embeddings") is False:
        shape = (config["vocab_size"], config["d_model"])
        weights["proj_out.weight"] = tiny_models.random_tensor("head", 0, shape, 0.25)
    return weights


def write_folder(folder, variant="multilingual", generation=None, dtype="F32"):
    config = BASE | VARIANTS[variant]
    folder.mkdir(parents=True)
    tiny_models.write_safetensors(folder / "model.safetensors", make_weights(config), dtype)
    tiny_models.write_json(folder / "config.json", config)
    tiny_models.write_json(folder / "tokenizer.json", tokenizer_json())
    settings = generation_json(variant) | (generation or {})
    tiny_models.write_json(folder / "generation_config.json", settings)
    features = {"feature_size": config["num_mel_bins"], "chunk_length": ROWS // 50, "n_fft": 400}
    tiny_models.write_json(folder / "preprocessor_config.json", features)
    return folder
