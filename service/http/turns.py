"""A served run that is a turn of a conversation.

Each turn takes the conversation up from the bundle before it, so nothing is held between turns, and a
turn waits in the queue and outlasts its client like any run.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from verilane.contracts.approvals import Ask
from verilane.contracts.events import AgentDelta, Event
from verilane.contracts.result import RunResult
from verilane.contracts.service import NewTurn
from verilane.runs.apart import apart
from verilane.runs.cancel import Cancel
from verilane.runs.chat import open_chat
from verilane.runs.plan import Caller
from verilane.runs.shelves import runs_dir
from verilane.service.http.admission import Terms
from verilane.service.http.offer import Offer
from verilane.service.web import Refusal

_MAX_STEERS = 100
_DRAFTS = 64


class Live:
    """What passes between a run and its sockets, and is in no log."""

    def __init__(self) -> None:
        self.heard = 0
        """The `seq` up to which every delta is known. The log may be further."""
        self.deltas: dict[int, list[AgentDelta]] = {}
        """Those of the latest messages, by the `seq` that they follow."""
        self.steered: deque[str] = deque()
        """The engine's thread takes from it. Once the turn is over, it holds what was not delivered."""
        self._steers = 0

    def hear(self, event: Event) -> None:
        if not isinstance(event, AgentDelta):
            self.heard = event.seq
            return
        self.deltas.setdefault(self.heard, []).append(event)
        if len(self.deltas) > _DRAFTS:
            del self.deltas[min(self.deltas)]

    def steer(self, text: str) -> None:
        if self._steers >= _MAX_STEERS:
            raise Refusal(429, "too_many_steers", f"A turn takes {_MAX_STEERS} steers. Cancel it, and send.")
        self._steers += 1
        self.steered.append(text)


async def take_turn(
    order: NewTurn,
    terms: Terms,
    offer: Offer,
    live: Live,
    observe: Callable[[Event], None],
    ask: Ask | None,
    cancel: Cancel,
) -> RunResult:
    options = terms.options.model_copy(update={"runtime": terms.runtimes[0]})
    before = runs_dir() / order.follows if order.follows else None

    async def work(caller: Caller) -> RunResult:
        def relay(event: Event) -> None:
            while live.steered:  # An event comes before each step of the agent.
                chat.steer(live.steered.popleft())
            caller.observe(event)

        # The operator's flags of today hold, and none that an earlier start of the server had.
        own = replace(caller, observe=relay)
        async with open_chat(options, own, resume=before, ask=caller.ask, inherit=False) as chat:
            try:
                return await chat.send(order.task)
            finally:
                live.steered.extendleft(reversed(chat.unheard()))

    caller = Caller(directory=terms.repository.directory, environ=offer.environ, observe=observe, ask=ask)
    return await apart(work, caller, cancel)
