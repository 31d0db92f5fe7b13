"""Just enough of S3 for small objects, in memory, so that it can be set back to any moment."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

#: Each key's body and metadata.
Objects = dict[str, tuple[bytes, dict[str, str]]]


class Bucket:
    def __init__(self) -> None:
        self.objects: Objects = {}
        bucket = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                key = self.path.partition("?")[0]
                status, (body, headers) = 200, bucket.objects.get(key, (b"", {}))
                if self.command == "PUT":
                    sent = self.rfile.read(int(self.headers["Content-Length"]))
                    metadata = {name: value for name, value in self.headers.items() if name.startswith("x-amz-meta")}
                    status, body = 412 if key in bucket.objects else 200, b""
                    bucket.objects.setdefault(key, (sent, metadata))
                elif self.command == "DELETE":
                    status, body = 204, b""
                    bucket.objects.pop(key, None)
                elif key not in bucket.objects:
                    status, body = 404, b"<Error><Code>NoSuchKey</Code></Error>"
                self.send_response(status)
                for name, value in (headers | {"Content-Length": str(len(body)), "Connection": "close"}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            do_HEAD = do_PUT = do_DELETE = do_GET

            def log_message(self, format: str, *args: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.endpoint = f"http://127.0.0.1:{server.server_port}"
