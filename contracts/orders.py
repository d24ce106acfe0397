"""A job as it lies in the shared store. Files are named by their SHA-256, and lie beside it as blobs."""

from typing import Annotated, Literal

from pydantic import ConfigDict, StringConstraints

from verilane.contracts.base import SCHEMA_VERSION, Record, Text
from verilane.contracts.findings import Finding
from verilane.contracts.fleet import Receipt
from verilane.contracts.parts import Digest, Part
from verilane.contracts.request import Request
from verilane.contracts.result import Approval

ObjectId = Annotated[str, StringConstraints(pattern=r"^(?:[0-9a-f]{40}|[0-9a-f]{64})$")]


class _Whole(Record):
    """A worker that passed over a field would judge something other than what was asked."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")


class History(_Whole):
    """A repository or a submodule: some commits with their ancestry, and no other ref."""

    path: Text = "."
    object_format: Literal["sha1", "sha256"] = "sha1"
    commits: list[ObjectId]
    url: Text | None = None
    """Where the worker fetches `commits`. The bundle then holds only tags."""
    bundle: Digest
    tags: dict[Text, ObjectId] = {}
    shallow: list[ObjectId] = []
    partial: bool = False
    lfs: list[Digest] = []
    exclude: Text = ""
    attributes: Text = ""
    """These two are the sender's rules from outside the tree."""


class Parcel(_Whole):
    blob: Digest
    executable: bool = False


class Order(_Whole):
    schema_version: int = SCHEMA_VERSION
    salt: Digest
    """Of the caller's key, or random. A job's id is a digest of this record."""
    request: Request
    """As its sender would run it. A worker uses none of its paths."""
    histories: list[History]
    """The repository, and then its submodules."""
    objects: Digest
    """A git pack with what the base and the patched tree add to the commit under them."""
    base_tree: ObjectId
    patch: Digest | None = None
    patched_tree: ObjectId | None = None
    patch_findings: list[Finding] = []
    """What reading the patch has shown, such as that it does not apply."""
    approval: Approval | None = None
    notes: list[Finding] = []
    hidden_tests: dict[Text, Parcel] = {}
    scripts: dict[Text, Digest] = {}
    """The file of each `scripted/FILE` model, by the model's name."""
    environments: list[Text] = []
    """The sender's `.venv` and `node_modules`. They do not travel, and a patch must keep out of them."""
    part: Part | None = None
    """What it is within an eval or a comparison."""


class Delivery(Receipt):
    """A job's one result in the store."""

    bundle: Digest
    """A gzipped tar of the run's folder."""
