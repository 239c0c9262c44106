"""Talks to tests/drivers/grammar_check.c, and writes a model whose tokens straddle JSON's parts."""

import json
import random
import subprocess

from support.models import tiny_models
from support.paths import BUILD

GBNF, SCHEMA, REGEX, LARK = 1, 2, 3, 4
PIECES = [*'{}[]",:\\ \n.-e019au@</>', '"', '"', "true", "null", "é", "潮", "🌊", "id", "00"]
CLOSERS = [ord(character) for character in '"]},']


def write_model(folder):
    """The tiny model, with 700 more tokens. Some hold parts of characters."""
    chance = random.Random(0)
    alphabet = tiny_models.byte_alphabet()
    tokenizer = tiny_models.tokenizer_json()
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {text: index for index, text in enumerate(tiny_models.TOKENS)}
    while len(vocabulary) < len(tiny_models.TOKENS) + 700:
        data = "".join(chance.choices(PIECES, k=chance.choice([2, 2, 3, 4]))).encode()
        if chance.random() < 0.2:
            data = "".join(chance.choices("abc é", k=chance.randint(2, 20))).encode()
        data = data[chance.random() < 0.1 : len(data) - (chance.random() < 0.1)]
        if data:
            vocabulary.setdefault("".join(alphabet[byte] for byte in data), len(vocabulary))
    tiny_models.write_folder(folder, vocab_size=len(vocabulary))
    tiny_models.write_json(folder / "tokenizer.json", tokenizer)
    return folder


class Checker:
    def __init__(self, model):
        self.process = subprocess.Popen(
            [BUILD / "tests/grammar_check", model], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0

    def ask(self, kind, source, **fields):
        text = source if isinstance(source, str) else json.dumps(source)
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(json.dumps({"kind": kind, "text": text} | fields).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def run(self, kind, source, **fields):
        reply = self.ask(kind, source, **fields)
        assert "error" not in reply, (reply["error"], source)
        return reply

    def matches(self, kind, source, texts):
        return self.run(kind, source, texts=list(texts))["matches"]

    def walks(self, kind, source, count=10, tokens=200, seed=0, audit=False):
        """The complete texts among those made of tokens drawn evenly from each mask. An audit
        checks every bit of every mask against taking that token alone."""
        plan = {"count": count, "tokens": tokens, "seed": seed, "audit": audit}
        walks = self.run(kind, source, walk=plan)["walks"]
        assert all(walk["exact"] for walk in walks), source
        return [bytes(walk["bytes"]).decode() for walk in walks if walk["complete"]]

    def generate(self, kind, source, count=4, tokens=400, seed=0):
        """The model's finished replies."""
        plan = {"count": count, "tokens": tokens, "seed": seed, "favoured": CLOSERS}
        return self.run(kind, source, generate=plan)["finished"]
