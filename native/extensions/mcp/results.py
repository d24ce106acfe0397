"""What a server answers, as text. What is not text is named, since the loop's messages carry only text."""

import json

import mcp_types as types

_Contents = types.TextResourceContents | types.BlobResourceContents


def tool_text(result: types.CallToolResult) -> str:
    parts = [_block(each) for each in result.content]
    if (data := result.structured_content) is not None and not _repeats(data, parts):
        parts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(parts) or "(no output)"


def resource_text(result: types.ReadResourceResult) -> str:
    return "\n".join(map(_contents, result.contents)) or "(empty)"


def prompt_text(result: types.GetPromptResult) -> str:
    if all(message.role == "user" for message in result.messages):
        return "\n\n".join(_block(message.content) for message in result.messages) or "(empty)"
    return "\n\n".join(f"{message.role}: {_block(message.content)}" for message in result.messages)


def resource_line(resource: types.Resource | types.ResourceTemplate) -> str:
    uri = resource.uri if isinstance(resource, types.Resource) else resource.uri_template
    return _line(f"{uri} ({resource.name})", resource.description)


def prompt_line(prompt: types.Prompt) -> str:
    arguments = ", ".join(each.name + ("" if each.required else "?") for each in prompt.arguments or ())
    return _line(f"{prompt.name}({arguments})", prompt.description)


def _line(head: str, description: str | None) -> str:
    return " ".join(f"{head}: {description}".split()) if description else head


def _repeats(data: object, parts: list[str]) -> bool:
    """Servers are asked to give structured content as text too, and wrap a bare value in an object."""
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    try:
        return len(parts) == 1 and (parts[0] in forms or json.loads(parts[0]) in forms)
    except (ValueError, RecursionError):
        return False


def _block(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.EmbeddedResource):
        return f"[{block.resource.uri}]\n{_contents(block.resource)}"
    if isinstance(block, types.ResourceLink):
        return f"[resource: {resource_line(block)}]"
    return _binary(block.mime_type, block.data)


def _contents(contents: _Contents) -> str:
    if isinstance(contents, types.TextResourceContents):
        return contents.text
    return _binary(contents.mime_type, contents.blob)


def _binary(kind: str | None, encoded: str) -> str:
    return f"[{kind or 'binary data'}, {len(encoded.rstrip('=')) * 3 // 4:,} bytes, not shown]"
