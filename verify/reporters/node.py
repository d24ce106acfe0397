"""Get every Node that a check starts to load our hook for node:test, jest, vitest and mocha.

A reporter named by an option would displace the user's own, and could not get through `npm test`. So the
hook comes in by NODE_OPTIONS, and a `node` on PATH puts it back when a script has set that variable itself.
"""

import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from verilane.host.sandbox import Sandbox

# Coverage tools and compilers that hook `require` leave alone whatever lies under this name.
_HOME = "node_modules/verilane"
# A version manager's `node` may look along PATH in its turn. The hook forgets what was tried once Node runs.
_SHIM = """\
#!{shell}
own={own} hook={hook}
case " $* $NODE_OPTIONS " in
*" --permission "* | *" --experimental-permission "*)
    # Node would refuse to read the hook.
    case $NODE_OPTIONS in
    *"$hook"*) NODE_OPTIONS=${{NODE_OPTIONS%%"$hook"*}}${{NODE_OPTIONS#*"$hook"}} ;;
    esac
    unhooked=1 ;;
*"$hook"*) unhooked= ;;
*) unhooked= && export NODE_OPTIONS="$hook${{NODE_OPTIONS:+ $NODE_OPTIONS}}" ;;
esac
rest=$PATH:
while [ -n "$rest" ]; do
    folder=${{rest%%:*}} rest=${{rest#*:}}
    case ":$own:$VERILANE_NODE_TRIED:" in *":$folder:"*) continue ;; esac
    if [ -f "$folder/node" ] && [ -x "$folder/node" ]; then
        [ -n "$unhooked" ] || export VERILANE_NODE_TRIED="$VERILANE_NODE_TRIED:$folder"
        exec "$folder/node" "$@"
    fi
done
echo "node: command not found" >&2
exit 127
"""


async def install(sandbox: Sandbox, folder: Path) -> None:
    (folder / _HOME).parent.mkdir()
    (folder / "node").rename(folder / _HOME)
    if shutil.which("node", path=sandbox.variables()["PATH"]):
        shim = folder / "bin" / "node"
        # Dash drops variables whose names have a hyphen. With -p, bash reads no start-up file.
        bash = shutil.which("bash", path="/usr/bin:/bin")
        own, hook = shlex.quote(str(shim.parent)), shlex.quote(_option(folder))
        shim.write_text(_SHIM.format(shell=f"{bash} -p" if bash else "/bin/sh", own=own, hook=hook))
        shim.chmod(0o755)


def variables(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    return {"NODE_OPTIONS": " ".join(filter(None, [_option(folder), env.get("NODE_OPTIONS")]))}


def _option(folder: Path) -> str:
    """Spelled as in hooks/node/environment.cjs, which takes it out again for the tests."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", str((folder / _HOME / "start.cjs").resolve()))
    return f'--require="{escaped}"'
