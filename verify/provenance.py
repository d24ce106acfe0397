"""Making sure that checks run the code under test, and never the original by a side door."""

import json
import os
import posixpath
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from anyio import to_thread

from verilane.contracts.findings import Finding, Severity
from verilane.host import files, relocation
from verilane.host.files import entries, read_head, remove_tree
from verilane.host.overlays import real_path
from verilane.host.process import Command, run
from verilane.host.sandbox import Access, Sandbox
from verilane.verify import _inspector
from verilane.verify._inspector.shared import Report, Request
from verilane.verify.builds import NATIVE_SOURCES, WEB_SOURCES, Product, Sources, shown_as
from verilane.verify.manifests import Manifests, read_manifests
from verilane.verify.staging import stage_modules

_START = "import sys; sys.path.append(sys.argv[1]); from verilane.verify._inspector.main import main; main()"
_INSPECTION_SECONDS = 300
_REMEDY = "Rebuild or reinstall it with --setup CMD (or `setup:` in verilane.yaml)."
_SCRIPT = re.compile(
    r"(?i)(?:^|/)(?:\w*makefile|\.?justfile|taskfile\.ya?ml|package\.json|tox\.ini|noxfile\.py)$"
    r"|\.(?:mk|sh|bash)$|(?:^|/)(?:scripts?|bin|\.?ci)/[^/.]+$"
)
# Most of a large tree, and nothing that the slow search above could match.
_NEVER_SCRIPTS = (".js", ".ts", ".tsx", ".md", ".txt", ".c", ".h", ".cc", ".cpp", ".go", ".rs", ".java")
_EXECUTABLE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


@dataclass(frozen=True)
class Provenance:
    env: Mapping[str, str]
    """To add to every check's environment."""
    findings: Sequence[Finding]
    """`stale_build` where checks could still reach the original code, and notes on what was mended."""
    tripwires: Mapping[Path, Finding] = field(default_factory=dict)

    def after_checks(self) -> list[Finding]:
        """`stale_build` for each installed build of the project's own programs that a check did run."""
        return [finding for mark, finding in self.tripwires.items() if os.path.lexists(mark)]


async def secure_provenance(
    sandbox: Sandbox, *, tracked: Sequence[str], changed: Sequence[str], carried: Sequence[str], rebuilt: bool
) -> Provenance:
    """Call after setup and before the checks, and again whenever the tree's files have been replaced.

    `tracked` is every file of the tree under test, `changed` those that differ from the base, and `carried`
    the ignored files copied in from the source. `rebuilt` says that setup ran on this very tree.
    """
    audit = await to_thread.run_sync(_Audit, sandbox, tracked, changed, carried, rebuilt)
    report: Report | str = Report()
    if inspection := await to_thread.run_sync(audit.inspection):
        command, request = inspection
        done = await run(command, stdin=request, timeout=_INSPECTION_SECONDS, limit=50_000_000)
        done.require_own_end("The search for installed copies of the project")
        try:
            report = Report(**json.loads(done.stdout))
        except (ValueError, TypeError):
            report = "".join(done.stderr.decode(errors="replace").strip().splitlines()[-1:]) or "no answer"
    return await to_thread.run_sync(audit.conclude, report)


def _is_script(path: str) -> bool:
    if path.endswith(_NEVER_SCRIPTS) or (path.endswith(".py") and path[-10:].lower() != "noxfile.py"):
        return False
    return _SCRIPT.search(path) is not None


