import pytest

from support.needs import missing
from support.repos import Repo


def pytest_addoption(parser):
    parser.addoption(
        "--real", action="store_true", help="also run the slow tests, and those of real programs"
    )


def pytest_configure(config):
    # The snapshots of the tests that are left out look unused. With --real, an unused one still fails.
    if not config.getoption("--real"):
        config.option.warn_unused_snapshots = True


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--real"):
        config.hook.pytest_deselected(items=[item for item in items if _is_costly(item)])
        items[:] = [item for item in items if not _is_costly(item)]


def _is_costly(item):
    return item.get_closest_marker("real") or item.get_closest_marker("slow")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def own_folders(tmp_path_factory, monkeypatch):
    """Keep every test away from the developer's own settings and runs."""
    root = tmp_path_factory.mktemp("xdg")
    for name in ("CONFIG", "STATE", "CACHE"):
        monkeypatch.setenv(f"XDG_{name}_HOME", str(root / name.lower()))


@pytest.fixture
def make_repo(tmp_path):
    return lambda files, name="project": Repo.create(tmp_path / name, files)


@pytest.fixture(scope="session", params=["bwrap", "landlock"])
def backend(request):
    """Each Linux sandbox in turn, proven by its probe."""
    import anyio

    from verilane.contracts.errors import SandboxUnavailableError
    from verilane.host.backends import select_backend

    try:
        return anyio.run(select_backend, request.param)
    except SandboxUnavailableError as error:
        missing(error.message)
