"""Reads one value of /metrics."""

import re


def counter(server, name):
    return float(
        re.search(rf"^baton_{name}\S* (\S+)", server.get("/metrics").data.decode(), re.M)[1]
    )


def metric(server, name):
    return int(re.search(rf"\nbaton_{name}\S* (\d+)", server.get("/metrics").data.decode())[1])
