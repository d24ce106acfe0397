import pytest

from verilane.display.asking import request_lines
from verilane.runtimes.channel import Channel


@pytest.fixture
def asked(monkeypatch):
    """What the approver gets, of which the events repeat only a part."""
    seen, permit = [], Channel.permit

    async def noting(self, permission):
        seen.append((permission.whole, ["".join(line) for line in request_lines(permission)]))
        return await permit(self, permission)

    monkeypatch.setattr(Channel, "permit", noting)
    return seen
