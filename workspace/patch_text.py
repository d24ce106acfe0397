"""Undoing what editors, shells and mail do to a patch file as a whole."""

import base64
import binascii
import codecs
import quopri
import re

from verilane.contracts import limits
from verilane.contracts.errors import UsageError

MAIL_START = rb"From [0-9a-f]{40,64} Mon Sep 17 00:00:00 2001"
_HEADER = rb"(?:diff --git |--- \S)"
_COLOUR = rb"\x1b\[[0-9;]*m"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class TooLargeError(UsageError):
    """The patch is past a limit, and was not read to its end."""

    def __init__(self, what: str) -> None:
        super().__init__(
            "patch_too_large", f"The patch {what}. Leave generated files out, or split the change."
        )


def unreadable(problem: str, line: int | None = None) -> UsageError:
    where = f"Line {line} of the patch" if line else "The patch"
    return UsageError("unreadable_patch", f"{where} {problem}")


def patch_lines(data: bytes, repairs: list[str]) -> list[bytes]:
    """The patch's lines without their LF. Whether a CR is content is left for the base to say."""
    data = _decode(data, repairs)
    if b"\r" in data and b"\n" not in data:
        repairs.append("Read CR as the end of a line.")
        data = data.replace(b"\r", b"\n")
    _count_lines(data)
    data = b"".join(_decode_mail(mail, repairs) for mail in re.split(rb"(?m)^(?=%s)" % MAIL_START, data))
    if re.search(rb"(?m)^(?:%s)+%s" % (_COLOUR, _HEADER), data):
        repairs.append("Removed terminal colour codes.")
        data = re.sub(_COLOUR, b"", data)
    indented = re.search(rb"(?m)^([ \t>]+)%s" % _HEADER, data)
    if indented and not re.search(rb"(?m)^%s" % _HEADER, data):
        repairs.append("Removed the indentation or quoting in front of each line.")
        data = re.sub(rb"(?m)^(?:%s|%s(?=\r?$))" % (indented[1], indented[1].rstrip()), b"", data)
    _count_lines(data)  # Decoding a mail can add some.
    return data.split(b"\n")


def _count_lines(data: bytes) -> None:
    if data.count(b"\n") > limits.PATCH_LINES:
        raise TooLargeError(f"has more than {limits.PATCH_LINES:,} lines")


def _decode(data: bytes, repairs: list[str]) -> bytes:
    if data.startswith(codecs.BOM_UTF8):
        repairs.append("Removed a byte-order mark.")
        return data.removeprefix(codecs.BOM_UTF8)
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if not encoding and re.match(rb"(?:[^\0]\0){4}", data):
        encoding = "utf-16-le"
    elif not encoding and re.match(rb"(?:\0[^\0]){4}", data):
        encoding = "utf-16-be"
    if not encoding:
        return data
    repairs.append(f"Converted it from {encoding[:6].upper()}.")
    try:
        return data.decode(encoding).encode()
    except UnicodeError as error:
        problem = f"is broken {encoding[:6].upper()}. Save it with `git diff --binary --output=FILE`."
        raise unreadable(problem) from error


def _decode_mail(mail: bytes, repairs: list[str]) -> bytes:
    end = re.search(rb"\n\r?\n", mail)
    if not end or not re.match(rb"From |[A-Z][\w-]+: ", mail):
        return mail
    headers, body = mail[: end.end()], mail[end.end() :]
    coded = re.search(rb"(?mi)^Content-Transfer-Encoding: *(quoted-printable|base64)", headers)
    if not coded:
        return mail
    repairs.append(f"Decoded a {coded[1].decode().lower()} mail.")
    try:
        return headers + (
            base64.b64decode(body) if coded[1].lower() == b"base64" else quopri.decodestring(body)
        )
    except binascii.Error as error:
        raise unreadable("is a mail with broken base64. Save the mail again.") from error
