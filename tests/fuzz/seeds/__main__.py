"""Writes what the fuzz targets start from, out of the tests' own models and cases:

    PYTHONPATH=tests/fuzz:tests/python python -m seeds FOLDER

FOLDER/NAME/ gets a target's seeds and FOLDER/NAME.dict its dictionary. The models that the targets
load lie beside them. Each target's source says what its inputs are.
"""

import re
import shutil
import sys
from pathlib import Path

from seeds import grammars, media, model_files, peers, requests, templates, vocabularies
from seeds.fixtures import write_fixtures
from support.paths import ROOT
from support.text import jinja_random

JINJA = "{{ }} {% %} {%- -%} {# #} [:] [::-1] ** // 9223372036854775807 1e308 messages é"
REGEX = r"(?: (?= (?! (?i) (?s) (?P<a> [^ {2} {2,} {0,3} {64} *? \d \W \s \p{L} \x41 \u{e9} \A \z é"
GBNF = r'::= root @json( @regex(" @text(" @without(" @until(" @budget(2, @gbnf(" <think> !< <[97]>'
LARK = "start: %ignore %import common. %json %llguidance -> ~2..3 ~ & [lazy] [suffix= /x /i .2 .."

# For each target: its seeds, the sources whose strings make its dictionary, and more words.
TARGETS = {
    "jinja": (
        templates.jinja,
        ["text/jinja", "chat/gotemplate", "hub/modelfile.c", "hub/modelfile_text.c"],
        f"{JINJA} {' '.join(jinja_random.VARIABLES)}",
    ),
    "regex": (
        grammars.regex,
        [
            "text/grammar/term/regex.c",
            "text/grammar/term/regex_set.c",
            "text/grammar/term/charset.c",
        ],
        REGEX,
    ),
    "gbnf": (grammars.gbnf, ["text/grammar"], f"{GBNF} {LARK} {REGEX}"),
    "schema": (
        grammars.schema,
        ["text/grammar/schema", "text/grammar/schema/formats.c"],
        f"# #/$defs/a {REGEX}",
    ),
    "gguf": (model_files.gguf_seeds, ["model", "text/tokenizer/from_gguf.c"], ""),
    "safetensors": (model_files.safetensors, ["model", "format/safetensors.c"], ""),
    "adapter": (
        model_files.adapter,
        ["model/source/adapter.c", "model/source/peft_config.c"],
        REGEX,
    ),
    "tokenizer": (vocabularies.tokenizer, ["text/tokenizer"], f"▁ Ġ ## <0x41> {REGEX}"),
    "image": (
        media.image,
        ["media"],
        "IHDR PLTE tRNS eXIf gAMA IDAT IEND Exif II* MM VP8X VP8L ALPH",
    ),
    "audio": (media.audio, ["media/audio"], "data fact LIST ds64 Xing OpusHead OpusTags vorbis"),
    "reply": (
        requests.reply,
        ["chat/formats", "chat/reply/arguments.c"],
        'get get_all "a": "input": Stop !?',
    ),
    "request": (requests.request, ["server", "chat"], "chat-model marker-model vision-model"),
    "stage": (peers.stage, [], "batn"),
    "plugin": (peers.plugin, ["propose/remote.c"], "@"),
    "cache": (peers.cache, [], "batonkv"),
}


def dictionary(sources, more):
    words = set(more.split())
    for source in sources:
        path = ROOT / "src" / source
        for file in [path] if path.is_file() else path.rglob("*.[ch]"):
            code = re.sub(r"#include.*|'\\?.'|(?s:/\*.*?\*/)", "", file.read_text("utf-8"))
            strings = re.findall(r'"((?:[^"\\\n]|\\.)*)"', code)
            words |= {text for text in strings if re.fullmatch(r"[^ %]{2,60}", text)}
    for word in sorted(words):
        data = word.replace("\\n", "\n").replace('\\"', '"').encode()
        spelt = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in data)
        yield f'"{"".join(spelt)}"\n'


def main(folder):
    shutil.rmtree(folder, ignore_errors=True)
    write_fixtures(folder)
    for name, (seeds, sources, more) in TARGETS.items():
        (folder / name).mkdir(parents=True)
        (folder / f"{name}.dict").write_text("".join(dictionary(sources, more)))
        for number, seed in enumerate(dict.fromkeys(seeds())):
            data = seed.encode(errors="surrogatepass") if isinstance(seed, str) else seed
            (folder / name / f"{number:04}").write_bytes(data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
