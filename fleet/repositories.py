"""A worker's own copy of a job's repository. It has commits and no files, and never changes."""

import os
import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.orders import History, Order
from verilane.fleet.store import SharedStore
from verilane.fleet.urls import protocol_of
from verilane.host.caches import Entry, cache_key
from verilane.workspace.ancestry import REPOSITORIES
from verilane.workspace.copies import install_packs
from verilane.workspace.git import Git, cause, explained
from verilane.workspace.names import forbidden

_MANY_PACKS = 20
_SEED = "refs/heads/seed"
_TAG = re.compile(r"refs/tags/[^\s\x00-\x1f]+")
_ABSENT = re.compile("not our ref|unadvertised object")
_NOT_FOR_FETCH = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


def root_in(entry: Entry, order: Order) -> Path:
    """It has the name that the sender's has, since some tools name a project after its folder."""
    name = PurePosixPath(order.request.source).name
    return entry.path / (name if re.fullmatch(r"\w[\w. +-]{0,99}", name) else "project")


@explained
def obtain(store: SharedStore, order: Order, environ: Mapping[str, str]) -> Entry:
    """Held until it is released. One job makes it, and the others that need it wait. Blocking."""
    histories = [each.model_dump(exclude={"bundle"}) for each in order.histories]
    key = _family(order.histories[0]) + cache_key(PurePosixPath(order.request.source).name, histories)
    while not (entry := REPOSITORIES.take(key)):
        try:
            with REPOSITORIES.draft(key) as draft:
                if entry := REPOSITORIES.take(key):
                    break
                for history in order.histories:
                    _build(store, history, root_in(draft, order) / history.path, environ)
                return REPOSITORIES.publish(draft)
        except BlockingIOError:
            time.sleep(0.05)
    return entry


def _family(history: History) -> str:
    """Whole histories from one URL can start from each other."""
    whole = history.url and not (history.shallow or history.partial)
    return f"{cache_key(history.url, history.object_format)}-" if whole else ""


def _seed(git_dir: Path, family: str) -> None:
    """Start from the last commit that was fetched from this URL, so that only what is new is."""
    key = next((key for key in REPOSITORIES.keys() if key.startswith(family)), None)  # noqa: SIM118
    if earlier := key and REPOSITORIES.take(key):
        try:
            [theirs] = earlier.path.glob("*/.git")
            install_packs((theirs / "objects/pack").iterdir(), git_dir)
            shutil.copyfile(theirs / "HEAD", git_dir / _SEED)
        finally:
            earlier.release()


def _build(store: SharedStore, history: History, root: Path, environ: Mapping[str, str]) -> None:
    odd = history.path != "." and forbidden(history.path)
    if odd or not history.commits or not all(map(_TAG.fullmatch, history.tags)):
        raise UsageError(
            "bad_job", f"The job's repository at `{history.path}` is not one that git would make."
        )
    git_dir = root / ".git"
    git_dir.mkdir(parents=True)
    git = Git.isolated(git_dir)
    git.working_in(root)("init", "-q", "--template=", f"--object-format={history.object_format}")
    # The worker's own ignore rules must not decide what is in someone else's patch.
    settings = f"[core]\nexcludesFile = {os.devnull}\nattributesFile = {os.devnull}\n"
    if history.partial:
        settings += "repositoryFormatVersion = 1\n[extensions]\npartialClone = nowhere\n"
    with open(git_dir / "config", "a") as config:
        config.write(settings)
    if history.url:
        if family := _family(history):
            _seed(git_dir, family)
        _fetch(git, history, history.url, environ)
        (git_dir / _SEED).unlink(missing_ok=True)
    if history.shallow:
        (git_dir / "shallow").write_text("".join(f"{commit}\n" for commit in history.shallow))
    store.get_file(history.bundle, bundle := git_dir / "bundle")
    git("bundle", "unbundle", str(bundle))
    bundle.unlink()
    (git_dir / "HEAD").write_text(f"{history.commits[0]}\n")
    (git_dir / "packed-refs").write_text("".join(f"{oid} {name}\n" for name, oid in history.tags.items()))
    (git_dir / "info").mkdir(exist_ok=True)
    (git_dir / "info/exclude").write_text(history.exclude)
    (git_dir / "info/attributes").write_text(history.attributes)
    # A bundle that lacks something must not be kept under the key of one that has it.
    missing = ["--missing=allow-any"] if history.partial else []
    git("rev-list", "--objects", "--quiet", *missing, *history.commits)
    if len(list(git_dir.glob("objects/pack/*.pack"))) > _MANY_PACKS:
        git("repack", "-a", "-d", "-q", "-n", "--no-write-bitmap-index")
    for digest in history.lfs:
        (folder := git_dir / "lfs/objects" / digest[:2] / digest[2:4]).mkdir(parents=True, exist_ok=True)
        store.get_file(digest, folder / digest)


def _fetch(git: Git, history: History, url: str, environ: Mapping[str, str]) -> None:
    """With this machine's git settings and credentials, and by no other way than the URL names."""
    protocols = dict.fromkeys([protocol_of(url), "https", "ssh"])  # The operator may rewrite it to these.
    own = {name: value for name, value in environ.items() if name not in _NOT_FOR_FETCH}
    own |= {"GIT_ALLOW_PROTOCOL": ":".join(protocols), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    settings = ["http.followRedirects=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=60"]
    settings += ["fetch.unpackLimit=1", "gc.auto=0", "maintenance.auto=false"]
    depth = ["--depth=1"] if set(history.commits) <= set(history.shallow) else []
    done = Git(git.cwd, {**own, "GIT_DIR": str(git.cwd)}).attempt(
        *(word for setting in settings for word in ("-c", setting)),
        *("fetch", "-q", "--no-tags", "--no-recurse-submodules", *depth, "--", url, *history.commits),
    )
    if done.exit_code != 0:
        said = re.sub(r"://[^/\s]*@", "://", cause(done)).rstrip(".")
        # No other worker would find it, and a fault of this one's would rest each of them in turn.
        absent = _ABSENT.search(said)
        advice = "Push that commit" if absent else "Check that URL and the worker's access to it"
        raise (UsageError if absent else VerilaneError)(
            "fetch_failed",
            f"The worker cannot fetch {history.commits[0][:12]} from {url}: {said}. "
            f"{advice}, or leave out --repo-url to send the commit as a bundle.",
        )
