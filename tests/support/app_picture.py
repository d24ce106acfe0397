"""Draw docs/images/app.png: `PYTHONPATH=tests python -m support.app_picture`."""

import asyncio
import os
import tempfile
from pathlib import Path

from support.apps import DONE, FIX, PROJECT, READ, command, script, using
from support.browser import chromium
from support.manual import DOCS
from support.repos import Repo


async def capture(folder):
    repo = Repo.create(folder / "calc", PROJECT)
    async with using(repo, script(folder, READ, FIX, DONE, command("git log --oneline")), "Fix add") as user:
        await user.idle()
        await user.says("Who broke it?")
        await user.sees("Allow once")
        user.app.main.composer.insert("and add a test")
        await user.pilot.pause(0.3)
        return user.app.export_screenshot(title="verilane (scripted model)")


def to_png(svg, path):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 800, "height": 520})
        page.set_content(f'<body style="margin:0">{svg.replace("Fira Code", "DejaVu Sans Mono")}')
        page.locator("svg").first.screenshot(path=path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ.update({f"XDG_{kind}_HOME": f"{name}/{kind}" for kind in ("CONFIG", "STATE", "CACHE")})
        to_png(asyncio.run(capture(Path(name))), DOCS / "images" / "app.png")