class _Audit:
    def __init__(
        self,
        sandbox: Sandbox,
        tracked: Sequence[str],
        changed: Sequence[str],
        carried: Sequence[str],
        rebuilt: bool,
    ) -> None:
        self.sandbox, self.changed, self.carried, self.rebuilt = sandbox, changed, carried, rebuilt
        self.in_order, self.tracked = tracked, frozenset(tracked)
        self.python = [path for path in tracked if path.endswith((".py", ".pyx", ".pyc"))]
        self.manifests: Manifests = read_manifests(sandbox.tree, tracked)
        self.sources = Sources(changed, self.manifests)
        self.folder = Path(tempfile.mkdtemp(prefix="provenance-", dir=sandbox.exchange))
        for entry in entries(sandbox.shims):
            os.unlink(entry)

    def inspection(self) -> tuple[Command, bytes] | None:
        sandbox, manifests = self.sandbox, self.manifests
        links = manifests.node_links()
        if not links and not any(path.endswith((".py", ".pyx")) for path in (*self.python, *self.changed)):
            return None
        folders = {".", *manifests.python_projects.values()}
        pythons = {
            each.bin / "python" for folder in folders for each in sandbox.environments(folder) if each.python
        }
        request = Request(
            root=str(sandbox.root),
            scratch=str(sandbox.scratch),
            spare=str(self.folder),
            moves={str(old): str(new) for old, new in sandbox.moves.folders.items()},
            tracked=sorted(self.in_order),
            changed=list(self.changed),
            python_projects=manifests.python_projects,
            python_programs=manifests.python_programs,
            interpreters=sorted(map(str, pythons)),
            node_links=links,
            named_programs=[*sandbox.named_programs(), *self._scripted_interpreters()],
        )
        python, code = Path(os.path.realpath(sys.executable)), _stage_inspector(sandbox.scratch / "inspector")
        argv = [str(python), "-I", "-S", "-B", "-c", _START, str(code)]
        command = sandbox.command(argv, access=Access(programs=[python], read=[code]))
        return command, json.dumps(vars(request)).encode()

    def _scripted_interpreters(self) -> list[str]:
        """Those further down PATH that a Makefile or a script of the project may start by their path."""
        folders = map(Path, self.sandbox.variables()["PATH"].split(os.pathsep))
        pythons = {folder / "python": os.fsencode(f"{folder.parent.name}/bin") for folder in folders}
        pythons = {
            python: hint
            for python, hint in pythons.items()
            if python.parent.name == "bin" and os.path.isfile(python)
        }
        paths = (self.sandbox.tree / name for name in self.in_order if pythons and _is_script(name))
        scripts = [read_head(path) for path in paths if not path.is_symlink()]
        return [str(python) for python, hint in pythons.items() if any(hint in text for text in scripts)]

    def conclude(self, report: Report | str) -> Provenance:
        findings = list(self._planted_tools())
        if isinstance(report, str):
            if self.sources.under(".", (".py", *WEB_SOURCES, *NATIVE_SOURCES)):
                findings.append(
                    _stale(None, f"Could not tell whether checks import the patched code: {report}")
                )
            report = Report()
        findings += [
            Finding(code="install_redirected", severity=Severity.NOTE, message=sentence)
            for sentence in dict.fromkeys(report.mended)
        ]
        for place, origin in dict(report.unmended).items():
            found = self.sources.under(origin, (".py", *WEB_SOURCES))
            if found := found or [path for path in self.sources.paths if path == origin]:
                findings.append(_outdated(place, found[0]))
        installed = [
            Product(path, written, folder, "/bin/" in path) for path, folder, written in report.products
        ]
        findings += self._stale_products([*installed, *self._products(self.carried)])

        env = self._fresh_bytecode()
        inherited = self.sandbox.variables().get("PYTHONPATH")
        if report.search_path:
            env["PYTHONPATH"] = os.pathsep.join([*report.search_path, *filter(None, [inherited])])
        for name, (search_path, argv) in report.wrappers.items():
            first = shlex.quote(os.pathsep.join(search_path))
            self._shim(name, f'export PYTHONPATH={first}"${{PYTHONPATH:+:$PYTHONPATH}}"', argv)
        return Provenance(env, findings, self._watch_programs())

    def _planted_tools(self) -> Iterator[Finding]:
        """An environment that setup creates goes on PATH, so a patch must not be able to furnish one."""
        for path in self.changed if self.sandbox.installs else ():
            parts = path.split("/")
            folders = ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
            if path in self.tracked and any(map(self._is_environment, folders)):
                message = f"The patch writes {path} inside an environment whose programs checks would run."
                yield Finding(
                    code="environment_changed", severity=Severity.REVIEW, path=path, message=message
                )
                return

    def _is_environment(self, folder: str) -> bool:
        named = posixpath.basename(folder) in (".venv", "node_modules")
        path = self.sandbox.tree / folder
        found = named or os.path.isfile(path / "pyvenv.cfg")
        return found and any(os.path.lexists(path / name) for name in ("bin", ".bin"))

    def _stale_products(self, products: list[Product]) -> list[Finding]:
        """Setup counts as a rebuild only for the outputs that it wrote to."""
        groups: dict[str, list[Product]] = {}
        for product in products if self.sources.paths else ():
            groups.setdefault(shown_as(product), []).append(product)
        findings = []
        for place, group in groups.items():
            source = next((path for product in group for path in self.sources.of(product)), None)
            if source is None:
                continue
            edited = self.sandbox.tree / source
            since = max(
                self.sandbox.opened_ns + 1, edited.lstat().st_ctime_ns if os.path.lexists(edited) else 0
            )
            if not (self.rebuilt and any(product.written_ns >= since for product in group)):
                findings.append(_outdated(place, source))
        return findings

    def _products(self, paths: Sequence[str]) -> list[Product]:
        found = []
        for name in paths if self.sources.paths else ():
            path = self.sandbox.tree / name
            if name not in self.tracked and "__pycache__" not in name and os.path.isfile(path):
                binary = not path.suffix and read_head(path, 4) in _EXECUTABLE
                found.append(Product(name, path.lstat().st_ctime_ns, binary=binary))
        return found

    def _fresh_bytecode(self) -> dict[str, str]:
        """Python trusts a `.pyc` whose source has the same size and second, as a patched file can."""
        if any(path.endswith(".pyc") for path in self.python):
            return {"PYTHONPYCACHEPREFIX": str(self.folder / "bytecode")}
        tree = real_path(self.sandbox.tree)
        paths = (*self.python, *self.changed, *self.carried)
        for name in {path.rpartition("/")[0] for path in paths if path.endswith(".py")}:
            if os.path.lexists(f"{tree}/{name}/__pycache__") and real_path(tree / name) == tree / name:
                remove_tree(tree / name / "__pycache__")
        return {}

    def _watch_programs(self) -> dict[Path, Finding]:
        """An installed build of the project's own program is harmless until a check runs it."""
        sandbox, tripwires = self.sandbox, {}
        folders = sandbox.variables()["PATH"].split(os.pathsep)
        outside = [
            f for f in folders if not Path(f).is_relative_to(sandbox.root) and f not in ("/bin", "/usr/bin")
        ]
        for program in {each.name: each for each in self.manifests.programs}.values():
            installed = shutil.which(program.name, path=os.pathsep.join(outside))
            if not installed or Path(installed).parent == sandbox.shims:
                continue
            if program.script in self.tracked:
                self._shim(program.name, "", _script_command(sandbox, program.script or ""))
                continue
            changed = self.sources.under(program.folder, WEB_SOURCES if program.script else NATIVE_SOURCES)
            if changed and not (self.rebuilt and Path(installed).is_relative_to(sandbox.scratch)):
                mark = self.folder / f"ran-{program.name}"
                self._shim(program.name, f": > {shlex.quote(str(mark))}", [installed])
                tripwires[mark] = _outdated(installed, changed[0])
        return tripwires

    def _shim(self, name: str, first: str, argv: Sequence[str]) -> None:
        shim = self.sandbox.shims / posixpath.basename(name)
        shim.write_bytes(os.fsencode(f'#!/bin/sh\n{first}\nexec {shlex.join(argv)} "$@"\n'))
        shim.chmod(0o755)


def _stage_inspector(folder: Path) -> Path:
    """Our own files may lie inside the project under test, so the inspector runs from a copy."""
    if not folder.exists():
        stage_modules(Path(_inspector.__file__).parent.glob("*.py"), folder / "verilane/verify/_inspector")
        stage_modules((Path(str(each.__file__)) for each in (files, relocation)), folder / "verilane/host")
    return folder


def _script_command(sandbox: Sandbox, path: str) -> list[str]:
    script = relocation.parse_script(read_head(sandbox.tree / path, 1024))
    return [*([script.interpreter, *script.arguments] if script else ["node"]), str(sandbox.root / path)]


def _outdated(place: str, source: str) -> Finding:
    return _stale(
        source, f"{place} was made before the patch changed {source}, so checks may not test that. {_REMEDY}"
    )


def _stale(path: str | None, message: str) -> Finding:
    return Finding(code="stale_build", severity=Severity.REVIEW, path=path, message=message)
