"""Who uses a file of the base: which code imports it, and which names it in a string."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

from verilane.workspace.objects import REGULAR
from verilane.workspace.store import Store

_CODE = re.compile(
    r".*\.(pyi?|pyx|[cm]?[jt]sx?|vue|svelte|go|rs|[ch]|[ch]pp|cc|java|kt|cs|rb|php|swift|sh|pl)", re.S
)
_PYTHON_IMPORT = re.compile(r"(?m)^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|[^\n#;]*)")
_NODE_IMPORT = re.compile(r"""(?:\bfrom|\bimport|\brequire)\s*\(?\s*["']([^"'\n]+)["']""")
_NODE_SUFFIX = re.compile(r"(/index)?(\.[cm]?[jt]sx?|\.json)?$")
_MAX_BYTES = 1_000_000


def is_code(path: str) -> bool:
    return _CODE.fullmatch(path) is not None


class Usage:
    """It reads text, so an import that is computed goes unseen. Nothing is read until it is asked."""

    def __init__(self, store: Store, base: str, scripts: Collection[str]) -> None:
        """`scripts` are code whatever their names, since a check runs them."""
        self._store, self._files, self._scripts = store, store.files(base), scripts
        self._imports: dict[str, set[str]] = {}

    @cached_property
    def code(self) -> Mapping[str, str]:
        return self.texts(path for path in self._files if is_code(path) or path in self._scripts)

    def texts(self, paths: Iterable[str]) -> dict[str, str]:
        ids = {path: self._files[path][1] for path in paths if self._files[path][0] in REGULAR}
        sizes = self._store.sizes(ids.values())
        blobs = self._store.blobs([oid for oid, size in sizes.items() if size < _MAX_BYTES])
        return {path: blobs[oid].decode("utf-8", "replace") for path, oid in ids.items() if oid in blobs}

    def importers(self, path: str) -> list[str]:
        word = module_name(path)
        near = posixpath.join(posixpath.dirname(path), "")
        likely = (user for user, text in self.code.items() if word in text or user.startswith(near))
        return [user for user in likely if user != path and path in self.imports(user)]

    def imports(self, user: str) -> set[str]:
        """The project's own files that a Python or JavaScript file imports."""
        if user not in self._imports:
            text, folder = self.code.get(user, ""), posixpath.dirname(user)
            names = _python_names(text) if user.endswith(".py") else _NODE_IMPORT.findall(text)
            self._imports[user] = {path for name in names for path in self.resolve(name, folder, user)}
        return self._imports[user]

    def resolve(self, name: str, folder: str, user: str) -> Collection[str]:
        """The files that `name` may mean, in a file of `folder`. The search path is not known."""
        if user.endswith((".py", ".ini", ".toml")):
            dots = len(name) - len(name.lstrip("."))
            rest = name[dots:].replace(".", "/")
            key = (
                "/" + posixpath.normpath(posixpath.join(folder, *[".."] * (dots - 1), rest)) if dots else rest
            )
            return self._modules.get(("py", key), ())
        name = _NODE_SUFFIX.sub("", name.replace("<rootDir>", "."), count=1)
        if name.startswith("."):
            whole = posixpath.normpath(posixpath.join(folder, name))
            return self._modules.get(("js", "/index" if whole == "." else f"/{whole}"), ())
        return self._modules.get(("js", name.lstrip("@~#/")), ()) if "/" in name else ()

    def readers(self, name: str) -> list[str]:
        """The code that has this file's or folder's name in a path. A word in a sentence does not count."""
        word = rf"(?<![\w.-]){re.escape(name)}(?![\w-])"
        quoted, bare = re.compile(rf"""["'`][^"'`\s]*{word}[^"'`\s]*["'`]"""), re.compile(word)
        return [
            user
            for user, text in self.code.items()
            if name in text and (quoted if is_code(user) and not user.endswith(".sh") else bare).search(text)
        ]

    def suffix_readers(self, name: str) -> list[str]:
        """The code that puts this file's ending on a computed name, as in `name + ".want"` or `"*.out"`."""
        endings = [re.escape(name[at:]) for at in range(1, len(name)) if name[at] == "."]
        last = name[name.rfind(".") :]
        ending = re.compile(rf"""(["'`*}}]|%[sv])({"|".join(endings)})["'`]""")
        return [user for user, text in self.code.items() if endings and last in text and ending.search(text)]

    def is_namespace(self, folder: str) -> bool:
        """Whether Python code imports from this folder as from a package, though it has no `__init__.py`."""
        spelled = re.compile(rf"(?m)^\s*(from|import) ([\w.]+\.)?{re.escape(posixpath.basename(folder))}[. ]")
        return any(
            path.startswith(f"{folder}/")
            for user, text in self.code.items()
            if user.endswith(".py") and spelled.search(text)
            for path in self.imports(user)
        )

    @cached_property
    def _modules(self) -> Mapping[tuple[str, str], list[str]]:
        """Each module under its whole path, after a slash, and under every name that could be absolute."""
        found: dict[tuple[str, str], list[str]] = {}
        for path in (*self.code, *(path for path in self._files if path.endswith(".json"))):
            language = "py" if path.endswith(".py") else "js"
            stem = (
                re.sub(r"(/__init__)?\.py$", "", path)
                if language == "py"
                else _NODE_SUFFIX.sub("", path, count=1)
            )
            parts = stem.split("/")
            starts = [
                n
                for n in range(len(parts))
                if "/".join([*parts[:n], "__init__.py"]) not in self._files or not n
            ]
            for key in (f"/{stem}", *("/".join(parts[start:]) for start in starts)):
                found.setdefault((language, key), []).append(path)
        return found


def module_name(path: str) -> str:
    """What an import calls the file."""
    folder, name = posixpath.split(path)
    stem = name.partition(".")[0]
    return posixpath.basename(folder) if stem in ("__init__", "index", "mod") and folder else stem


def _python_names(text: str) -> Iterator[str]:
    for parent, listed in _PYTHON_IMPORT.findall(text):
        for item in listed.strip("()").split(","):
            name = "".join(item.split()[:1])
            whole = f"{parent}.{name}" if parent.strip(".") else parent + name
            dots, parts = whole[: len(whole) - len(whole.lstrip("."))], whole.lstrip(".").split(".")
            yield from (dots + ".".join(parts[:count]) for count in range(not dots, len(parts) + 1))
