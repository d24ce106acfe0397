"""The API for asyncio and trio. The engine runs on a thread of its own, and never on your loop."""

from verilane.api.awaitable import apply, compare, gate, resume, run
from verilane.api.streams import AsyncStream
from verilane.api.streams import async_stream as stream

__all__ = ["AsyncStream", "apply", "compare", "gate", "resume", "run", "stream"]
