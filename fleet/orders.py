"""Put orders and their results in the store, and read them back."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from verilane.contracts.base import SCHEMA_VERSION, Record
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.fleet import Receipt, Ticket
from verilane.contracts.orders import Delivery, Order
from verilane.contracts.request import NATIVE, Request
from verilane.fleet.store import SharedStore

_Record = TypeVar("_Record", bound=Record)


def runtimes_for(request: Request) -> list[str]:
    """What a worker must offer: each CLI's name, and `native:PROVIDER` for each model."""
    if not request.task:
        return []
    names = {rung.runtime for rung in request.task.rungs}
    models = models_of(request) if NATIVE in names else filter(None, [request.settings.reviewer])
    return sorted((names - {NATIVE}) | {f"{NATIVE}:{model.partition('/')[0]}" for model in models})


def models_of(request: Request) -> list[str]:
    """Those that our own loop may call."""
    if not request.task:
        return []
    own = [rung.model for rung in request.task.rungs if rung.runtime == NATIVE]
    return [name for name in (*own, request.settings.fallback_model, request.settings.reviewer) if name]


def place_order(store: SharedStore, order: Order) -> Ticket:
    data = order.model_dump_json().encode()
    job_id = _identity(json.loads(data))
    store.write(f"jobs/{job_id}", data)
    return Ticket(job_id=job_id, runtimes=runtimes_for(order.request))


def load_order(store: SharedStore, job_id: str) -> Order:
    if (data := store.read(f"jobs/{job_id}")) is None:
        message = f"Job {job_id} is not in {store.url}. Workers need the sender's --store."
        raise UsageError("unknown_job", message)
    try:
        record = json.loads(data)
        if record["schema_version"] > SCHEMA_VERSION:
            raise UsageError("job_too_new", f"Job {job_id} is from a newer Verilane. Upgrade the worker.")
        if _identity(record) == job_id:
            return Order.model_validate(record)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(map(str, error["loc"]))
        message = f"Job {job_id} cannot be read at `{place}`: {error['msg']}. Is this Verilane the older one?"
        raise UsageError("bad_job", message) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise UsageError("bad_job", f"{store.url}/jobs/{job_id} is damaged. Send the job again.")


def find_delivery(store: SharedStore, job_id: str) -> Delivery | None:
    if (data := store.read(f"results/{job_id}")) is None:
        return None
    try:
        if (delivery := Delivery.model_validate_json(data)).job_id == job_id:
            return delivery
    except ValidationError:
        pass
    message = f"{store.url}/results/{job_id} is damaged, and its verdict is lost. Send the work as a new job."
    raise VerilaneError("store_damaged", message)


def find_receipt(store: SharedStore, job_id: str) -> Receipt | None:
    """Of a job that has its result."""
    delivery = find_delivery(store, job_id)
    return delivery and Receipt(**delivery.model_dump(exclude={"bundle"}))


def _identity(record: dict[str, Any]) -> str:
    """Of all but what differs each time that the same job is sent: git's packing, and the time of day."""
    steady = {
        **record,
        "objects": None,
        "histories": [{**each, "bundle": None} for each in record["histories"]],
        "approval": record["approval"] and {**record["approval"], "at": None},
    }
    return hashlib.sha256(json.dumps(steady, sort_keys=True).encode()).hexdigest()[:32]


def renaming_models(request: Request, names: Mapping[str, str]) -> Request:
    """A scripted model is named after its file, which has another path on each machine."""

    def renamed(record: _Record, *fields: str) -> _Record:
        return record.model_copy(
            update={field: names.get(getattr(record, field), getattr(record, field)) for field in fields}
        )

    task = request.task and renamed(request.task, "model").model_copy(
        update={"fallbacks": [renamed(rung, "model") for rung in request.task.fallbacks]}
    )
    settings = renamed(request.settings, "fallback_model", "reviewer")
    return request.model_copy(update={"task": task, "settings": settings})
