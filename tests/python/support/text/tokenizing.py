"""Runs baton's tokenizer through tests/drivers/tokenize.c, and makes tokenizers to test it on."""

import io
import json
import random
import subprocess
import unicodedata
from functools import cache

import gguf
import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from support.paths import BUILD

INVALID, MODEL, UNSUPPORTED, IO = 1, 4, 5, 6  # Of baton_status.


class Refusal(Exception):
    def __init__(self, reply):
        super().__init__(reply["error"])
        self.status = reply["status"]


class Baton:
    """The tokenizer of a GGUF file or a folder. Each call takes a batch, and runs the driver."""

    def __init__(self, path, template="", end_token=-1):
        self.command = [BUILD / "tests" / "tokenize", path, template, str(end_token)]

    def ask(self, requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
        run = subprocess.run(self.command, input=lines, capture_output=True, timeout=120)
        assert run.returncode == 0, run.stderr.decode(errors="replace")
        replies = [json.loads(line) for line in run.stdout.splitlines()]
        for reply in replies:
            if "error" in reply:
                raise Refusal(reply)
        return replies

    def encode(self, texts, add_special=False, parse_special=True, plain=None):
        """`plain` holds a list of (start, end) in bytes for each text."""
        requests = [
            {
                "encode": (text if isinstance(text, bytes) else text.encode()).hex(),
                "add_special": add_special,
                "parse_special": parse_special,
                "plain": [edge for pair in ranges for edge in pair],
            }
            for text, ranges in zip(texts, plain or [[]] * len(texts), strict=True)
        ]
        return [reply["ids"] for reply in self.ask(requests)]

    def decode(self, sequences):
        return [bytes.fromhex(r["text"]) for r in self.ask({"decode": ids} for ids in sequences)]

    def describe(self, *spellings):
        return self.ask({"describe": spelling} for spelling in spellings)


# ---- Texts ----

SAMPLES = [
    "",
    " ",
    "a",
    " leading, and trailing  ",
    "It's 1,234,567.89 o'clock; THEY'RE sure we'Ll go, and I'd've said ''so''.",
    "The train to the coast leaves in the morning, and the next one leaves in the evening.",
    "Größere Bücher stehen über dem Fenster. Où êtes-vous allés ? ¿Qué año es? İstanbul'ſ",
    "Поезд отправляется утром. Το τρένο φεύγει το πρωί. הרכבת יוצאת בבוקר",
    "列车早上出发，晚上到达。電車は朝に出発します、カタカナ。기차는 아침에 출발합니다.",
    "يغادر القطار في الصباح ١٢٣٤ ट्रेन सुबह निकलती है १२३ รถไฟออกตอนเช้า Chuyến tàu",
    "e\u0301 A\u030a \u212b q\u0323\u0307 q\u0307\u0323 \u1100\u1161\u11a8 가\u11a7 \u0958 ﬁ ½²Ⅷ",
    "🦩𠮷ꙮ 👨‍👩‍👧‍👦 🇳🇴 👍🏽 ❤️ 1️⃣ 🙂🙂🙂",
    "int main(void)\n{\n\treturn a[i] >= 0x1F && !*p++ ? -1 : `$x`; // camelCaseHTTPName\n}\n",
    'def f(x):\r\n    if x:\r\n        return {"k": [1, 22, 333, 4444]}\r\n\r\n#!/bin/sh\n/usr',
    "a  b   c    d\n\n\ne \n \n f\t\tg\x0b\x0c\x1c\x1f\x85h \xa0 i\u3000\u3000j\u2028 \u2009k",
    "\u180e \u180e\u180ex \u200b\ufeff \u2581 \u2581\u2581x\u2581y <0x41> Ġ \x00\x04\x7f\xad\ufffd",
]


@cache
def settled_characters():
    """Those whose class is the same in every Unicode version that either side may be built on."""
    old = unicodedata.ucd_3_2_0
    characters = (chr(code) for code in range(0x20100))
    return [
        c
        for c in characters
        if old.category(c) == unicodedata.category(c) and old.category(c) not in ("Cn", "Cs", "Co")
    ]


def random_texts(seed, count, extras=()):
    """Scraps of the samples, whitespace, marks and any characters, mixed with `extras`."""
    rng = random.Random(seed)
    everything = settled_characters()
    marks = [c for c in everything if unicodedata.combining(c)]
    samples = "".join(SAMPLES)

    def scrap():
        start = rng.randrange(len(samples))
        return samples[start : start + rng.randint(1, 12)]

    makers = [
        scrap,
        scrap,
        lambda: rng.choice(" \n\t\r'1") * rng.randint(1, 5),
        lambda: rng.choice(everything),
        lambda: rng.choice(everything[:4000]),
        lambda: rng.choice(marks),
        lambda: rng.choice([*extras, " "]),
    ]
    return ["".join(rng.choice(makers)() for _ in range(rng.randint(1, 20))) for _ in range(count)]


def training_text():
    runs = ["ACGT" * 16, " " * 40, "\n" * 8] * 20
    return [text.replace("\0", "") for text in SAMPLES * 20 + runs + random_texts(0, 300)]


# ---- Small tokenizers in the styles of real families ----

CONTROL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
ADDED = ["<think>", "</think>", "<b>", "\t\t", "\t\t\t", "user"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace("{1,3}", "")
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def bytes_after(*splits):
    return pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def isolate(pattern):
    return bytes_after(pre.Split(Regex(pattern), "isolated"))


def styles():
    """By name: the normalizer, the pre-tokenizer, the model's options, and whether BOS is added."""
    mark = normalizers.Replace(" ", "▁")
    fallback = {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}
    digits_then_gpt2 = pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)])
    odd_splits = bytes_after(
        pre.Split(Regex(r"[^x]+"), "removed", invert=True),
        pre.Split(".", "merged_with_previous"),
        pre.Split("e", "merged_with_next"),
        pre.Punctuation("contiguous"),
        pre.Digits(False),
    )
    return {
        "llama3": (None, isolate(LLAMA3), {"ignore_merges": True}, True),
        "tekken": (None, isolate(TEKKEN), {"ignore_merges": True}, True),
        "qwen2": (normalizers.NFC(), isolate(QWEN2), {}, False),
        "smollm": (None, digits_then_gpt2, {}, False),
        "roberta": (None, pre.ByteLevel(add_prefix_space=True), {}, False),
        "odd_splits": (None, odd_splits, {}, False),
        "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), mark]), None, fallback, True),
        "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False), fallback, True),
        "gemma": (mark, pre.Split(" ", "merged_with_previous"), fallback, True),
        "no_bytes": (None, pre.Metaspace(), {"unk_token": "<unk>", "fuse_unk": True}, False),
    }


