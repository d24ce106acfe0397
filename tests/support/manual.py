"""The examples in the manual, for tests to run."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    """The text of each block of that language in docs/PAGE.md, in order."""
    found = re.findall(rf"^```{language}\n(.*?)^```$", (DOCS / f"{page}.md").read_text(), re.M | re.S)
    assert found, f"docs/{page}.md has no {language} block"
    return found
