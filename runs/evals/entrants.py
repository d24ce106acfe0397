"""Who is measured: runtimes, or the models of a predictions file."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.contracts.request import Rung
from verilane.runs.evals.predictions import Prediction
from verilane.runs.rungs import choose_rungs
from verilane.workspace.names import some


@dataclass(frozen=True)
class Entrant:
    name: str
    rungs: Sequence[Rung] = ()
    patches: Mapping[str, Sequence[bytes]] = field(default_factory=dict)
    """By task, for one that has no agent."""

    def trials(self, task: str, asked: int) -> int:
        """A task without a prediction is a failed trial, so that leaving out hard ones gains nothing."""
        return asked if self.rungs else len(self.patches.get(task, ())) or 1


async def agents(names: Sequence[str], flags: Options, environ: Mapping[str, str]) -> list[Entrant]:
    """One for each -r. With none, the runtime that `run` would take."""
    found: dict[str, Entrant] = {}
    wanted: list[str | None] = [*names]
    for given in wanted or [None]:
        if given is not None and not given.strip():
            raise UsageError("bad_usage", "-r has an empty name.")
        rungs = await choose_rungs(flags.model_copy(update={"runtime": given}), None, environ)
        name = ",".join(":".join(filter(None, [rung.runtime, rung.model])) for rung in rungs)
        if name in found:
            raise UsageError("bad_usage", f"-r names {name} twice. To run it more often, use --trials.")
        found[name] = Entrant(name, rungs)
    return list(found.values())


def authors(predictions: Sequence[Prediction], tasks: Collection[str] | None) -> list[Entrant]:
    """`tasks` are the suite's ids, if they are known yet."""
    named = {each.task for each in predictions}
    if tasks is not None and named.isdisjoint(tasks):
        message = f"No `instance_id` ({some(named)}) is the id of a task ({some(tasks)})."
        raise UsageError("bad_predictions", message)
    patches: dict[str, dict[str, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    for each in predictions:
        patches[each.model][each.task].append(each.patch)
    return [Entrant(model, patches=dict(own)) for model, own in patches.items()]
