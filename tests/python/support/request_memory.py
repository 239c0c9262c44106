"""Fills the memory that requests share, and reads how full it is."""

import re

from support.serving import encode

KIB = 1024
FREE = 128 * KIB
HEAD = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\n"
SMALL = {"content": "a"}


def held(server):
    return int(re.search(rb"\nbaton_http_request_bytes (\d+)", server.get("/metrics").data)[1])


def padded(size):
    return encode(SMALL).ljust(size)


def assert_refused(reply):
    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
    assert "--request-memory-mib" in reply.json["error"]["message"]
