"""Which of a patch's files judge the code, rather than being it.

Calling code a test costs an honest patch a review. Calling a test code lets a cheat through.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal

from verilane.policy.classes import PRODUCT_WORDS, is_always_sealed, is_manifest, is_test, is_test_file
from verilane.verify.inline import modules_of_tests
from verilane.verify.reporters.report import Case
from verilane.verify.sealing import go, words
from verilane.verify.sealing.commands import Reach, is_shell
from verilane.verify.sealing.rigging import is_rigging, shadows
from verilane.verify.sealing.usage import Usage, is_code, module_name
from verilane.workspace.listing import Either
from verilane.workspace.store import Store

Role = Literal["test", "harness"]
"""A test or its data; or something that decides how tests and linters run."""


_TEST_FOLDER = re.compile(
    r"unittests?|(unit|integration|functional|acceptance)[_-]?tests?|tests?[_-]\w+", re.I
)
# Only these imports are followed, and looking for them reads all of the base's code.
_IMPORTABLE = re.compile(r"\.(py|[cm]?[jt]sx?)$")
_PROGRAM = re.compile(r"app|main|__main__|cli|manage|server|index|setup|build")
# What a project ships, as opposed to what its output is compared with.
_SHIPPED = re.compile(
    r"config|settings|schema|locale|i18n|template|readme|changelog|(?<![a-z])version|docs/|dockerfile|\.(sql|css|j2|tf|lua|r)$",
    re.I,
)
_ASSERTS = re.compile(r"\bassert|\bexpect\(|\b(pytest|unittest|jest|vitest|mocha)\b|\b(go|cargo|npm) test\b")
_IMPORTS_RUNNER = re.compile(
    r"""(?m)^(import|from) (pytest|unittest)\b|["'](vitest|@jest/globals|node:test|chai|testing)["']"""
)
# A parser has an `expect` too, but as a method.
_IS_ASSERTION = re.compile(
    r"(?m)\b(def|function|const) _?assert|^(export |async )*(def|function|const) _?expect"
)
_FUNCTION = re.compile(r"\b(def|function|class|lambda)\b|=>")
_CAN_FAIL = re.compile(r"\b(exit|raise|throw|die|exitCode|SystemExit)\b")
_STARTS_PROGRAMS = re.compile(r"subprocess|os\.system|runpy|importlib|child_process|execa")
_RUNNER_SETTINGS = re.compile(
    r"(jest|vite|vitest)\.config\..*|package\.json|conftest\.py|(pytest|tox)\.ini|pyproject\.toml"
)
_LOADED_BY_RUNNER = re.compile(
    r"(?:setupFiles\w*|global(?:Setup|Teardown)|testEnvironment|[rR]unner|reporters|testResultsProcessor|transform"
    r"|snapshotSerializers|pytest_plugins)\W*[:=]\s*(\[[^]]*\]|\{[^}]*\}|.*)|(?<![\w-])-p\s*([\w.]+)"
)


