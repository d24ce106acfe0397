"""How a repository gets to a worker."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cargo import Depot
from support.command import CALC, CHECK, FIXED, environment
from support.git_server import git_server
from support.judging import codes
from support.repos import Repo
from verilane.cli.commands.fleet import HouseFlags
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.fleet import repositories
from verilane.fleet.orders import load_order
from verilane.fleet.repositories import REPOSITORIES, obtain
from verilane.fleet.urls import is_listed, protocol_of

slow = pytest.mark.slow
FIX = {"calc.py": FIXED}


@pytest.fixture
def depot(tmp_path):
    return Depot(tmp_path)


def verdict(depot, repo, check="true", **how):
    result = depot.finish(depot.send(repo, repo.patch(FIX), checks=[f"{CHECK} && {check}"], **how))
    return result.verdict


def marks(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_ctime_ns) for path in folder.rglob("*")}


def bundles(depot):
    files = [path for path in (depot.folder / "blobs").rglob("*") if path.is_file()]
    return [path for path in files if path.read_bytes().startswith(b"# v3 git bundle")]


@slow
def test_a_bundle_has_only_the_ancestry_and_is_sent_once(depot, make_repo, tmp_path):
    repo = make_repo(CALC)
    repo.git("tag", "-a", "v1", "-m", "One")
    repo.git("checkout", "-q", "-b", "private")
    private = repo.commit({"plan.txt": "not for workers\n"})
    repo.git("tag", "unreleased")
    repo.git("checkout", "-q", "main")
    patches = [repo.patch({"calc.py": FIXED + f"n = {number}\n"}) for number in range(3)]
    before = marks(repo.root)
    tickets = [depot.send(repo, patches[0], checks=["git describe | grep -x v1"])]
    [bundle], written = bundles(depot), marks(depot.folder / "blobs")
    tickets += [depot.send(repo, patch) for patch in patches[1:]]
    assert bundles(depot) == [bundle] and marks(depot.folder / "blobs")[bundle] == written[bundle]
    assert marks(repo.root) == before
    repo.git("clone", "-q", "--mirror", bundle, tmp_path / "seen")
    seen = Repo(tmp_path / "seen")
    assert seen.git("for-each-ref", "--format=%(refname)").split() == ["refs/heads/base-0", "refs/tags/v1"]
    assert private not in seen.git("cat-file", "--batch-all-objects", "--batch-check")
    assert depot.finish(tickets[0]).verdict == "verified"


@slow
def test_jobs_at_once_share_one_copy_and_a_damaged_one_is_made_again(depot, make_repo):
    repo = make_repo(CALC)
    order = load_order(depot.store, depot.send(repo, repo.patch(FIX)).job_id)
    with ThreadPoolExecutor(6) as pool:
        entries = list(pool.map(lambda _: obtain(depot.store, order, environment()), range(6)))
    assert list(REPOSITORIES.folder.iterdir()) == list({entry.folder for entry in entries})
    for entry in entries:
        entry.release()
    next(entries[0].path.rglob("*.pack")).unlink()
    assert list(obtain(depot.store, order, environment()).path.rglob("*.pack"))


@slow
@pytest.mark.parametrize("how", ["--depth=1", "--filter=blob:none"])
@pytest.mark.parametrize("by_url", [False, True])
def test_a_shallow_or_partial_clone(depot, make_repo, tmp_path, how, by_url):
    origin = make_repo(CALC | {"notes.txt": "first\n"})
    origin.commit({"notes.txt": "second\n"})
    origin.git("config", "uploadpack.allowFilter", "true")
    origin.git("clone", "-q", how, f"file://{origin.root}", tmp_path / "clone")
    depot.allow(repo_urls=[url := f"file://{origin.root}"])
    check = f"test $(git rev-list --count HEAD) = {1 if 'depth' in how else 2}"
    assert verdict(depot, Repo(tmp_path / "clone"), check, repo_url=url if by_url else None) == "verified"


@slow
def test_a_partial_clone_that_lacks_files_is_refused(depot, make_repo, tmp_path):
    origin = make_repo(CALC | {"far/away.txt": "unfetched\n"})
    origin.git("config", "uploadpack.allowFilter", "true")
    origin.git("clone", "-q", "--filter=blob:none", "--sparse", f"file://{origin.root}", tmp_path / "clone")
    with pytest.raises(UsageError, match=r"far/away\.txt, so its files cannot be sent"):
        verdict(depot, Repo(tmp_path / "clone"))


@slow
def test_sha256(depot, tmp_path):
    (tmp_path / "project").mkdir()
    repo = Repo(tmp_path / "project")
    repo.git("init", "-q", "--object-format=sha256")
    assert len(repo.commit(CALC)) == 64
    assert verdict(depot, repo) == "verified"


@slow
def test_submodules_and_lfs_files_travel(depot, make_repo):
    repo, content = make_repo(CALC), b"large\n"
    inner = Repo.create(repo.root / "vendor/lib", {"lib.txt": "inner\n"})
    Repo.create(inner.root / "deep", {"deep.txt": "deepest\n"})
    inner.commit()
    digest = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}\n"
    repo.commit({".gitattributes": "*.bin filter=lfs\n", "data.bin": pointer})
    repo.write({f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}": content})
    check = "grep large data.bin && grep inner vendor/lib/lib.txt && grep deepest vendor/lib/deep/deep.txt"
    assert verdict(depot, repo, check) == "verified"


@slow
def test_ignored_files_stay_at_home_and_a_note_says_what_to_do(depot, make_repo):
    repo = make_repo(CALC | {"verilane.yaml": "carry: [key.local]\n"})
    repo.write({"key.local": "a secret\n", ".venv/pyvenv.cfg": "home = /usr/bin\n"})
    result = depot.finish(depot.send(repo, repo.patch(FIX), checks=["test -e key.local || test -e .venv"]))
    assert result.verdict == "failed"
    assert codes(result)[:2] == ["carry_not_sent", "environment_not_sent"]
    assert all("`setup:`" in finding.message for finding in result.findings[:2])


@slow
def test_by_url(depot, make_repo, tmp_path):
    repo = make_repo(CALC | {"noise.bin": os.urandom(100_000)})
    repo.git("clone", "-q", "--bare", ".", tmp_path / "hub/project.git")
    repo.git("tag", "-a", "v1", "-m", "Not pushed")
    url = f"file://{tmp_path}/hub/project.git"
    with pytest.raises(UsageError, match="does not allow --repo-url file://"):
        verdict(depot, repo, repo_url=url)
    depot.allow(repo_urls=[f"file://{tmp_path}/hub/"])
    assert verdict(depot, repo, "git describe", repo_url=url) == "verified"
    assert sum(path.stat().st_size for path in depot.folder.rglob("*") if path.is_file()) < 50_000
    repo.commit({"notes.txt": "not pushed\n"})
    with pytest.raises(VerilaneError, match="Push that commit, or leave out --repo-url"):
        verdict(depot, repo, repo_url=url)
    repo.git("push", "-q", url, "main")
    assert verdict(depot, repo, "grep pushed notes.txt", repo_url=url) == "verified"


@slow
def test_a_worker_fetches_with_its_own_credentials_and_only_what_is_new(depot, make_repo, monkeypatch):
    repo = make_repo(CALC | {"noise.bin": os.urandom(100_000)})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings := depot.worker.with_name("gitconfig")))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("GIT_ASKPASS", "SSH_ASKPASS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(repositories, "_MANY_PACKS", 2)
    with git_server(repo.root.parent, "worker:dummy") as (address, sizes):
        depot.allow(repo_urls=[url := f"{address}/project/.git"])
        with pytest.raises(VerilaneError, match=r"cannot fetch .* could not read Username"):
            verdict(depot, repo, repo_url=url)
        settings.write_text(
            "[credential]\nhelper = \"!printf 'username=worker\\\\npassword=dummy\\\\n'; :\"\n"
        )
        assert verdict(depot, repo, repo_url=url) == "verified"
        assert sum(sizes) > 100_000
        sizes.clear()
        repo.commit({"notes.txt": "newer\n"})
        assert verdict(depot, repo, "grep newer notes.txt", repo_url=url) == "verified"
        assert 0 < sum(sizes) < 5_000
    with depot.as_worker():
        assert len(list(REPOSITORIES.take(REPOSITORIES.keys()[0]).path.rglob("*.pack"))) == 1


@pytest.mark.parametrize(
    "url",
    [
        "ext::true",
        "/srv/project",
        "../project",
        "--upload-pack=true",
        "https://me:hunter2@git.example/a.git",
        "https://hunter2@git.example/a.git",
        "https://git.example/a.git?token=hunter2",
        "ssh://me:hunter2@git.example/a.git",
        "ssh://-oProxyCommand=true/a",
        "https://git.example/team/../other/a.git",
        "https://git.example/team/%2e%2e/other/a.git",
        "git@git.example:../a.git",
    ],
)
def test_urls_that_are_refused(url):
    with pytest.raises(UsageError, match="takes a plain URL") as raised:
        protocol_of(url)
    assert "hunter2" not in raised.value.message


def test_urls_that_are_taken():
    assert protocol_of("https://git.example:8443/team/a.git") == "https"
    assert protocol_of("git@git.example:team/a.git") == protocol_of("ssh://git@git.example/a") == "ssh"
    assert is_listed("https://git.example/team/a", ["https://git.example/team/"])
    assert not is_listed("https://git.example/team-b/a", ["https://git.example/team"])


def test_a_worker_may_list_a_whole_host():
    listed = HouseFlags(repo_url=["https://git.example/"]).rules().repo_urls
    assert is_listed("https://git.example/team/a", listed)
    assert not is_listed("https://git.example.test/team/a", listed)
    with pytest.raises(UsageError, match="takes a plain URL"):
        HouseFlags(repo_url=["https://"]).rules()
