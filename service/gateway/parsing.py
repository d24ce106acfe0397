"""From a request's bytes to its fields, or to an error that names the one at fault."""

import json
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from verilane.contracts.json_text import load_json
from verilane.native.providers.pieces import mended
from verilane.service.gateway.errors import BadParameter
from verilane.service.gateway.shapes import ChatRequest
from verilane.service.web import Refusal


def parse(body: bytes) -> ChatRequest:
    try:
        # Clients that cut text by its UTF-16 length send halves of characters.
        data = json.loads(mended(json.dumps(load_json(body), ensure_ascii=False, allow_nan=False)))
    except ValueError as error:
        raise Refusal(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
    if not isinstance(data, dict):
        raise Refusal(400, "invalid_json", "The body must be a JSON object.")
    try:
        return ChatRequest.model_validate(data)
    except ValidationError as invalid:
        raise _explained(invalid.errors(include_url=False), data) from None


def _explained(errors: list[ErrorDetails], data: dict[str, Any]) -> BadParameter:
    """Each member of a union complains. The one that got furthest is the one that was meant."""
    places = [(_place(error, data), error) for error in errors[:20]]
    place, error = places[0]
    for other, its_error in places:
        if len(other) > len(place) and other[: len(place)] == place:
            place, error = other, its_error
    if error["type"].startswith("union_tag"):
        place.append(error["ctx"]["discriminator"].strip("'"))
    param = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in place)[1:]
    match error["type"]:
        case "missing" | "union_tag_not_found":
            return BadParameter(param, "is required", "missing_required_parameter")
        case "extra_forbidden":
            return BadParameter(param, "is not a parameter that the gateway takes", "unsupported_parameter")
        case "literal_error" | "union_tag_invalid":
            allowed = error["ctx"].get("expected") or error["ctx"]["expected_tags"]
            allowed = {"False": "false"}.get(allowed, allowed)
            return BadParameter(param, f"can only be {allowed} at this gateway", "unsupported_value")
        case "too_long":
            return BadParameter(param, "can only be empty at this gateway", "unsupported_value")
        case "model_type" | "model_attributes_type":
            return BadParameter(param, "must be an object")
    return BadParameter(param, f"is not valid: {error['msg'][0].lower()}{error['msg'][1:]}")


def _place(error: ErrorDetails, data: Any) -> list[int | str]:
    """Its path in the body, without the names that pydantic gives to a union's members."""
    place: list[int | str] = []
    for position, part in enumerate(error["loc"], 1):
        last = position == len(error["loc"])
        if isinstance(part, int) or (
            isinstance(data, dict) and part in data and not _is_tag(part, data, last)
        ):
            place.append(part)
            data = data[part]
        elif last and error["type"] == "missing":
            place.append(part)
    return place


def _is_tag(part: str, data: dict[str, Any], last: bool) -> bool:
    return not last and part in (data.get("role"), data.get("type")) and isinstance(data[part], str)
