"""Jobs for other machines."""

from verilane.contracts.base import SCHEMA_VERSION, Record, Strict, Text


class Fleet(Strict):
    """Where the workers are."""

    address: Text
    """Temporal's HOST:PORT."""
    store: Text
    """A folder that every machine sees, or an fsspec URL such as s3://bucket/prefix."""
    namespace: Text = "default"
    repo_url: Text | None = None
    """Where workers fetch the base's commit. Without it, the repository is sent as a git bundle."""
    key: Text | None = None
    """Names a job: with the same base, patch and settings, a second call attaches to the first one's job."""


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
