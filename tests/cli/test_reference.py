import runpy
from pathlib import Path

from pairsift.setting_sources import key_of, variable_of
from tests.cli.test_settings import COMMANDS, FIELDS

SCRIPT = Path(__file__).parents[2] / "docs/reference.py"
PAGE = SCRIPT.with_suffix(".md").read_text(encoding="utf-8")


def test_the_reference_is_up_to_date():
    assert runpy.run_path(str(SCRIPT))["render"]() == PAGE, "run `python docs/reference.py`"


def test_the_reference_has_every_command_flag_and_setting():
    for name, command in COMMANDS.items():
        section = PAGE.split(f"\n## {name}\n")[1].split("\n## ")[0]
        flags = {flag for one in command.params for flag in one.opts if flag.startswith("--")} - {"--config"}
        assert f"```sh\npairsift {name}" in section
        assert [flag for flag in flags if f"`{flag}`" not in section and f"`{flag} " not in section] == []
    assert [name for name in FIELDS if f"| `{variable_of(name)}` | `{key_of(name)}` |" not in PAGE] == []
