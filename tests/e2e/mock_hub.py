"""A Hugging Face hub on the loopback interface, which can be told to misbehave."""

import hashlib
import json
import select
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "owner/model"
PAGE_SIZE = 4
SIGNED_QUERY = "Expires=1&disposition=inline%3B+filename%3D%22a%22&Signature=a~b-c__"


def is_large(name):
    return name.endswith((".gguf", ".safetensors"))


def blob_name(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, headers=None, body=b"", cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Connection": "close", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            with suppress(OSError):  # the client may have seen enough
                self.wfile.write(body[:cut])

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        path = unquote(url.path)
        hub.requests.append(SimpleNamespace(path=path, query=url.query, headers=self.headers, method=self.command))
        if hub.refusal and hub.refused in path:
            self.reply(*hub.refusal)
        elif path.startswith(f"/api/models/{REPOSITORY}/tree/"):
            self.send_page(url.path, int(parse_qs(url.query).get("cursor", ["0"])[0]))
        elif path.startswith(f"/api/models/{REPOSITORY}"):
            self.reply(200, body=json.dumps({"id": REPOSITORY, "sha": hub.commit}).encode())
        elif path.startswith(f"/{REPOSITORY}/resolve/"):
            name = path.split("/", 5)[5]
            if hub.storage is None:
                self.send_file(name)
            else:
                self.reply(302, {"Location": f"{hub.storage}{url.path}?{SIGNED_QUERY}"})
        elif path.lower() != path:
            self.reply(307, {"Location": self.path.replace("Owner/Model", REPOSITORY)})
        else:
            self.reply(404)

    do_HEAD = do_GET

    def send_page(self, path, first):
        hub = self.server
        entries = [{"type": "directory", "path": "folder", "oid": "0" * 40, "size": 0}]
        for name, content in hub.files.items():
            described = {"oid": hub.hash or blob_name(name, content), "size": hub.size or len(content)}
            pointer = {"oid": "0" * 40, "lfs": {**described, "pointerSize": 134}} if is_large(name) else {}
            entries.append({"type": "file", "path": name, **described, **pointer})
        end = first + PAGE_SIZE
        link = {"Link": f'<{hub.url}{path}?recursive=true&cursor={end}>; rel="next"'} if end < len(entries) else {}
        self.reply(200, link, json.dumps(entries[first:end]).encode())

    def send_file(self, name):
        hub = self.server
        headers = {"ETag": f'"{blob_name(name, hub.files[name])}"', "X-Repo-Commit": hub.commit}
        content = hub.tamper(hub.files[name])
        cut = hub.cuts.pop(0) if hub.cuts else None
        if "Range" in self.headers and hub.ranges:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            self.reply(206, headers, content[start:], cut)
        else:
            self.reply(200, headers, content, cut)
        if cut is not None:
            hub.hang_up.wait()

    def do_CONNECT(self):
        """As a proxy, opens a tunnel to the one server that the test has named."""
        hub = self.server
        hub.requests.append(SimpleNamespace(path=self.path, headers=self.headers, method=self.command))
        if hub.refusal:
            self.reply(*hub.refusal)
            return
        self.close_connection = True
        with socket.create_connection(hub.tunnel_to.server_address) as upstream, suppress(OSError):
            self.send_response(200, "Connection established")
            self.end_headers()
            peers = {upstream: self.connection, self.connection: upstream}
            while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                peers[source].sendall(data)


class MockHub(ThreadingHTTPServer):
    def __init__(self, files, certificate=None, address=("127.0.0.1", 0)):
        super().__init__(address, Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://{address[0]}:{self.server_port}"
        self.files = files
        self.commit = "a" * 40
        self.requests = []
        self.refusal = None  # a status, then optionally headers and a body ...
        self.refused = ""  # ... for the paths that hold this
        self.hash = None  # listed in place of the right one
        self.size = None  # likewise
        self.storage = None  # the address to which downloads are redirected
        self.tamper = lambda content: content
        self.ranges = True
        self.cuts = []  # how many bytes of each of the next downloads are sent
        self.hang_up = threading.Event()  # while it is clear, a cut download stays open
        self.hang_up.set()
        self.tunnel_to = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def downloads(self):
        return [request for request in self.requests if request.method == "GET" and "/resolve/" in request.path]

    def stop(self):
        self.hang_up.set()
        self.shutdown()
        self.server_close()
