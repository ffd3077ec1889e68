"""Where no kubelet can run: answers the API server's exec and logs from real processes.

Usage: kubelet.py FOLDER. There, POD.CONTAINER.json has the pid and the environment of a container
that runs, and POD.CONTAINER.log its output. The streams are those of v5.channel.k8s.io.
"""

import contextlib
import json
import os
import ssl
import subprocess
import sys
import threading
import urllib.parse
from pathlib import Path

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

FOLDER = Path(sys.argv[1])
INPUT, OUTPUT, ERRORS, STATUS, CLOSE = 0, 1, 2, 3, 255


def asked(request):
    url = urllib.parse.urlsplit(request.path)
    _, verb, _, pod, container = url.path.split("/")
    return verb, f"{pod}.{container}", urllib.parse.parse_qs(url.query)


def logs_or_refusal(connection, request):
    verb, name, query = asked(request)
    if verb == "containerLogs":
        suffix = "previous" if query.get("previous") == ["true"] else "log"
        return connection.respond(200, (FOLDER / f"{name}.{suffix}").read_text())
    if not (FOLDER / f"{name}.json").exists():
        return connection.respond(500, "container not found")
    return None


def run(connection):
    _, name, query = asked(connection.request)
    container = json.loads((FOLDER / f"{name}.json").read_text())
    enter = ["/usr/bin/nsenter", "--pid", "--mount", "--uts", f"--target={container['pid']}"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*enter, *container["prefix"], *query["command"]]
    process = subprocess.Popen(command, env=container["environment"], bufsize=0, **pipes)

    def pass_on(stream, channel):
        with contextlib.suppress(ConnectionClosed):
            while data := os.read(stream.fileno(), 1 << 15):
                connection.send(bytes([channel]) + data)

    def feed():
        with (
            contextlib.suppress(ConnectionClosed, OSError),
            open(process.stdin.fileno(), "wb", closefd=False) as pipe,
        ):
            for message in connection:
                if message[0] == CLOSE:
                    break
                pipe.write(message[1:])
                pipe.flush()
        process.stdin.close()

    threading.Thread(target=feed, daemon=True).start()
    errors = threading.Thread(target=pass_on, args=(process.stderr, ERRORS))
    errors.start()
    pass_on(process.stdout, OUTPUT)
    errors.join()
    code = process.wait()
    status = {"status": "Success"}
    if code:
        cause = {"reason": "ExitCode", "message": str(code if code > 0 else 128 - code)}
        status = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": [cause]}}
    with contextlib.suppress(ConnectionClosed):
        connection.send(bytes([STATUS]) + json.dumps(status).encode())


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(FOLDER / "cert.pem", FOLDER / "key.pem")
options = {"subprotocols": ["v5.channel.k8s.io"], "process_request": logs_or_refusal}
with serve(run, "127.0.0.1", 10250, ssl=context, **options) as server:
    print("listening", flush=True)
    server.serve_forever()
