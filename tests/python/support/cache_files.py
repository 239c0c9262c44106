"""A reader and writer of the disk cache's files, from docs/scheduling.md alone."""

import hashlib
import os
import struct

from cryptography.hazmat.primitives.ciphers.aead import AESOCB3

PAGE = 32
PAGED, WINDOW, RECURRENT = range(3)
FACTS = struct.Struct("<8sII32s")


def chain(first, *more):
    for part in more:
        first = hashlib.sha256(first + part).digest()
    return first


def start(word):
    return chain(bytes(32), word)


def scope_of(salt=""):
    return chain(chain(start(b"tenant"), b""), salt.encode())


def prefixes(scope, tokens):
    """Of each whole page."""
    prefix = start(b"prefix")
    for at in range(0, len(tokens) - PAGE + 1, PAGE):
        prefix = chain(prefix, scope, struct.pack(f"<{PAGE}i", *tokens[at : at + PAGE]))
        yield prefix


def pages(cache):
    """Every file but those of the models' hashes."""
    return {path for path in cache.glob("kv/*.kv2") if path.stat().st_size > 108}


def model_of(cache):
    (model,) = {FACTS.unpack_from(path.read_bytes())[3] for path in pages(cache)}
    return model


class Entry:
    def __init__(self, cache, model, prefix, pool=PAGED):
        secret = chain(prefix, model, struct.pack("<I", pool))
        self.model = model
        self.path = cache / "kv" / (chain(secret, b"name").hex() + ".kv2")
        self.key = chain(secret, b"key")[:16]
        self.secrets = [prefix, secret, self.key]

    def facts(self, size):
        return FACTS.pack(b"batonkv", 2, size, self.model)

    def read(self):
        file = self.path.read_bytes()
        facts, nonce, tag, data = file[:48], file[48:60], file[60:76], file[76:]
        assert facts == self.facts(len(data))
        return AESOCB3(self.key).decrypt(nonce, data + tag, facts)

    def write(self, data):
        facts, nonce = self.facts(len(data)), os.urandom(12)
        sealed = AESOCB3(self.key).encrypt(nonce, data, facts)
        self.path.write_bytes(facts + nonce + sealed[-16:] + sealed[:-16])


def entries(cache, scope, tokens, pool=PAGED):
    """Those of the tokens' pages that have a file."""
    model = model_of(cache)
    every = (Entry(cache, model, prefix, pool) for prefix in prefixes(scope, tokens))
    return [entry for entry in every if entry.path.exists()]
