"""Jobs for other machines."""

from verilane.contracts.base import SCHEMA_VERSION, Record, Strict, Text


class Fleet(Strict):
    """Where the workers are."""

    address: Text
    """Temporal's HOST:PORT."""
    store: Text
    """A folder that every machine sees, or an fsspec URL such as s3://bucket/prefix."""
    namespace: Text = "default"


class Ticket(Record):
    """All of a job that goes into workflow history. The rest is in the store."""

    schema_version: int = SCHEMA_VERSION
    job_id: str
    runtimes: list[Text] = []
    """Those that a worker must have. A gate needs none."""


class Receipt(Record):
    """A job's one result is in the store."""

    schema_version: int = SCHEMA_VERSION
    job_id: str
    run_id: str
    worker: Text
