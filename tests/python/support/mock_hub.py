"""A Hugging Face Hub on loopback, with a second origin as its CDN, that misbehaves on request."""

import hashlib
import json
import threading
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPO = "acme/tiny"
PAGE_SIZE = 3


def git_sha1(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def is_large(path):
    return path.endswith((".gguf", ".safetensors", ".bin"))


def blob_name(path, content):
    return sha256(content) if is_large(path) else git_sha1(content)


@dataclass
class Request:
    origin: str
    method: str
    path: str
    range: str | None
    token: str | None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=(), length=None):
        """With a `length` that is not the body's, the link drops after the body."""
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body) if length is None else length)
        self.end_headers()
        self.close_connection = length is not None
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        path, headers = unquote(url.path), self.headers
        origin = "cdn" if self.server is hub.servers[1] else "hub"
        hub.requests.append(
            Request(origin, self.command, path, headers["Range"], headers["Authorization"])
        )
        if origin == "hub" and headers["Authorization"] in hub.refused_tokens:
            return self.reply(401, headers={"X-Error-Message": "User Access Token is expired"})
        for ending, faults in hub.faults.items():
            if path.endswith(ending) and faults and (origin == "cdn" or not is_large(path)):
                return faults.pop(0)(self)
        if origin == "cdn":
            self.send_file(path[1:])
        elif path.startswith(f"/api/models/{REPO}/revision/"):
            # As on the Hub, a slash in a revision must be encoded.
            if unquote(url.path.split("/")[6]) not in [*hub.revisions, hub.commit]:
                return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
            siblings = [{"rfilename": name} for name in hub.files]
            info = {"id": REPO, "sha": hub.commit, "siblings": siblings}
            self.reply(200, json.dumps(info).encode())
        elif path.startswith(f"/api/models/{REPO}/tree/"):
            self.send_page(url.path, int(parse_qs(url.query).get("cursor", [0])[0]))
        elif path.startswith((f"/{REPO}/resolve/{hub.commit}/", f"/{REPO}/resolve/main/")):
            self.resolve(path.split("/", 5)[5])
        else:
            self.reply(401, headers={"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def send_page(self, path, start):
        hub, end = self.server.hub, start + PAGE_SIZE
        entries = hub.entries()
        link = f'<{hub.url}{path}>; rel="first", <{hub.url}{path}?cursor={end}>; rel="next"'
        headers = {"Link": link} if end < len(entries) else {}
        self.reply(200, json.dumps(entries[start:end]).encode(), headers)

    def resolve(self, name):
        hub = self.server.hub
        if name not in hub.files:
            return self.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        tag = f'"{blob_name(name, hub.files[name])}"'
        if not is_large(name):
            return self.send_file(name, {"X-Repo-Commit": hub.commit, "ETag": tag})
        headers = {"X-Repo-Commit": hub.commit, "X-Linked-Etag": tag}
        headers["X-Linked-Size"] = len(hub.files[name])
        self.reply(302, b"Found", headers | {"Location": f"{hub.cdn_url}/{quote(name)}?signed=1"})

    def send_file(self, name, headers=()):
        content = self.server.hub.files[name]
        if not self.headers["Range"]:
            return self.reply(200, content, headers)
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        part = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        self.reply(206, content[start:], dict(headers) | part)


class Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        """A client hangs up on a reply that it does not like."""


class MockHub:
    """Serves `files` as REPO. `faults[ending]` lists functions of the Handler that answer, in
    turn, the requests for paths with that ending; `overrides[path]` changes a listed entry."""

    def __init__(self, tls=None):
        self.files = {}
        self.commit = "a" * 40
        self.revisions = ["main"]  # Those that stand for the commit.
        self.faults = defaultdict(list)
        self.overrides = {}
        self.refused_tokens = []
        self.requests = []
        self.servers = [Server(("127.0.0.1", 0), Handler) for _ in range(2)]
        for server in self.servers:
            server.hub = self
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        scheme = "https" if tls else "http"
        self.url, self.cdn_url = (f"{scheme}://127.0.0.1:{s.server_port}" for s in self.servers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def entries(self):
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": "folder"}]
        for path, content in self.files.items():
            entry = {"type": "file", "oid": git_sha1(content), "size": len(content), "path": path}
            if is_large(path):
                entry["oid"] = git_sha1(b"pointer" + content)
                entry["lfs"] = {"oid": sha256(content), "size": len(content), "pointerSize": 130}
            entries.append(entry | self.overrides.get(path, {}))
        return entries

    def downloads(self):
        """The files asked of the Hub, in order."""
        paths = [request.path for request in self.requests if request.method == "GET"]
        return [path.split("/", 5)[5] for path in paths if "/resolve/" in path]

    def ranges(self):
        return [request.range for request in self.requests if request.origin == "cdn"]
