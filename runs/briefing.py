"""What this user's agents are told beyond the task and the repository's guides, in either lane."""

from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import AgentNotice
from verilane.runs.memory.database import memory_file
from verilane.runs.personal import personal
from verilane.runs.run import Run


def added_sections(run: Run, task: str) -> list[str]:
    if not personal(run.request).notes or not memory_file().exists():
        return []
    from verilane.runs.memory.recall import as_section, recall

    try:
        notes = recall(run.site.source.common_dir, task)
    except VerilaneError as error:
        run.emit(AgentNotice(text=f"Going on without your notes. {error.message}"))
        return []
    if not notes:
        return []
    run.emit(AgentNotice(text=f"Notes from memory: {', '.join(str(note.id) for note in notes)}."))
    return [run.secrets.redact(as_section(notes))]
