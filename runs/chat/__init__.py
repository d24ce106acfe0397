"""A conversation: one workspace, and for each turn an ordinary run that judges the whole patch so far."""

from verilane.runs.chat.chat import Chat
from verilane.runs.chat.handover import Attachment
from verilane.runs.chat.opening import open_chat
from verilane.runs.seat import Answer

__all__ = ["Answer", "Attachment", "Chat", "open_chat"]
