"""The API for asyncio and trio. The engine has a thread of its own, so it never blocks your loop."""

from verilane.api.awaitable import apply, compare, gate, resume, run

__all__ = ["apply", "compare", "gate", "resume", "run"]
