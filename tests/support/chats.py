"""Hold a conversation in this process, on the scripted native model or on any CLI."""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from support.command import CHECK, environment
from verilane.contracts.config import Options
from verilane.runs.chat import open_chat
from verilane.runs.plan import Caller
from verilane.runtimes.scripted import ScriptedModel

DONE = {"say": "Done."}


def edit(old, new, path="calc.py"):
    return {"tool": "replace_text", "args": {"path": path, "old": old, "new": new}}


def write(path, content):
    return {"tool": "write_file", "args": {"path": path, "content": content}}


def command(line):
    return {"tool": "run_command", "args": {"command": line}}


FIX = edit("a - b", "a + b")


def scripted(folder, *steps, name="script.json", **more):
    """The runtime that plays these steps. They go on from one turn to the next."""
    (folder / name).write_text(json.dumps({"steps": steps, **more}))
    return f"native:scripted/{folder / name}"


@asynccontextmanager
async def talking(repo, runtime, *, env=None, ask=None, resume=None, observe=None, **options):
    """The chat, with every event so far in `chat.events`."""
    events = []

    def note(event):
        events.append(event)
        if observe:
            observe(chat, event)

    checks = {} if resume else {"checks": [CHECK]}
    caller = Caller(directory=repo.root, environ=environment(env), observe=note)
    flags = Options(runtime=runtime, **{**checks, **options})
    async with open_chat(flags, caller, ask=ask, resume=resume and Path(resume)) as chat:
        chat.events = events
        yield chat


def converse_here(cli, script, root, sittings, answers):
    """For `offline`: each sitting resumes the last, and `answers` maps a word of a command to one."""
    os.environ.update({f"XDG_{name}_HOME": str(cli.folder / name) for name in ("STATE", "CACHE", "CONFIG")})
    scripted, events, results = cli.runtime.scripted, [], []
    options = Options(runtime=cli.name, checks=[CHECK], pass_env=list(scripted.env) or None)

    async def ask(permission):
        return next(answer for word, answer in answers.items() if word in permission.summary)

    async def main(environ):
        caller = Caller(directory=root, environ=environ, observe=events.append)
        for texts in sittings:
            last = Path(results[-1].run_dir) if results else None
            async with open_chat(options, caller, model=scripted.model, resume=last, ask=ask) as chat:
                results.extend([await chat.send(text) for text in texts])

    with ScriptedModel(script) as model:
        anyio.run(main, cli._environ(model))
    return results, events, model.requests


async def let_pass(seconds):
    """Set this event loop's clock forward, and let the deadlines that are then due take effect."""
    loop = asyncio.get_running_loop()
    before = loop.time
    loop.time = lambda: before() + seconds
    await asyncio.sleep(0.01)


def of_type(events, kind):
    return [event for event in events if event.type == kind]


def journal(result):
    text = Path(result.run_dir, "state/rung-1/journal.jsonl").read_text()
    return [json.loads(line) for line in text.splitlines()]


def told(result):
    """What the native model was told when this turn began."""
    return next(entry["text"] for entry in journal(result) if entry["kind"] == "begun")
