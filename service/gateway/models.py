"""The models that the operator listed. A request picks among them, and names nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.messages import ModelTurn
from verilane.native.providers import resolve_model, why_unusable
from verilane.native.providers.endpoints import find_key, locate
from verilane.native.providers.faults import CallError
from verilane.native.providers.names import split_name
from verilane.native.providers.remote import RemoteModel
from verilane.native.providers.scripted import ScriptedModel
from verilane.native.providers.transport import Connection
from verilane.native.providers.vendors import SCRIPTED
from verilane.native.providers.wires import WIRES
from verilane.service.gateway.errors import BadParameter, from_provider
from verilane.service.gateway.translation import PARAMETERS, Ask


@dataclass(frozen=True)
class Served:
    name: str
    """`provider/name`."""
    source: Connection | ScriptedModel

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    async def answer(self, ask: Ask) -> ModelTurn:
        """One attempt, since clients repeat a failed request themselves. Raises a Refusal."""
        source = self.source
        try:
            if isinstance(source, ScriptedModel):
                return await source.attempt(ask.system, ask.messages, ask.tools)
            wire = source.endpoint.wire
            for field, which in WIRES[wire].lacks(ask.controls, ask.tools):
                problem = f"{which} cannot be sent to this model, whose wire is `{wire}`".strip()
                code = "unsupported_value" if which else "unsupported_parameter"
                raise BadParameter(PARAMETERS.get(field, field), problem, code)
            # A RemoteModel remembers what its server refused. One client's request must not teach another's.
            model = RemoteModel(self.name, self.name.partition("/")[2], source)
            return await model.answer(ask.system, ask.messages, ask.tools, ask.controls)
        except CallError as error:
            url = source.endpoint.url if isinstance(source, Connection) else None
            raise from_provider(error, url) from None

    async def aclose(self) -> None:
        if isinstance(self.source, Connection):
            await self.source.aclose()


def open_models(specs: Sequence[str], environ: Mapping[str, str], token: str) -> dict[str, Served]:
    """By the name that clients use. Each spec is `MODEL` or `NAME=MODEL`."""
    found: dict[str, Served] = {}
    for spec in specs:
        public, named, model = spec.partition("=")
        if not named or spec.startswith(f"{SCRIPTED}/"):
            public = model = spec
        public = public.strip()
        if not (public and public.isprintable() and model.strip()):
            raise UsageError("bad_model", f"{spec!r} is not of the form MODEL or NAME=MODEL.")
        if public in found:
            raise UsageError("bad_model", f"Two models are listed as `{public}`.")
        found[public] = _open(resolve_model(model, environ), environ, token)
    return found


def _open(name: str, environ: Mapping[str, str], token: str) -> Served:
    if problem := why_unusable(name, environ):
        raise VerilaneError("auth", f"{name} cannot be served. {problem}")
    if name.startswith(f"{SCRIPTED}/"):
        return Served(name, ScriptedModel(name.partition("/")[2], lambda event: None))
    endpoint = locate(split_name(name)[0], environ)
    key = find_key(endpoint, environ)
    if key and key.value == token:
        raise UsageError(
            "bad_token",
            f"The gateway's token is also {key.origin}, so clients would hold the key of {name}. "
            "Start the gateway without the variables that point a client at it.",
        )
    return Served(name, Connection(endpoint, key, environ))
