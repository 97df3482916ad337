import re
from pathlib import Path

import pytest

from tendril_bot.domain import Refusal
from tendril_bot.settings import Settings, load_settings, variable_name

ROOT = Path(__file__).parents[1]


def as_written(default):
    if isinstance(default, tuple):
        return ",".join(default)
    return "" if default is None else str(default).lower() if isinstance(default, bool) else str(default)


def test_the_manual_lists_every_setting_with_its_default():
    rows = re.findall(r"^\| `([A-Z_]+)` \| (?:`(.*?)` )?\|", (ROOT / "docs/configuration.md").read_text("utf-8"), re.M)
    assert sorted(rows) == sorted(
        (variable_name(name), as_written(field.default)) for name, field in Settings.model_fields.items()
    )


@pytest.mark.parametrize("variable", ["TENDRIL_ALLOWED_HOSTS", "TENDRIL_PRIVATE_HOSTS"])
def test_a_host_that_could_match_nothing_is_refused(variable, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for mistake in ("10.0.0.0/8", ".example.com", "*example.com"):
        monkeypatch.setenv(variable, f"good.test, {mistake}")
        with pytest.raises(Refusal, match=f"{variable}.*{re.escape(mistake)}' is not a host"):
            load_settings()
    monkeypatch.setenv(variable, "https://API.example.com/v1, *.example.org:8443")
    hosts = getattr(load_settings(), variable.removeprefix("TENDRIL_").lower())
    assert hosts == ("api.example.com", "*.example.org:8443")


@pytest.mark.parametrize("typed", ["~/data", "$HOME/data", "${HOME}/data"])
def test_the_data_folder_may_be_written_as_in_a_shell(typed, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Settings(data_dir=typed).data_dir == tmp_path.resolve() / "data"
