#!/usr/bin/env python3
"""Compare baton's perplexity on GGUF files with that of a `llama-perplexity` that you supply.

Both cut the text into chunks and score the second half of each. Exits with 1 if any file's two
figures are more than 1% apart.
"""

import argparse
import json
import math
import re
import sys
import urllib.request
from pathlib import Path
from typing import Any

from peers import PeerError, Setup, StartedServer, run

CHUNK_TOKENS = 512
TOLERANCE = 0.01


def post(url: str, **body: object) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, json.dumps(body).encode()) as reply:
        return json.load(reply)


def baton_perplexity(setup: Setup, text: str, chunks: int, flags: list[str]) -> float:
    command = [setup.baton, "serve", "{model}", "-t", "{threads}", "--port", "{port}", *flags]
    logprobs: list[float] = []
    with StartedServer("baton", setup, command).started() as (server, _, _):
        opening = post(f"{server.url}/tokenize", content="", add_special=True)["tokens"]
        tokens = post(f"{server.url}/tokenize", content=text, add_special=True, parse_special=False)
        for start in range(0, chunks * CHUNK_TOKENS, CHUNK_TOKENS):
            # Where the model has a BOS, it replaces each chunk's first token.
            prompt = opening + tokens["tokens"][start + len(opening) : start + CHUNK_TOKENS]
            if len(prompt) < CHUNK_TOKENS:
                raise PeerError(f"the text is shorter than {chunks} chunks")
            reply = post(
                f"{server.url}/v1/completions", prompt=prompt, max_tokens=0, echo=True, logprobs=0
            )
            logprobs += reply["choices"][0]["logprobs"]["token_logprobs"][CHUNK_TOKENS // 2 + 1 :]
    return math.exp(-sum(logprobs) / len(logprobs))


def peer_perplexity(program: str, setup: Setup, text: Path, chunks: int, flags: list[str]) -> float:
    sizes = ["-c", CHUNK_TOKENS, "-b", CHUNK_TOKENS, "--chunks", chunks, "-t", setup.threads]
    done = run([program, "-m", setup.model, "-f", text, "--no-escape", *sizes, *flags])
    found = re.search(r"Final estimate: PPL.*? = ([\d.]+) \+/-", done.stdout + done.stderr)
    if not found:
        raise PeerError(f"{program} gave no perplexity:\n{done.stderr[-1500:]}")
    return float(found[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of llama-perplexity")
    parser.add_argument("text", type=Path)
    parser.add_argument("models", nargs="+", metavar="model")
    parser.add_argument("--chunks", type=int, default=8, help=f"of {CHUNK_TOKENS} tokens")
    parser.add_argument("-ctk", "--cache-type-k", default="f16")
    parser.add_argument("-ctv", "--cache-type-v", default="f16")
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("--baton", default=str(Path(__file__).parent.parent / "build/baton"))
    options = parser.parse_args()
    flags = ["-ctk", options.cache_type_k, "-ctv", options.cache_type_v]
    worst = 0.0
    for model in options.models:
        setup = Setup(options.baton, model, options.threads, reply_tokens=0)
        try:
            ours = baton_perplexity(
                setup, options.text.read_bytes().decode(), options.chunks, flags
            )
            theirs = peer_perplexity(options.program, setup, options.text, options.chunks, flags)
        except (OSError, UnicodeError, PeerError) as failure:
            sys.exit(f"{model}: {failure}")
        difference = ours / theirs - 1
        worst = max(worst, abs(difference))
        print(f"{Path(model).name}: {ours:.4f} against {theirs:.4f}, {difference:+.2%}", flush=True)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
