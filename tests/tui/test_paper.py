import pytest
from textual.app import App
from textual.screen import Screen

from verilane.tui.paper import Transcript
from verilane.tui.projection import Said, View


@pytest.mark.anyio
@pytest.mark.slow
async def test_the_transcript_follows_when_it_first_overflows_behind_another_screen():
    async with App().run_test(size=(80, 24)) as pilot:
        await pilot.app.mount(transcript := Transcript())
        await pilot.pause()
        await pilot.app.push_screen(Screen())
        transcript.follow(View(items=tuple(Said("agent", f"line {number}") for number in range(40))))
        await pilot.app.pop_screen()
        await pilot.pause()
        assert transcript.scroll_y == transcript.max_scroll_y > 0