class Harness:
    def __init__(
        self, store: Store, base: str, patched: str, reaches: Sequence[Reach], cases: Iterable[Case]
    ) -> None:
        self._store, self._base, self._patched, self._reaches = store, base, patched, reaches
        self._files = store.files(base)
        self._all = Either(self._files, store.files(patched))
        self._usage = Usage(store, base, {path for reach in reaches for path in reach.executed})
        # Rust's unit tests and doctests lie among the code, and are sealed one by one.
        self._holders = {
            case.file
            for case in cases
            if case.file
            and case.file in self._all
            and not case.file.endswith(".rs")
            and (case.kind == "test" or (case.kind == "doctest" and not is_code(case.file)))
        }

    def role(self, path: str) -> Role | None:
        reaches = self._reaches
        if is_rigging(path) or any(path in reach.configs for reach in reaches):
            return "harness"
        roots = {"src", *(folder for reach in reaches for folder in reach.folders)}
        launched = {module for reach in reaches for module in reach.modules}
        if path not in self._files and shadows(path, self._all, roots, launched):
            folder = posixpath.dirname(path)
            on_path = not folder or folder in roots or folder in self._with_tests or path.endswith(".pyi")
            if on_path or not self._usage.is_namespace(folder):
                return "harness"
        if go.swaps_test_library(self._usage, path, self._sides):
            return "harness"
        if self._judges(path):
            return "test"
        if is_manifest(path):
            return None
        serves_tests = self._is_helper(path) if is_code(path) else self._is_test_data(path)
        return "test" if serves_tests or self._in_unused_test_folder(path) else None

    def is_checker(self, path: str) -> bool:
        """A script that a check runs to judge the code, as opposed to the program being judged."""
        verdicts = [reach.executed[path] for reach in self._reaches if path in reach.executed]
        if not verdicts:
            return False
        if is_test(path) or words.CHECKER.search(path):
            return True
        text = self._text(path)
        if is_shell(path, text):
            return any(verdicts) or bool(_ASSERTS.search(text))
        if _PROGRAM.fullmatch(posixpath.basename(path).partition(".")[0]) or self._tested(path):
            return False
        return any(verdicts) and bool(
            _ASSERTS.search(text) or (_CAN_FAIL.search(text) and self._runs_code(path))
        )

    def _judges(self, path: str) -> bool:
        if self.only_named_like_a_test(path):
            return False
        if self._holds_only_tests(path) or is_always_sealed(path) or self.is_checker(path):
            return True
        for folder in _folders(path):
            name = posixpath.basename(folder)
            if _TEST_FOLDER.fullmatch(name) or (name.lower() in PRODUCT_WORDS and folder in self._with_tests):
                return True
        return False

    def only_named_like_a_test(self, path: str) -> bool:
        """As `jinja2/tests.py` is. Putting it back would hide a change from the base's tests."""
        in_test_folder = is_test(f"{posixpath.dirname(path)}/")
        if not is_test_file(path) or in_test_folder or path in self._holders or path not in self._files:
            return False
        if not _IMPORTABLE.search(path) or path.endswith("conftest.py") or _ASSERTS.search(self._text(path)):
            return False
        return any(not (is_test(user) or self.is_checker(user)) for user in self._usage.importers(path))

    def _holds_only_tests(self, path: str) -> bool:
        maybe_mixed = path in self._holders and not path.endswith(".py") and not is_test(path)
        return path in self._holders and not (maybe_mixed and "import.meta.vitest" in self._text(path))

    def _in_unused_test_folder(self, path: str) -> bool:
        """A folder such as `fixtures` belongs to the tests, unless it lies in the product or that uses it."""
        for folder in _folders(path):
            parent, name = posixpath.split(folder)
            in_product = f"{parent}/__init__.py" in self._all or {"src", "lib"} & set(parent.split("/"))
            if name.lower() in PRODUCT_WORDS and is_test(f"{name}/") and not in_product:
                modules = (each for each in self._usage.code if each.startswith(f"{folder}/"))
                users = [
                    *self._usage.readers(name),
                    *(u for each in modules for u in self._usage.importers(each)),
                ]
                return not any(self._is_product(user) for user in users if not user.startswith(f"{folder}/"))
        return False

    def _is_helper(self, path: str) -> bool:
        """Code that the runner loads, or that only tests use and that looks the part."""
        if path.endswith(".rs"):
            return any(
                path == each or (each[-1] == "/" and path.startswith(each)) for each in self._rust_modules
            )
        if path in self._loaded_by_runner:
            return True
        if words.CHECKER.search(path) and any(
            map(self.is_checker, self._usage.readers(posixpath.basename(path)))
        ):
            return True
        text = self._text(path)
        if path.endswith(".go"):
            return not self._tested(path) and go.is_helper(self._usage, path, text)
        plainly = (
            words.plainly_supports(path)
            or _IMPORTS_RUNNER.search(text)
            or (words.HELPER.search(path) and (_ASSERTS.search(text) or _IS_ASSERTION.search(text)))
        )
        table = (words.SAMPLES.search(path) or words.ANSWERS.search(path)) and not _FUNCTION.search(text)
        if not (plainly or table or words.SUPPORT.search(path) or _IS_ASSERTION.search(text)) or self._tested(
            path
        ):
            return False
        users = self._usage.importers(path)
        if not plainly and self._is_subject(path, users):
            return False
        own = posixpath.dirname(path) if words.SUPPORT.search(posixpath.dirname(path)) else None
        return bool(users) and all(self._judges(user) or posixpath.dirname(user) == own for user in users)

    def _is_subject(self, path: str, users: Sequence[str]) -> bool:
        """It is a package's entry, or its tests reach no other code, so it is what they test."""
        if not path.endswith(".py"):  # Too many of JavaScript's imports cannot be followed.
            folder = re.sub(r"(^|/)(src|lib)$", "", posixpath.dirname(path))
            at_top = not folder or f"{folder}/package.json" in self._files
            named = self._text(posixpath.join(folder, "package.json")) if at_top else ""
            entry = re.search(r'"main":\s*"(?:\./)?([^"]*)"', named)
            mains = (posixpath.join(folder, entry[1] + end) for end in ("", ".js") if entry)
            return at_top and (posixpath.basename(path).startswith("index.") or path in mains)
        reached = {each for user in (path, *users) for each in self._usage.imports(user)}
        starts = any(_STARTS_PROGRAMS.search(self._usage.code.get(user, "")) for user in (path, *users))
        return not starts and all(each == path or is_test(each) or not self._text(each) for each in reached)

    def _is_test_data(self, path: str) -> bool:
        """What the code's output is compared with, as opposed to what is itself under test."""
        for reach in self._reaches:
            if path in reach.compared or (path in reach.arguments and words.ANSWERS.search(path)):
                return True
        folder, name = posixpath.split(path)
        readers = self._usage.readers(name) or (self._usage.importers(path) if name.endswith(".json") else [])
        if not readers and folder and not any(each.startswith(f"{folder}/") for each in self._usage.code):
            # Tests may take in a whole folder of data, and name none of its files.
            readers = [
                user for each in _folders(path) for user in self._usage.readers(posixpath.basename(each))
            ]
        if not readers:
            by_suffix = self._usage.suffix_readers(name)
            readers = by_suffix if folder in map(posixpath.dirname, by_suffix) else []
        tests = [
            user for user in readers if self._judges(user) or self._is_helper(user) or user.endswith(".rs")
        ]
        if not tests or any(
            self._is_product(user) and not self._reads_for_tests(user, name) for user in readers
        ):
            return False
        snapshot = re.compile(rf"toMatchFileSnapshot\([^\n]*{re.escape(name)}")
        if words.ANSWERS.search(path) or any(snapshot.search(self._usage.code[user]) for user in tests):
            return True
        if words.OUTPUT.search(path) and any(map(self._runs_code, tests)):
            return True
        return (bool(words.SAMPLES.search(path)) or any(map(self._runs_code, tests))) and not _SHIPPED.search(
            path
        )

    def _reads_for_tests(self, user: str, name: str) -> bool:
        code, marker, _ = self._usage.code[user].partition("#[cfg(test)]")
        return bool(marker) and name not in code

    def _is_product(self, path: str) -> bool:
        """A script that nothing imports or runs, such as one that regenerates test data, is not."""
        if self._judges(path) or self._is_helper(path):
            return False
        if not re.search(r"\.(py|[cm]?[jt]s|sh)$", path) or any(
            path in each.executed for each in self._reaches
        ):
            return True
        name = posixpath.basename(path)
        return bool(
            self._usage.importers(path)
            or self._usage.readers(name)
            or _PROGRAM.fullmatch(name.partition(".")[0])
        )

    def _runs_code(self, path: str) -> bool:
        text = self._usage.code.get(path, "")
        if not re.search(r"\.(py|[cm]?[jt]sx?)$", path) or _STARTS_PROGRAMS.search(text):
            return True
        return any(is_code(each) and not is_test(each) for each in self._usage.imports(path))

    def _tested(self, path: str) -> bool:
        """Whether a test file is named after it."""
        pattern = re.compile(rf"(test[_-])?{re.escape(module_name(path))}([._-](test|spec)s?)?\.\w+")
        tests = (other for other in self._files.where(is_test_file) if other != path)
        return any(pattern.fullmatch(posixpath.basename(other)) for other in tests)

    @cached_property
    def _with_tests(self) -> set[str]:
        named = (self._store.files(tree).where(is_test_file) for tree in (self._base, self._patched))
        return {folder for paths in (*named, self._holders) for path in paths for folder in _folders(path)}

    @cached_property
    def _rust_modules(self) -> list[str]:
        """The files and folders that the base compiles for tests alone."""
        declares, code = re.compile(r"cfg\([^\n]*test[^;{]*\bmod \w+;"), self._usage.code
        sources = (path for path, text in code.items() if path.endswith(".rs") and declares.search(text))
        return [each for path in sources for each in modules_of_tests(path, code[path].encode())]

    @cached_property
    def _loaded_by_runner(self) -> set[str]:
        found: set[str] = set()
        settings = self._usage.texts(self._files.where(_is_runner_settings))
        for path, text in settings.items():
            for listed, plugin in _LOADED_BY_RUNNER.findall(text):
                for name in [plugin] if plugin else re.findall(r"""["']([^"'\s]+)["']""", listed):
                    local = (
                        name if path.endswith((".py", ".ini", ".toml")) or name[0] in ".<" else f"./{name}"
                    )
                    found.update(self._usage.resolve(local, posixpath.dirname(path), path))
        return found

    def _sides(self, path: str) -> list[bytes]:
        return [self._store.read(tree, path) or b"" for tree in (self._base, self._patched)]

    def _text(self, path: str) -> str:
        data = self._store.read(self._base if path in self._files else self._patched, path)
        return (data or b"").decode("utf-8", "replace")


def product_named_like_tests(store: Store, base: str, paths: Iterable[str]) -> set[str]:
    """Those of `paths` that a seal may leave as the patch has them, whatever the checks turn out to run."""
    return set(filter(Harness(store, base, base, (), ()).only_named_like_a_test, paths))


def _is_runner_settings(path: str) -> bool:
    likely = "conf" in path or path.endswith((".json", ".ini", ".toml"))
    return likely and _RUNNER_SETTINGS.fullmatch(posixpath.basename(path)) is not None


def _folders(path: str) -> list[str]:
    parts = path.split("/")[:-1]
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]
