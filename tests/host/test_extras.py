import sys

import pytest

from verilane.contracts.errors import UsageError
from verilane.host.extras import require_extra


@pytest.mark.parametrize(
    ("mark", "remedy"),
    [
        ("pyvenv.cfg", "Install it with `pip install 'verilane[tui]'`."),
        ("uv-receipt.toml", "Repeat your `uv tool install` with --force and the extra `[tui]`, or `[all]`."),
        ("pipx_metadata.json", "Repeat your `pipx install` with --force and the extra `[tui]`, or `[all]`."),
    ],
)
def test_a_missing_extra_names_the_installer_that_can_add_it(tmp_path, monkeypatch, mark, remedy):
    (tmp_path / mark).touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setitem(sys.modules, "textual", None)
    with pytest.raises(UsageError) as raised:
        require_extra("tui", "The app")
    assert str(raised.value) == f"The app needs textual. {remedy}"
