"""The gateway's OpenAPI document, from the models that read its requests and write its answers."""

from typing import Any

from pydantic.json_schema import models_json_schema

from verilane import __version__
from verilane.service.gateway import shapes

_PLACE = "#/components/schemas/{model}"
_EVERYWHERE = {"401": "The bearer token is missing or wrong.", "403": "The Host or the Origin is refused."}
_UNKNOWN = {"404": "The model is not served."}
_ERRORS = {
    "400": "The gateway or the provider refuses the request. `param` names the field, where that is known.",
    "408": "The body did not arrive in time.",
    "413": "The body is too large.",
    "429": "The gateway is full, or the provider's rate limit or quota is reached. See `Retry-After`.",
    "502": "The provider failed, or refused the gateway's key.",
    "503": "The gateway is stopping.",
    "504": "The provider did not answer in time.",
}
_ANSWER = (
    "The answer. With `stream`, the data of each event is a ChatCompletionChunk, and the last is `[DONE]` "
    "or, after a failure, an ErrorResponse."
)


def document() -> dict[str, Any]:
    models = (
        shapes.ChatRequest,
        shapes.ChatCompletion,
        shapes.ChatCompletionChunk,
        shapes.ModelList,
        shapes.ErrorResponse,
    )
    _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=_PLACE)
    create = _operation("createChatCompletion", _ANSWER, "ChatCompletion", _UNKNOWN | _ERRORS)
    create["requestBody"] = {"required": True, "content": _json("ChatRequest")}
    event = {"type": "object", "properties": {"data": {"type": "string"}}, "required": ["data"]}
    create["responses"]["200"]["content"]["text/event-stream"] = {"schema": event}
    retrieve = _operation("retrieveModel", "One model.", "Model", _UNKNOWN)
    retrieve["parameters"] = [{"name": "model", "in": "path", "required": True, "schema": {"type": "string"}}]
    return {
        "openapi": "3.1.0",
        "info": {"title": "Verilane gateway", "version": __version__},
        "security": [{"token": []}],
        "paths": {
            "/v1/chat/completions": {"post": create},
            "/v1/models": {"get": _operation("listModels", "The models that are served.", "ModelList", {})},
            "/v1/models/{model}": {"get": retrieve},
        },
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": schemas["$defs"],
        },
    }


def _operation(name: str, description: str, model: str, errors: dict[str, str]) -> dict[str, Any]:
    responses = {"200": {"description": description, "content": _json(model)}}
    for status, meaning in sorted((_EVERYWHERE | errors).items()):
        responses[status] = {"description": meaning, "content": _json("ErrorResponse")}
    return {"operationId": name, "responses": responses}


def _json(model: str) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _PLACE.format(model=model)}}}
