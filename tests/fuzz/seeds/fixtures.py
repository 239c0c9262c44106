"""The models and files that the targets load."""

from unittest import mock

from seeds.requests import FREE_TEXT, PARAMETERS
from support.chat import replying
from support.models import hybrid_models, tiny_encoders, tiny_models, vision_models
from support.paths import ROOT
from support.speech import tiny_whispers
from support.text import constraining, jinja_chats, jinja_random

NARROW = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
NARROW |= {"num_attention_heads": 1, "num_key_value_heads": 1}


def write_chat_models(folder):
    """A quarter of their tokens end a reply, so that no request runs for long."""
    sources = (ROOT / "src" / "chat" / "formats").glob("*.c")
    markers = sorted({m for path in sources for m in replying.MARKER.findall(path.read_text())})
    markers += ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    with mock.patch.dict(tiny_models.BASE, NARROW):
        replying.write_model(folder / "marker-model", "".join(markers))
        tiny_models.write_folder(folder / "chat-model")
        tiny_models.write_folder(folder / "plain-model", hidden_size=32)
        tiny_models.write_folder(folder / "window-model", "qwen2-window", num_hidden_layers=2)
    (folder / "chat-model" / "chat_template.jinja").write_text(replying.OWN["hermes"])
    vision_models.write_folder(folder / "vision-model", "smolvlm")
    for name in ["chat-model", "marker-model", "vision-model"]:
        ends = {"eos_token_id": [*range(128, 160), *range(200, 224), *range(240, 256)]}
        tiny_models.write_json(folder / name / "generation_config.json", ends)


def write_fixtures(folder):
    write_chat_models(folder)
    tiny_models.write_folder(folder / "adapted-model", num_hidden_layers=1)
    tiny_models.write_gguf(folder / "adapted-model.gguf", num_hidden_layers=1)
    constraining.write_model(folder / "grammar-model")
    hybrid_models.write_folder(folder / "recurrent-model", "qwen35-odd")
    tiny_encoders.write_folder(folder / "embedding-model", "bert")
    tiny_encoders.write_folder(folder / "t5-model", "t5")
    tiny_whispers.write_folder(folder / "speech-model")
    tiny_encoders.write_folder(folder / "rerank-model", "bert-rank")
    (folder / "picture.png").write_bytes(vision_models.file_of(vision_models.picture(9, 7)))
    tiny_models.write_json(folder / "tools.json", {"get": PARAMETERS, "run": FREE_TEXT})
    chats = (chat for chat in jinja_chats.conversations() if chat.get("tools"))
    longest = max(chats, key=lambda chat: len(chat["messages"]))
    tiny_models.write_json(folder / "variables.json", jinja_random.VARIABLES | longest)
