import pytest

from verilane.contracts.errors import UsageError
from verilane.host.places import config_dir
from verilane.runs.first_start import is_first_start, mark_started, save_runtime


@pytest.fixture
def config():
    config_dir().mkdir(parents=True)
    return config_dir() / "config.yaml"


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("runtime: 'claude'  # mine\r\n# end\r\n", "runtime: codex  # mine\r\n# end\r\n"),
        ("runtime: # none yet\nrepair: 2\n", "runtime: codex # none yet\nrepair: 2\n"),
        ("# runtime: claude\nrepair: 2", "# runtime: claude\nrepair: 2\nruntime: codex\n"),
    ],
)
def test_only_the_runtime_changes(config, tmp_path, codec, before, after):
    (tmp_path / "dotfile").write_bytes(before.encode(codec))
    config.symlink_to(tmp_path / "dotfile")
    save_runtime("codex")
    assert (tmp_path / "dotfile").read_bytes() == after.encode(codec)


def test_a_file_that_cannot_be_edited_by_the_line_is_left_alone(config):
    config.write_text("{repair: 2}\n")
    with pytest.raises(UsageError, match="Add `runtime: codex`"):
        save_runtime("codex")
    assert config.read_text() == "{repair: 2}\n"


def test_a_skipped_set_up_is_not_offered_again():
    assert is_first_start()
    mark_started()
    assert not is_first_start()
