"""What models and people write: the native lane's patches, shell lines, and settings."""

import re
import shlex
from contextlib import suppress

from fuzz import target
from verilane.contracts.config import UserConfig
from verilane.contracts.errors import UsageError
from verilane.native.tools.errors import ToolError
from verilane.native.tools.patch_format import read_patch
from verilane.policy import yaml_bounds  # noqa: F401 - only what is imported here is instrumented
from verilane.policy.shell import UnclearError, read_script
from verilane.policy.yaml_files import decode_text, load_model, load_values

_EDITS = [
    b"*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@ def f\n x\n-y\n+z\n"
    b"*** End of File\n*** End Patch\n",
    b"*** Begin Patch\n*** Add File: a\n+x\n*** Delete File: b\n*** End Patch\n",
    b'diff --git "a/\\303\\251" "b/\\303\\251"\nnew file mode 100755\n'
    b'--- /dev/null\n+++ "b/\\303\\251"\n@@ -0,0 +1 @@\n+x\n',
    b"diff --git a/a b/b\nrename from a\nrename to b\n--- a/a\n+++ b/b\n@@\n-x\n\\ No newline\n+y\n",
]
_LINES = [
    b"cd src && FOO=1 timeout 9 git log 'a b' \"c\" > log.txt 2>&1",
    b'for f in a b; do echo "$f" $(ls) `pwd`; done | sort; if [ -f a ]; then (cat < a); fi',
    b"cat <<'EOF' >> a\ntext\nEOF\n",
    b"git commit -m 'it'\"'\"'s' a\\ b --x=y",
]
_SETTINGS = [
    b"version: 1\nchecks: &c [pytest -q, 'ruff check .']\nsetup: *c\ntimeout: 30\nmemory_limit: 2G\n",
    b'```yaml\n%YAML 1.2\n---\nallow:\n  - "src/\\u00e9"\n  - |\n    a\nmodels: {a: !!str b}\n```\n',
    b"steps:\n- &a {say: 2020-01-01, n: 0x1f, ? [k] : 1.5}\n- <<: *a\n",
]


@target(lambda: _EDITS, [b"\r\n", b"```", b"/dev/null", b"deleted file mode 1\n", b'"', b"\\377", b"@@"])
def edit_format(data):
    def read(text):
        try:
            return read_patch(text)
        except ToolError:
            return None

    text = data.decode(errors="replace")
    files = read(text)
    assert files != []
    assert all(hunk.rows for each in files or () for hunk in each.hunks)
    if "\r" not in text:
        assert read(text.replace("\n", "\r\n")) == files


@target(lambda: _LINES, [b"$(", b"${", b"<<", b"&&", b"\\\n", b"$'", b"((", b"''", b'""'])
def shell(data):
    line = data.decode(errors="replace")
    with suppress(UnclearError):
        script = read_script(line)
        # Where only quoting is at work, the standard library can tell the words too.
        if re.fullmatch(r"""git [\w '"\\./=:,+@%-]*""", line, re.ASCII):
            assert [list(segment.words) for segment in script.segments] == [shlex.split(line)]


_YAML = [
    b"&a ",
    b"*a",
    b"!!int ",
    b"!!set ",
    b"!!omap ",
    b"!!bool ",
    b"!!timestamp ",
    b"\\U7fffffff",
    b"%YAML 1.9\n---\n",
]


@target(lambda: _SETTINGS, [*_YAML, b"\xc2\xa0", b"\xff\xfe", b"[" * 40])
def yaml(data):
    with suppress(UsageError):
        load_model(data, UserConfig, "config.yaml").model_dump_json()
    with suppress(UsageError):
        load_values(decode_text(data, "script"), "script", "bad_script")