@cache
def trained(style):
    normalizer, pre_tokenizer, options, add_bos = styles()[style]
    byte_level = "unk_token" not in options

    # Training sees no splits, so that there are merges which a wrong split would let through.
    student = Tokenizer(models.BPE())
    student.pre_tokenizer = bytes_after() if byte_level else pre.Metaspace(split=False)
    trainer = trainers.BpeTrainer(
        vocab_size=1500,
        special_tokens=CONTROL + BYTES * options.get("byte_fallback", False),
        initial_alphabet=pre.ByteLevel.alphabet() if byte_level else [],
        limit_alphabet=400,
        max_token_length=12,
        show_progress=False,
    )
    student.train_from_iterator(training_text(), trainer)
    model = json.loads(student.to_str())["model"]
    if options.get("ignore_merges"):
        model["vocab"]["Ġwholeword"] = len(model["vocab"])

    result = Tokenizer(models.BPE(model["vocab"], [tuple(m) for m in model["merges"]], **options))
    result.normalizer = normalizer
    result.pre_tokenizer = pre_tokenizer
    result.add_special_tokens(CONTROL)
    result.add_tokens([AddedToken(token, normalized=False) for token in ADDED])
    if add_bos:
        result.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return result


def trained_sentencepiece(**options):
    """Its processor, and its keys in GGUF with every piece but the bytes typed as normal."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(training_text()),
        model_writer=model,
        model_type="bpe",
        vocab_size=1500,
        character_coverage=0.98,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = range(reference.vocab_size())
    return reference, {
        "model": "llama",
        "tokens": [reference.id_to_piece(i) for i in ids],
        "scores": [reference.get_score(i) for i in ids],
        "token_type": [2, 3, 3] + [6 if reference.is_byte(i) else 1 for i in ids[3:]],
    }


# ---- Files ----


def write_folder(folder, description, config=None):
    """`description` is what tokenizer.json holds."""
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(description))
    config = {"bos_token": "<s>", "eos_token": {"content": "</s>"}} if config is None else config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def gguf_keys(tokenizer, pre_name=None):
    """What a converter would write under tokenizer.ggml; without `pre_name`, as SentencePiece."""
    description = json.loads(tokenizer.to_str())
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    types = {token: 6 for token in BYTES}
    types |= {t["content"]: 3 if t["special"] else 4 for t in description["added_tokens"]}
    keys = {"tokens": tokens, "token_type": [types.get(token, 1) for token in tokens]}
    if pre_name:
        merges = [" ".join(pair) for pair in description["model"]["merges"]]
        return keys | {"model": "gpt2", "pre": pre_name, "merges": merges, "bos_token_id": 1}
    return keys | {"model": "llama", "scores": [-float(i) for i in range(len(tokens))]}


def write_gguf(path, keys, architecture="llama"):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
