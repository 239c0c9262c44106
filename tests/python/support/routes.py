"""Asks each route that generates for the same thing."""

import pytest

from support.models.tiny_models import TOKENS
from support.protocols import LLAMA, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES
from support.serving import CHAT, COMPLETE, user

END = TOKENS.index("<|im_end|>")
A, B, C, D = b"abcd"
ROUTES = {
    CHAT: ({"messages": user("x")}, lambda reply: reply["choices"][0]["message"]["content"]),
    COMPLETE: ({"prompt": "x"}, lambda reply: reply["choices"][0]["text"]),
    RESPONSES: ({"input": "x"}, lambda reply: reply["output"][0]["content"][0]["text"]),
    MESSAGES: ({"messages": user("x")}, lambda reply: reply["content"][0]["text"]),
    LLAMA: ({"prompt": "x"}, lambda reply: reply["content"]),
    OLLAMA_CHAT: ({"messages": user("x")}, lambda reply: reply["message"]["content"]),
    OLLAMA_GENERATE: ({"prompt": "x"}, lambda reply: reply["response"]),
}
everywhere = pytest.mark.parametrize("path", ROUTES)


def body_for(path, settings):
    settings = {"max_tokens": 12} | settings
    own = {"options": settings} if path.startswith("/api/") else settings
    return ROUTES[path][0] | {"stream": False} | own


def text(server, path, **settings):
    return ROUTES[path][1](server.ask(path, **body_for(path, settings)))


def ladder(*tokens):
    """Biases under which each token is far likelier than the next."""
    return {"logit_bias": {token: 100 - 25 * place for place, token in enumerate(tokens)}}
