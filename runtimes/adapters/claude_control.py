"""Claude Code's control protocol: the events of `claude -p`, with requests for permission between them."""

import json

from verilane.contracts.approvals import Effect, Permission
from verilane.runtimes.adapter import Context, Json, Launch
from verilane.runtimes.adapters.claude_print import ClaudePrint, arguments
from verilane.runtimes.channel import Channel
from verilane.runtimes.content import arguments_of, summary_of
from verilane.runtimes.drift import DriftError
from verilane.runtimes.failures import REFUSED

_EFFECTS: dict[str, Effect] = {
    "Read": "read",
    "Glob": "read",
    "Grep": "read",
    "Edit": "modify",
    "Write": "modify",
    "NotebookEdit": "modify",
}
_PATH_FIELDS = ("file_path", "notebook_path", "path")


class ClaudeControl(ClaudePrint):
    def launch(self, context: Context) -> Launch:
        asking = ["--input-format", "stream-json", "--permission-prompt-tool", "stdio"]
        # An `ask` rule outranks the user's `allow` rules, and leaves their `deny` rules in force.
        settings = {
            "sandbox": {"enabled": not context.confined, "autoAllowBashIfSandboxed": False},
            "permissions": {"ask": ["Bash", "Edit", "Write", "NotebookEdit"]},
        }
        return Launch(arguments(context, [*asking, "--permission-mode", "default"], json.dumps(settings)))

    async def begin(self, context: Context, channel: Channel) -> None:
        await channel.send(
            {"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}}
        )
        await channel.send({"type": "user", "message": {"role": "user", "content": context.prompt}})

    async def control(self, name: str, event: Json, channel: Channel) -> None:
        if name == "control_response" and event["response"]["subtype"] == "error":
            raise DriftError(f"did not accept `initialize`: {str(event['response'].get('error'))[:300]}")
        if name != "control_request":
            return
        request = event["request"]
        answer: Json = {"subtype": "error", "error": "Verilane does not answer this request."}
        if request["subtype"] == "can_use_tool":
            allowed = await channel.permit(_permission(request))
            allow = {"behavior": "allow", "updatedInput": request["input"]}
            answer = {
                "subtype": "success",
                "response": allow if allowed else {"behavior": "deny", "message": REFUSED},
            }
        await channel.send(
            {"type": "control_response", "response": {"request_id": event["request_id"], **answer}}
        )


def _permission(request: Json) -> Permission:
    given = request["input"]
    return Permission(
        tool=request["tool_name"],
        effect=_EFFECTS.get(request["tool_name"], "execute"),
        summary=summary_of(given),
        paths=[given[key] for key in _PATH_FIELDS if isinstance(given.get(key), str)],
        arguments=arguments_of(given),
        whole=True,
    )
