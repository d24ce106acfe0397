"""The files that senders and workers share, in a folder or on S3. Every call blocks.

blobs/ab/DIGEST   content, checked against its name whenever it is read
jobs/ID           an order
results/ID        its result, which can be created only once
histories/KEY     which blob holds a git bundle, so that it is sent once
"""

import hashlib
import os
import re
import secrets
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.host.extras import require_extra

_REUSED_SECONDS = 86_400
"""An older blob is written again, so that pruning by age spares what a recent job needs."""
_ANSWER_SECONDS = 10
MARK = "verilane-store/mark"
"""Its folder tells a store from an empty mount point, and outlasts a pruning of old files."""
AWAITED = "waiting for the store"
"""The phase of a job whose result cannot be uploaded."""
_MARK_TEXT = b"Verilane keeps jobs and their results here.\n"


class StoreUnavailableError(VerilaneError):
    """Trying again later may help."""

    def __init__(self, url: str, cause: object) -> None:
        self.cause = str(cause).rstrip(".")
        super().__init__("store_unreachable", f"Cannot use the store {url}: {self.cause}.")


class SharedStore(ABC):
    def __init__(self, url: str, root: str, files: Any) -> None:
        self.url, self._root, self._files = url, root, files

    def put(self, data: bytes) -> str:
        """Store content, and return its digest."""
        digest = hashlib.sha256(data).hexdigest()
        if not self.has(digest):
            self.write(_blob(digest), data)
        return digest

    def put_file(self, path: Path) -> str:
        digest = _digest_of(path)
        if not self.has(digest):
            with self._trying():
                self._write(self._at(_blob(digest)), path, replace=True)
        return digest

    def has(self, digest: str) -> bool:
        """Whether the blob is there, and young enough to count on."""
        with self._trying(), suppress(FileNotFoundError):
            age: float = time.time() - self._files.modified(self._at(_blob(digest))).timestamp()
            return age < _REUSED_SECONDS
        return False

    def get(self, digest: str) -> bytes:
        if (data := self.read(_blob(digest))) is None:
            raise self._lost(digest)
        self._confirm(digest, hashlib.sha256(data).hexdigest())
        return data

    def get_file(self, digest: str, path: Path) -> None:
        with self._trying(), suppress(FileNotFoundError):
            self._files.get_file(self._at(_blob(digest)), str(path))
            return self._confirm(digest, _digest_of(path))
        raise self._lost(digest)

    def read(self, name: str) -> bytes | None:
        with self._trying(), suppress(FileNotFoundError):
            return bytes(self._files.cat_file(self._at(name)))
        with self._trying():
            self._require_root()
        return None

    def write(self, name: str, data: bytes) -> None:
        with self._trying():
            self._write(self._at(name), data, replace=True)

    def create(self, name: str, data: bytes) -> bool:
        """Write it unless it exists. Of any number of writers, one is told True."""
        with self._trying(), suppress(FileExistsError):
            self._write(self._at(name), data, replace=False)
            return True
        return False

    def check(self) -> None:
        """Prove that it answers, can be written, and refuses to create a name twice."""
        with self._trying():
            self._probe()
        if self.create(MARK, _MARK_TEXT) and self.create(MARK, _MARK_TEXT):
            message = f"The store {self.url} ignores If-None-Match, so a job could get two results."
            raise UsageError("bad_store", message)

    def _at(self, name: str) -> str:
        if not re.fullmatch(r"[\w-]+(/[\w-]+)*", name, re.ASCII):
            raise UsageError("bad_job", f"{name!r} is no name of a file in the store.")
        return f"{self._root}/{name}"

    def _confirm(self, digest: str, found: str) -> None:
        if found != digest:
            # Whoever has the content would take it for sent. But one bad read must not cost the only copy.
            with suppress(Exception), self._files.open(self._at(_blob(digest))) as again:
                if hashlib.file_digest(again, "sha256").hexdigest() == found:
                    self._files.rm_file(self._at(_blob(digest)))
            message = f"{self.url}/{_blob(digest)} does not match its digest. Try again."
            raise VerilaneError("store_damaged", message)

    def _lost(self, digest: str) -> VerilaneError:
        with self._trying():
            self._require_root()
        return VerilaneError("store_damaged", f"{self.url} lacks {_blob(digest)}. It may have been pruned.")

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except VerilaneError:
            raise
        except Exception as error:  # S3's libraries have no common class for their failures.
            cause = getattr(error, "strerror", None) or str(error) or "it does not answer"
            raise StoreUnavailableError(self.url, cause) from None

    @abstractmethod
    def _write(self, path: str, content: bytes | Path, *, replace: bool) -> None:
        """A reader sees all of it or nothing."""

    @abstractmethod
    def _probe(self) -> None: ...

    @abstractmethod
    def _require_root(self) -> None:
        """Tell a store that is away from a file that is not in it."""


