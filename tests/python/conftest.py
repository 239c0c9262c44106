"""Models and servers that tests share."""

import gc
import os

import pytest

from support.models import tiny_models
from support.serving import Server
from support.skips import download

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The clients' packages make a million objects that last, and each full collection visits them all.
gc.set_threshold(50_000)
# Or ggml has LLVM's OpenMP spin for 200 ms, whatever OMP_WAIT_POLICY says.
os.environ.setdefault("KMP_BLOCKTIME", "0")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Token N is byte N. Its context is so long that a reply with no limit never ends."""
    folder = tmp_path_factory.mktemp("served") / "tiny"
    return tiny_models.write_folder(folder, max_position_embeddings=1 << 18)


# Each file has its own, since what another has left in the cache would change its counts.
@pytest.fixture(scope="module")
def tiny_server(tiny_model):
    with Server(tiny_model, "-c", 2048, "-np", 8, "--alias", "org/tiny:Q8_0") as server:
        yield server


@pytest.fixture(scope="module")
def thinking_server(tiny_model, tmp_path_factory):
    """Its template opens the reasoning, and shows that of earlier replies."""
    template = tmp_path_factory.mktemp("thinking") / "template.jinja"
    template.write_text(
        "{% for message in messages %}<|im_start|>{{ message.role }}\n"
        "{% if message.reasoning_content %}"
        "<think>\n{{ message.reasoning_content }}\n</think>\n\n{% endif %}"
        "{{ message.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
        "{% if enable_thinking is false %}\n</think>\n\n{% endif %}{% endif %}"
    )
    with Server(tiny_model, "-c", 2048, "--chat-template-file", template) as server:
        yield server


@pytest.fixture(scope="session")
def real_model():
    return str(download(REAL_MODEL))
