"""Drive the app with Textual's pilot, on the real engine. Only the model is scripted."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager

from support.chats import let_pass
from support.command import CALC, CHECK
from verilane.contracts.config import Options
from verilane.runtimes.scripted import ScriptedModel
from verilane.tui.app import Verilane

PROJECT = {**CALC, "verilane.yaml": f"checks: {CHECK}\n"}
READ = {"say": "I will read the code first.", "tool": "read_file", "args": {"path": "calc.py"}}
FIX = {"tool": "replace_text", "args": {"path": "calc.py", "old": "a - b", "new": "a + b"}}
DONE = {"say": "`add` subtracted its arguments. It adds them."}


def command(line):
    return {"tool": "run_command", "args": {"command": line}}


def script(folder, *steps, name="model"):
    (folder / f"{name}.json").write_text(json.dumps(steps))
    return f"native:scripted/{folder / name}.json"


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot, self.press = app, pilot, pilot.press

    @property
    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    @property
    def steady(self):
        """Without what differs from run to run."""
        return re.sub(r"\d{8}-\d{6}-\w+", "RUN", self.screen)

    async def until(self, holds):
        for _ in range(2400):
            if holds():
                return
            await asyncio.sleep(0.05)
        raise AssertionError(f"It never came to that:\n{self.screen}")

    async def sees(self, text):
        await self.until(lambda: text in self.screen)

    async def idle(self):
        await self.until(lambda: not self.app.main.occupied)
        await self.pilot.pause(0.1)

    async def says(self, text):
        self.app.focused.insert(text)
        await self.press("enter")

    async def clicks(self, text):
        y, line = next((y, line) for y, line in enumerate(self.screen.split("\n")) if text in line)
        await self.pilot.click(offset=(line.index(text), y))


@asynccontextmanager
async def using(repo, runtime, task=None, resume=None, size=(80, 24), **options):
    app = Verilane(task, Options(runtime=runtime, **options), repo.root, resume=resume)
    try:
        async with app.run_test(size=size) as pilot:
            yield User(app, pilot)
    finally:
        app.session.close()


def app_here(cli, steps, repo, messages):
    """For `offline`: each request is read to its end, thought over for a day, and allowed for the run."""
    scripted, requests, verdicts = cli.runtime.scripted, [], []
    runtime = ":".join(filter(None, [cli.name, scripted.model]))

    async def main():
        async with using(repo, runtime, pass_env=list(scripted.env) or None) as user:
            session = user.app.session

            async def asked():
                await user.until(lambda: user.app.main.box.question or not user.app.main.occupied)
                return user.app.main.box.question

            await user.idle()
            for message in messages:
                await user.says(message)
                while await asked():
                    await user.sees("Allow for this run")
                    await user.press("ctrl+g", "end")
                    await user.until(lambda: "more lines below" not in user.screen)
                    await user.pilot.pause(0.1)
                    requests.append(user.screen)
                    await session.engine.beside(lambda: let_pass(86_400))
                    await user.press("r")
                await user.idle()
                verdicts.append((session.last, user.screen))

    with ScriptedModel(steps) as model:
        os.environ.update(cli._environ(model))
        asyncio.run(main())
    return requests, verdicts, model.requests
