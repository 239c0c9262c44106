"""Images as inputs to embed, and the vectors of a model that generates."""

import numpy as np
import pytest

from support.models import vision_models
from support.models.vision_models import KINDS, data_url, encoded, file_of, picture
from support.serving import CHAT, Server, user

FIRST, SECOND = (file_of(picture(60, 40, seed)) for seed in (1, 2))
EMBED = "/v1/embeddings"


@pytest.fixture(scope="module", params=KINDS)
def model(request, tmp_path_factory):
    return vision_models.write_folder(tmp_path_factory.mktemp("sees") / "model", request.param)


def marked(file):
    return {"prompt_string": "See <__media__> here", "multimodal_data": [encoded(file)]}


def in_parts(file):
    image = {"type": "image_url", "image_url": {"url": data_url(file)}}
    return {"content": [{"type": "text", "text": "See "}, image, " here"]}


def test_a_pooled_vector_follows_the_image_and_agrees_with_each_tokens(model):
    inputs = [marked(FIRST), "See  here", in_parts(SECOND), in_parts(FIRST)]
    with Server(model, "--embeddings", "--quant", "none") as server:
        each = [item["embedding"] for item in server.ask("/embedding", content=inputs)]
        assert server.ask(CHAT, messages=user("tide"), max_tokens=1)["choices"]
        assert len(server.get("/v1/models").json["data"]) == 1
        assert "--pooling" in server.post(EMBED, {"input": "a"}).json["error"]["message"]
        raw = server.ask("/embedding", content=inputs[:1], embd_normalize=-1)[0]["embedding"]
        assert "unloaded" not in server.log
    assert each[0] == each[3] and len(each[0]) == len(each[2]) > len(each[1])
    assert each[0][:4] == each[2][:4] and each[0][-1] != each[2][-1]
    pooling = "mean" if "smolvlm" in (model / "config.json").read_text().lower() else "last"
    with Server(model, "--pooling", pooling, "--max-images", 3) as server:
        pooled = [item["embedding"] for item in server.ask(EMBED, input=inputs)["data"]]
        assert pooled[0] == pooled[3] == server.ask(EMBED, input=inputs[:1])["data"][0]["embedding"]
        for refused, why in [
            ({"input": inputs * 2}, "--max-images"),
            ({"input": [marked(b"no image")]}, "multimodal_data"),
            ({"input": [in_parts(b"no image")]}, "image_url"),
            ({"input": inputs[:1], "truncate_prompt_tokens": 6}, "not cut"),
        ]:
            reply = server.post(EMBED, refused)
            assert reply.status == 400 and why in reply.json["error"]["message"]
    expected = np.mean(raw, axis=0) if pooling == "mean" else np.array(raw[-1])
    assert pooled[0] != pooled[2]
    found = np.array(pooled[0])
    assert np.allclose(
        found / np.linalg.norm(found), expected / np.linalg.norm(expected), atol=1e-5
    )
