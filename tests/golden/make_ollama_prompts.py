"""Writes ollama_prompts.json from a running Ollama, in whose store it makes the model "recorded".

PYTHONPATH=tests/python python tests/golden/make_ollama_prompts.py http://127.0.0.1:11434
"""

import json
import sys
import tempfile
from pathlib import Path

import httpx
import ollama

from support.chat.go_templates import CHATS, TEMPLATES, pairs
from support.models import tiny_models


def main(url):
    client, plain = ollama.Client(url, trust_env=False), httpx.Client(base_url=url, trust_env=False)
    with tempfile.TemporaryDirectory() as folder:
        changes = {"metadata": {"tokenizer.chat_template": None}, "max_position_embeddings": 4096}
        digest = client.create_blob(tiny_models.write_gguf(Path(folder, "m.gguf"), **changes))
    prompts = {"version": plain.get("/api/version").json()["version"]}
    for template, chat in pairs():
        client.create("recorded", files={"m.gguf": digest}, template=TEMPLATES[template])
        body = CHATS[chat] | {"model": "recorded", "stream": False, "_debug_render_only": True}
        reply = plain.post("/api/chat", json=body, timeout=None).json()
        prompts[f"{template} {chat}"] = reply["_debug_info"]["rendered_template"]
    text = json.dumps(prompts, indent=0, ensure_ascii=False)
    Path(__file__).with_name("ollama_prompts.json").write_text(text + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
