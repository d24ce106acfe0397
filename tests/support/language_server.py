"""A small language server with a choice of manners, good and bad. Each line with `BAD` in it is an error."""

import json
import os
import sys
import time
from pathlib import Path
from urllib.parse import unquote

MANNER = sys.argv[1]
texts, held, heard = {}, [], []


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def frame(body):
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def send(**message):
    write(frame(json.dumps({"jsonrpc": "2.0", **message}).encode()))


def receive():
    header = sys.stdin.buffer.readline() or sys.exit()
    sys.stdin.buffer.readline()
    return json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))


def problem(message, line=0, severity=1):
    start = {"line": line, "character": 0}
    return {"range": {"start": start, "end": start}, "severity": severity, "message": message}


def problems(text):
    found = [problem(line, number) for number, line in enumerate(text.split("\n")) if "BAD" in line]
    if "COUNT" in text:
        found.append(problem(f"heard {heard}"))
    return [*found, problem("only a hint", severity=4)]


def publish(uri, found, **version):
    send(method="textDocument/publishDiagnostics", params={"uri": uri, "diagnostics": found, **version})


def attempts(uri):
    """What the sandbox lets it do, among files and a port that the test has set up."""
    import socket

    tries = {
        "create": lambda: Path("cache.txt").write_text("x"),
        "overwrite": lambda: Path("notes.txt").write_text("x"),
        "delete": lambda: Path("check.py").unlink(),
        "rename": lambda: os.rename("lib", "moved"),
        "connect": lambda: socket.create_connection(("127.0.0.1", int(os.environ["PORT"])), 2),
        "outside": lambda: Path(os.environ["OUTSIDE"]).read_text(),
        "variable": lambda: os.environ["PRIVATE"],
        "home": lambda: Path.home().joinpath("cache").write_text("x"),
    }
    done = []
    for name, attempt in tries.items():
        try:
            attempt()
            done.append(name)
        except (OSError, KeyError):
            pass
    send(id="e", method="workspace/applyEdit", params={"edit": {"changes": {uri: []}}})
    send(id="c", method="workspace/configuration", params={"items": [{"section": "a.b"}, {"section": "z"}]})
    edit, settings = receive(), receive()
    return [
        problem(f"could {done}; edit {edit['error']['code']}; settings {settings['result']}"),
        problem(f"on disk {Path('calc.py').read_text()!r}"),
    ]


def changed(uri, version):
    found = problems(texts[uri])
    if MANNER == "push":
        publish(uri, [problem("of the version before")], version=version - 1)
        publish(uri.rpartition("/")[0] + "/notes.txt", [problem("of a file that nobody opened")])
        publish(uri, found, version=version)
    elif MANNER == "unversioned":
        publish(uri, found)
    elif MANNER == "late":
        held.append((uri, found, version))
    elif MANNER == "curious":
        publish(uri, attempts(uri), version=version)
    elif MANNER == "crash":
        sys.exit("thread 'main' panicked")
    elif MANNER == "greedy":
        held.append(b"x" * 400_000_000)
        time.sleep(600)
    elif MANNER == "hang":
        time.sleep(600)
    elif MANNER == "shape":
        publish(uri, [{"message": "no range"}], version=version)
    elif MANNER in ("junk", "json", "huge"):
        write(
            {
                "junk": b"Listening\x1b[2J",
                "json": frame(b"{oops"),
                "huge": b"Content-Length: 999999999\r\n\r\n",
            }[MANNER]
        )
    while MANNER in ("flood", "chatter"):
        send(method="window/logMessage", params={"type": 4, "message": "x" * (MANNER == "flood") * 10**6})


def main():
    busy = True
    while True:
        message = receive()
        method, params = message["method"], message.get("params", {})
        document = params.get("textDocument", {})
        if method == "initialize":
            os.chdir(unquote(params["rootUri"].removeprefix("file://")))
            pulls = {"diagnosticProvider": {}} if MANNER in ("pull", "refuse") else {}
            if MANNER != "mute":
                send(id=message["id"], result={"capabilities": pulls})
        elif method == "workspace/didChangeWatchedFiles":
            heard.extend(f"{each['uri'].rpartition('/')[2]} {each['type']}" for each in params["changes"])
        elif method in ("textDocument/didOpen", "textDocument/didChange"):
            texts[document["uri"]] = params.get("contentChanges", [document])[0]["text"]
            changed(document["uri"], document["version"])
        elif method == "textDocument/diagnostic" and MANNER == "pull":
            busy = not busy
            report = {"result": {"kind": "full", "items": problems(texts[document["uri"]])}}
            send(id=message["id"], **(report if busy else {"error": {"code": -32802, "message": "busy"}}))
        elif "id" in message:
            send(id=message["id"], error={"code": -32601, "message": "no such method"})
            while held:
                uri, found, version = held.pop()
                publish(uri, found, version=version)


main()
