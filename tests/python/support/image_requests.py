"""Chats about images, and the files that they show."""

import json

import numpy as np
from PIL import Image

from support.metrics import counter
from support.models import vision_models
from support.models.vision_models import data_url, file_of, picture
from support.serving import CHAT, user

GOLDEN = json.loads(vision_models.GOLDEN.read_text())
QUESTION = "What is this?"
FIRST, SECOND = (file_of(picture(150, 90, seed)) for seed in (1, 2))
ORIENTATION = 0x112
DIRECT = {"no_proxy": "127.0.0.1"}


def by_url(url):
    return {"type": "image_url", "image_url": {"url": url}}


def question(*files, text=QUESTION):
    return user([*(by_url(data_url(file)) for file in files), {"type": "text", "text": text}])


def ask(server, messages, tokens=4, **more):
    options = {"temperature": 0, "logprobs": True, "top_logprobs": 5, "max_tokens": tokens}
    return server.ask(CHAT, messages=messages, **options, **more)


def scores(reply, choice=0):
    steps = reply["choices"][choice]["logprobs"]["content"]
    assert steps
    return [[item["logprob"] for item in step["top_logprobs"]] for step in steps]


def encoded_tokens(server):
    return counter(server, "image_tokens_encoded_total")


def refusal(server, messages):
    reply = server.post(CHAT, {"messages": messages, "max_tokens": 1, "stream": True})
    assert reply.status == 400, reply.data
    return reply.json["error"]["message"]


def rotated(kind, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return file_of(picture(72, 40), kind, exif=exif)


def with_alpha(mode):
    image = picture(72, 40)
    image.putalpha(picture(72, 40, 5).getchannel("G"))
    return file_of(image.convert(mode))


FILES = {
    "baseline": file_of(picture(72, 40), "JPEG"),
    "progressive": file_of(picture(72, 40), "JPEG", progressive=True),
    "grey-jpeg": file_of(picture(72, 40).convert("L"), "JPEG"),
    "cmyk": file_of(
        Image.merge("CMYK", [*picture(72, 40).split(), picture(72, 40, 3).split()[0]]), "JPEG"
    ),
    "grey-png": file_of(picture(72, 40).convert("L")),
    "one-bit": file_of(picture(72, 40).convert("1")),
    "palette": file_of(picture(72, 40).quantize(16)),
    "clear-palette": file_of(picture(72, 40).quantize(16), transparency=3),
    "alpha": with_alpha("RGBA"),
    "grey-alpha": with_alpha("LA"),
    "16-bit": file_of(Image.fromarray(np.array(picture(72, 40).convert("L"), np.uint16) * 257)),
    "exif-png": rotated("PNG", 6),
    "webp": rotated("WEBP", 6),
    "gif": file_of(picture(72, 40), "GIF"),
    "bmp": file_of(picture(72, 40), "BMP"),
} | {f"exif-{orientation}": rotated("JPEG", orientation) for orientation in range(2, 9)}
