"""The params of the last run, each with how sure its value is."""

import os
import shlex
from dataclasses import dataclass

from workflow.report.provenance import Provenance, without_credentials


@dataclass
class Setting:
    name: str
    value: str
    source: str
    type: str = "text"
    help: str = ""


def settings_of(provenance: Provenance) -> list[Setting]:
    """Only what was typed is recorded. The others are read again, and say so."""
    last, plan = provenance.invocation, provenance.plan
    settings = {name: Setting(name, value, "--set") for name, value in last.params.items()}
    for name, param in plan.declaration.params.items() if plan else ():
        assert plan
        words = [word.removeprefix(f"{plan.folder}/") for word in param.words]
        value = shlex.join(words) if param.type == "list" else "".join(words)
        files = [os.path.basename(file) for file in (last.params_file, last.pipeline) if file]
        setting = settings.setdefault(
            name, Setting(name, value, f"{' or '.join(files)}, read for this report")
        )
        setting.type, setting.help = param.type, param.help
    for setting in settings.values():
        setting.value = without_credentials(setting.value)
    return list(settings.values())