class _Folder(SharedStore):
    def _write(self, path: str, content: bytes | Path, *, replace: bool) -> None:
        # The root is never made: a share that is not mounted must not turn into a local folder.
        self._require_root()
        for folder in reversed(Path(path).relative_to(self._root).parents[:-1]):
            Path(self._root, folder).mkdir(exist_ok=True)
        draft = Path(path).with_name(f".draft-{secrets.token_hex(8)}")
        try:
            with open(draft, "xb") as file:
                if isinstance(content, bytes):
                    file.write(content)
                else:
                    with open(content, "rb") as source:
                        shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            (os.replace if replace else os.link)(draft, path)
        finally:
            draft.unlink(missing_ok=True)

    def _probe(self) -> None:
        if not os.path.isdir(self._root):
            message = f"The store {self.url} is no folder. Create or mount it, or correct --store."
            raise UsageError("bad_store", message)
        Path(self._root, MARK).parent.mkdir(exist_ok=True)

    def _require_root(self) -> None:
        if not Path(self._root, MARK).parent.is_dir():
            raise StoreUnavailableError(self.url, "its folder is gone or not mounted")


class _Bucket(SharedStore):
    def _write(self, path: str, content: bytes | Path, *, replace: bool) -> None:
        if isinstance(content, Path):
            self._files.put_file(str(content), path)
        else:
            self._files.pipe_file(path, content, mode="overwrite" if replace else "create")

    def _probe(self) -> None:
        bucket, _, prefix = self._root.partition("/")
        try:
            self._files.call_s3(
                "list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1, timeout=_ANSWER_SECONDS
            )
        except FileNotFoundError:
            message = f"The store {self.url} is in no existing bucket. Create it, or correct --store."
            raise UsageError("bad_store", message) from None

    def _require_root(self) -> None:
        """An S3 that is away gives an error of its own."""


def open_store(url: str) -> SharedStore:
    """A folder that exists, or s3://BUCKET/PREFIX with this machine's usual AWS settings."""
    require_extra("fleet", "A shared store")
    import fsspec

    scheme, is_url, rest = url.partition("://")
    store: SharedStore
    if is_url and scheme == "s3" and re.fullmatch(r"[a-z0-9][a-z0-9.-]+(/[\w./=-]*)?", rest, re.ASCII):
        require_extra("s3", "A store on S3")
        patience = {"connect_timeout": 4, "read_timeout": 30, "retries": {"total_max_attempts": 1}}
        files = fsspec.filesystem(
            "s3", skip_instance_cache=True, use_listings_cache=False, config_kwargs=patience
        )
        files.retries = 2
        store = _Bucket(f"s3://{rest.rstrip('/')}", rest.rstrip("/"), files)
    elif url.strip() and "\0" not in url and (not is_url or (scheme == "file" and rest.startswith("/"))):
        root = os.path.abspath(os.path.expanduser(rest if is_url else url))
        store = _Folder(root, root, fsspec.filesystem("file"))
    else:  # It is not repeated, since it may hold a key.
        raise UsageError(
            "bad_store",
            "--store takes a folder or s3://BUCKET/PREFIX, with no keys or options in it. "
            "Keys and AWS_ENDPOINT_URL come from this machine's AWS settings.",
        )
    store.check()
    return store


def _blob(digest: str) -> str:
    return f"blobs/{digest[:2]}/{digest}"


def _digest_of(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
