"""The routes as one app, behind its guard."""

from collections.abc import Collection
from typing import Any

from fastapi import FastAPI

from verilane.service.http import conversation, routes
from verilane.service.http.context import Service
from verilane.service.http.errors import answer_failures
from verilane.service.web import App, Guard, Refusal, Scope, only, same_token


def new_app() -> FastAPI:
    app = FastAPI(
        title="Verilane",
        version="1",
        summary="Hand over a task or a patch, and get back a verdict.",
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.include_router(routes.runs)
    app.include_router(routes.approvals)
    app.include_router(conversation.router)
    answer_failures(app)
    return app


def openapi() -> dict[str, Any]:
    return new_app().openapi()


def guarded_app(service: Service, token: str, *, max_body: int, hosts: Collection[str]) -> App:
    app, admit_client = new_app(), only(token)
    app.state.service = service

    def admit(scope: Scope, given: str) -> None:
        if not scope["path"].startswith(routes.APPROVALS):
            admit_client(scope, given)
        elif same_token(given, token):
            message = "The API token cannot approve. The operator gets a token from `verilane approver`."
            raise Refusal(403, "approval_token_needed", message)
        else:
            scope[routes.APPROVER] = service.approvals.approver(given)

    return Guard(app, admit, max_body, hosts)
