"""Who hears of a broken role in config.yaml."""

import anyio
import pytest

from support.model_calls import configure
from verilane.contracts.config import UserConfig
from verilane.contracts.errors import UsageError
from verilane.policy.settings import load_user_config
from verilane.runs.doctor import _Configured, _user_config


@pytest.mark.parametrize(
    "roles", [{"odd": {"descripton": "x"}}, {"reviewer": None}, {"a b": {}}, ["odd"], "odd"]
)
def test_the_other_settings_hold_and_doctor_names_the_fault(roles):
    configure(roles=roles, deny=["*.lock"])
    assert (load_user_config().deny, load_user_config().roles) == (["*.lock"], None)
    found = anyio.run(_user_config, _Configured(UserConfig(), []), {})
    assert found.status == "fault" and "`roles" in found.detail


@pytest.mark.parametrize(
    "settings",
    [
        {"roles": {"deny": ["*.lock"]}},
        {"roles": {"odd": {"description": "x", "forbid": ["execute"]}}},
        {"roles": {"odd": {}}, "repair": "often"},
    ],
)
def test_no_other_setting_is_set_aside_with_them(settings):
    configure(**settings)
    with pytest.raises(UsageError, match=r"deny|forbid|repair"):
        load_user_config()
