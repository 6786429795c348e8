"""As much of the S3 protocol as DuckDB's httpfs uses, on the loopback address."""

import hashlib
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

MODIFIED = "Thu, 01 Jan 2026 00:00:00 GMT"


@dataclass
class Request:
    method: str
    path: str
    key_id: str | None


def etag(content):
    return f'"{hashlib.sha256(content).hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            if name not in self.server.omitted:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def serve(self):
        store, url = self.server, urlsplit(self.path)
        path, query = unquote(url.path), parse_qs(url.query, keep_blank_values=True)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        signed = re.search(r"Credential=([^/]*)/", self.headers.get("Authorization", ""))
        request = Request(self.command, path, signed and signed[1])
        store.requests.append(request)
        if request.key_id != store.key_id or store.refuses(request):
            self.reply(403)
        elif "list-type" in query:
            self.list(path.rstrip("/") + "/", query)
        elif self.command in ("PUT", "POST"):
            self.upload(path, query, body)
        elif path in store.objects:
            self.download(store.objects[path])
        else:
            self.reply(404)

    do_GET = do_HEAD = do_PUT = do_POST = serve

    def list(self, bucket, query):
        prefix = query.get("prefix", [""])[0]
        encoded = quote if query.get("encoding-type") == ["url"] else str
        entries = "".join(
            f"<Contents><Key>{encoded(path.removeprefix(bucket))}</Key><Size>{len(content)}</Size>"
            f"<LastModified>2026-01-01T00:00:00.000Z</LastModified>"
            f"<ETag>{etag(content)}</ETag></Contents>"
            for path, content in sorted(self.server.objects.items())
            if path.startswith(bucket + prefix)
        )
        self.reply(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())

    def upload(self, path, query, body):
        store = self.server
        if "uploads" in query:
            store.uploads[path] = {}
            self.reply(200, b"<Result><UploadId>1</UploadId></Result>")
        elif "partNumber" in query:
            store.uploads[path][int(query["partNumber"][0])] = body
            self.reply(200, ETag=etag(body))
        elif "uploadId" in query:
            pieces = store.uploads.pop(path)
            store.objects[path] = b"".join(pieces[number] for number in sorted(pieces))
            self.reply(200, b"<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")
        else:
            store.objects[path] = body
            self.reply(200, ETag=etag(body))

    def download(self, content):
        headers = {"ETag": etag(content), "Last_Modified": MODIFIED}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            piece = content[int(wanted[1]) : int(wanted[2]) + 1]
            extent = f"bytes {wanted[1]}-{wanted[2]}/{len(content)}"
            self.reply(206, piece, Content_Range=extent, **headers)
        else:
            self.reply(200, content, **headers)


class MockStore(ThreadingHTTPServer):
    """Holds objects by path, notes every request, and serves one access key."""

    key_id = "test-key"
    omitted = ()

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.uploads, self.requests = {}, {}, []
        self.refuses = lambda request: False
        self.endpoint = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
