"""The HTTP routes. Their docstrings are the OpenAPI document's."""

from typing import Annotated, Any
from urllib.parse import quote

from anyio.to_thread import run_sync
from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from fastapi.security import HTTPBearer

from verilane import __version__
from verilane.contracts.service import (
    ApprovalAnswer,
    ApprovalList,
    Artifact,
    ArtifactList,
    NewComparison,
    NewGate,
    NewRun,
    QueueEntry,
    RunPage,
    RunStatus,
    ServerInfo,
    State,
)
from verilane.service.http import artifacts, streams
from verilane.service.http.approvals import Approver
from verilane.service.http.context import Served, Service
from verilane.service.http.errors import failures, json_only
from verilane.service.http.outcomes import status_of, summary_of
from verilane.service.web import Refusal

APPROVALS = "/v1/approvals"
APPROVER = "verilane.approver"
"""Where the guard leaves, in the request's scope, who holds the approval token."""

_CURSOR = r"^([0-9]{1,12}(\.[0-9]{1,12})*)?$"
_BYTES = "application/octet-stream"
_ALWAYS = failures(400, 401, 403, 408, 413, 422, 500)
_LOCATION = {"Location": {"required": True, "schema": {"type": "string"}}}


def _scheme(name: str, description: str) -> Any:
    """Only for the document. The guard has checked the token before any route is looked for."""
    return Depends(HTTPBearer(scheme_name=name, description=description, auto_error=False))


runs = APIRouter(prefix="/v1", responses=_ALWAYS, dependencies=[_scheme("token", "The server's token.")])
approvals = APIRouter(
    prefix=APPROVALS,
    responses=_ALWAYS,
    dependencies=[_scheme("approval_token", "What `verilane approver` prints.")],
)


async def _status(service: Service, entry: QueueEntry) -> RunStatus:
    waiting = [each.id for each in service.approvals.pending() if each.run == entry.id]
    return (await run_sync(status_of, entry)).model_copy(update={"approvals": waiting})


@runs.get("/server")
async def get_server(service: Served) -> ServerInfo:
    """What is on offer, and how busy the server is."""
    return ServerInfo(
        version=__version__,
        repositories=list(service.offer.repositories),
        runtimes=list(service.offer.runtimes),
        queued=len(service.queue.waiting),
        running=len(service.queue.running),
    )


@runs.post(
    "/runs",
    status_code=201,
    dependencies=[Depends(json_only)],
    responses={
        200: {"model": RunStatus, "description": "The run that this key made before.", "headers": _LOCATION},
        201: {"description": "The run is queued.", "headers": _LOCATION},
        **failures(404, 409, 415, 429),
    },
)
async def create_run(
    service: Served,
    order: Annotated[NewRun | NewGate | NewComparison, Body(discriminator="kind")],
    response: Response,
    key: Annotated[str | None, Header(alias="Idempotency-Key", pattern=r"^[!-~]{1,255}$")] = None,
) -> RunStatus:
    """Queue a run, a gate or a comparison. A repeat with the same key and body starts nothing."""
    entry, new = await service.queue.create(order, key)
    response.status_code = 201 if new else 200
    response.headers["Location"] = f"/v1/runs/{entry.id}"
    return await _status(service, entry)


@runs.get("/runs")
async def list_runs(
    service: Served,
    state: State | None = None,
    before: Annotated[str | None, Query(description="Only runs older than this id.")] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> RunPage:
    """This server's runs, and none of the rest of the operator's history."""
    found = [
        each
        for each in service.queue.newest_first()
        if state in (None, each.state) and (not before or each.id < before)
    ]
    page = await run_sync(lambda: [summary_of(each) for each in found[:limit]])
    return RunPage(runs=page, more=len(found) > limit)


@runs.get("/runs/{id}", responses=failures(404))
async def get_run(service: Served, id: str) -> RunStatus:
    """Its state and, once it has ended, its result."""
    return await _status(service, service.queue.get(id))


@runs.post("/runs/{id}/cancel", status_code=202, responses=failures(404, 409))
async def cancel_run(service: Served, id: str) -> RunStatus:
    """One that is running stays so until its processes have ended and its partial patch is stored."""
    return await _status(service, service.queue.cancel(id))


@runs.post("/runs/{id}/resume", status_code=202, responses=failures(404, 409, 429))
async def resume_run(
    service: Served, id: str, afresh: Annotated[bool, Query(description="Drop the agent's work.")] = False
) -> RunStatus:
    """Queue it again. An agent goes on where it stopped; a gate or a comparison starts over."""
    return await _status(service, service.queue.resume(id, afresh=afresh))


@runs.get(
    "/runs/{id}/events",
    response_class=Response,
    responses={
        200: {
            "description": "Events as event.json defines them, each with its `cursor` and `bundle`. "
            "The last is `stream.end`, whose `run` is a ServedRun.",
            "content": {streams.NDJSON: {}, streams.SSE: {}},
        },
        **failures(404, 429),
    },
)
async def follow_events(
    service: Served,
    id: str,
    request: Request,
    after: Annotated[str, Query(pattern=_CURSOR, max_length=8000, description="An event's cursor.")] = "",
    last: Annotated[str, Header(alias="Last-Event-ID", pattern=_CURSOR, max_length=8000)] = "",
) -> Response:
    """Every event so far, and then each as it happens. NDJSON, unless Accept names text/event-stream."""
    cursor = streams.read_cursor(last or after, len(service.queue.get(id).bundles))
    sse = streams.SSE in request.headers.get("accept", "").lower()
    chunks = streams.events(service.queue, id, cursor, sse=sse, keep_alive=service.keep_alive)
    return service.readers.stream(chunks, streams.SSE if sse else streams.NDJSON, {"X-Accel-Buffering": "no"})


@runs.get("/runs/{id}/artifacts", responses=failures(404))
async def list_artifacts(service: Served, id: str) -> ArtifactList:
    """There are none until the run has a result."""
    entry, environ = service.queue.get(id), service.offer.environ

    def listed() -> list[Artifact]:
        files = artifacts.files_of(entry).items()
        return [Artifact(name=name, bytes=artifacts.size_of(path, environ)) for name, path in files]

    return ArtifactList(artifacts=await run_sync(listed))


@runs.get(
    "/runs/{id}/artifacts/{name:path}",
    response_class=Response,
    responses={200: {"description": "The file.", "content": {_BYTES: {}}}, **failures(404, 429)},
)
async def get_artifact(service: Served, id: str, name: str) -> Response:
    """Always as bytes to save, since an agent wrote them."""
    entry = service.queue.get(id)
    if (path := (await run_sync(artifacts.files_of, entry)).get(name)) is None:
        message = f"Run {id}, which is {entry.state}, has no artifact `{name[:200]}`."
        raise Refusal(404, "unknown_artifact", message)
    data = await run_sync(artifacts.made_safe, path, service.offer.environ)
    saved = {"Content-Disposition": f'attachment; filename="{quote(path.name)}"'}
    return service.readers.stream(artifacts.chunks(path, data), _BYTES, saved)


@approvals.get("")
async def list_approvals(service: Served, request: Request) -> ApprovalList:
    """Those that wait, and that this token may answer."""
    approver: Approver = request.scope[APPROVER]
    return ApprovalList(approvals=list(filter(approver.may_answer, service.approvals.pending())))


@approvals.post("/{id}", status_code=204, dependencies=[Depends(json_only)], responses=failures(404, 415))
async def answer_approval(service: Served, request: Request, id: str, given: ApprovalAnswer) -> None:
    """The first answer stands."""
    service.approvals.answer(request.scope[APPROVER], id, given.answer)
