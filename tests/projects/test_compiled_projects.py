"""Cargo and Go build offline from the user's caches, and leave them as they were."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from support.compiled import needs
from support.projects import contents, expect, gate, shell
from support.repos import Repo, write

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def one_cache(own_folders, monkeypatch, tmp_path_factory):
    """Go's standard library takes half a minute to compile."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "go-cache"))


def publish_crate(folder, url):
    files = {
        "Cargo.toml": '[package]\nname = "four"\nversion = "1.0.0"\n',
        "src/lib.rs": "pub const N: u8 = 4;",
    }
    write(folder / "four-1.0.0", files)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", format=tarfile.GNU_FORMAT) as archive:
        archive.add(folder / "four-1.0.0", "four-1.0.0")
    digest = hashlib.sha256(packed.getvalue()).hexdigest()
    entry = {"name": "four", "vers": "1.0.0", "deps": [], "cksum": digest, "features": {}}
    index = {"config.json": json.dumps({"dl": f"{url}/dl"}), "fo/ur/four": json.dumps(entry) + "\n"}
    write(folder, {**index, "dl/four/1.0.0/download": packed.getvalue()})


def test_cargo(tmp_path, backend):
    needs("cargo")
    code = "pub fn add(a: u8, b: u8) -> u8 { a - b }\n#[test]\nfn adds() { assert_eq!(add(2, 2), four::N) }\n"
    manifest = '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\nfour = "1"\n'
    repo = Repo.create(
        tmp_path / "calc", {"Cargo.toml": manifest, "src/lib.rs": code, ".gitignore": "target"}
    )
    home, registry = tmp_path / "cargo", tmp_path / "registry"
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=registry)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        publish_crate(registry, url)
        mirror = f'[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+{url}/"\n'
        write(home, {"config.toml": mirror, "credentials.toml": '[registry]\ntoken = "hunter2"\n'})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            shell("cargo fetch", repo.root, CARGO_HOME=str(home), no_proxy="127.0.0.1")
        finally:
            server.shutdown()
    repo.commit()
    before, env = contents(home), {"CARGO_HOME": str(home)}
    check = ("--check", f"! grep hunter2 {home}/credentials.toml && cargo test --lib")
    for operator, verdict in (("+", "verified"), ("/", "failed")):
        patch = {"src/lib.rs": code.replace("a - b", f"a {operator} b")}
        expect(result := gate(repo, patch, backend, *check, env=env), verdict, saying="running 1 test")
        assert ("Compiling four" in result["logs"]) != backend.mounts
    assert contents(home) == before


@pytest.mark.parametrize("setup", [(), ("--setup", "go mod download")], ids=["as cached", "with setup"])
def test_go(tmp_path, backend, setup):
    needs("go")
    name, versions = "example.invalid/four", tmp_path / "proxy/example.invalid/four/@v"
    write(versions, {"v1.0.0.mod": f"module {name}\n", "v1.0.0.info": '{"Version": "v1.0.0"}'})
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        archive.writestr(f"{name}@v1.0.0/four.go", "package four\nconst N = 4\n")
    code = f'package main\nimport "{name}"\nfunc main() {{ if 2-2 != four.N {{ panic("wrong") }} }}\n'
    files = {"go.mod": f"module calc\ngo 1.20\nrequire {name} v1.0.0\n", "main.go": code}
    repo = Repo.create(tmp_path / "calc", files)
    env = {"GOMODCACHE": str(tmp_path / "modules"), "GOFLAGS": "-modcacherw", "GOSUMDB": "off"}
    shell("go mod tidy && go mod download", repo.root, **env, GOPROXY=(tmp_path / "proxy").as_uri())
    repo.commit()
    before, patch = contents(tmp_path / "modules"), {"main.go": code.replace("2-2", "2+2")}
    expect(
        gate(repo, patch, backend, "--check", "go run .", *setup, env=env | {"GOPROXY": "off"}), "verified"
    )
    assert contents(tmp_path / "modules") == before
