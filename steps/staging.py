"""Laying a task's inputs out as links, so that what it writes beside them stays its own; and ending such a task."""

import os
import re
import shutil
from contextlib import suppress

from steps.attempt import LOG, WORK, Attempt, Outcome, Staging
from steps.companions import is_companion, is_index, is_part
from steps.files import files_below
from steps.folders import remove_tree
from steps.outputs import collect_outputs

_UNSAFE = re.compile(r"[^\w@%+=:,./-]")


def plain_name(name: str) -> str:
    """Return a name with an underscore for each character that a shell would act on."""
    return _UNSAFE.sub("_", name)


def stage(attempt: Attempt) -> dict[str, str]:
    """Make an attempt's staged files. Return where each link leads."""
    if not (staging := attempt.staging) or not (staging.links or staging.texts):
        return {}
    if os.path.isdir(staging.folder) and os.listdir(staging.folder):
        remove_tree(staging.folder)
    links: dict[str, str] = {}
    for name, source in (_companions(staging, attempt) | staging.links).items():
        # `find` does not enter a link, so a folder is a real one, with a link for each file.
        if os.path.isdir(source):
            for folder, _, _ in os.walk(source):
                os.makedirs(f"{staging.folder}/{name}{folder.removeprefix(source)}", exist_ok=True)
            links.update(
                (f"{staging.folder}/{name}/{file}", f"{source}/{file}") for file in files_below(source)
            )
        else:
            links[f"{staging.folder}/{name}"] = source
    for folder in {staging.folder, *map(os.path.dirname, links)}:
        os.makedirs(folder, exist_ok=True)
    for link, source in links.items():
        os.symlink(source, link)
    for name, text in staging.texts.items():
        with open(f"{staging.folder}/{name}", "wb") as file:
            file.write(os.fsencode(text))
    return links


def _companions(staging: Staging, attempt: Attempt) -> dict[str, str]:
    """Return links for the files beside the inputs that belong to them, but for any that the task is to write."""
    found: dict[str, str] = {}
    listings: dict[str, dict[str, list[str]]] = {}
    outputs = {os.path.basename(path) for one in attempt.outputs.values() for path in one.files or [one.path]}
    for name, source in staging.links.items() if staging.is_beside_inputs else ():
        folder, data = os.path.split(source)
        if folder not in listings:
            listings[folder] = {}
            with suppress(OSError):
                for other in os.listdir(folder):
                    listings[folder].setdefault(other.partition(".")[0], []).append(other)
        for other in listings[folder].get(data.partition(".")[0], ()):
            belongs = is_companion(other, data) or is_index(other, data) or is_part(other, data)
            if belongs and plain_name(other) not in outputs and not os.path.isdir(f"{folder}/{other}"):
                found[f"{os.path.dirname(name)}/{plain_name(other)}"] = f"{folder}/{other}"
    return found


def add_logs(attempt: Attempt) -> None:
    for name in attempt.staging.logs if attempt.staging else ():
        with (
            suppress(OSError),
            open(f"{attempt.folder}/{name}", "rb") as part,
            open(f"{attempt.folder}/{LOG}", "ab") as log,
        ):
            shutil.copyfileobj(part, log)


def is_success(staging: Staging, code: int) -> bool:
    return code >= 0 if staging.succeeds_with is None else code in staging.succeeds_with


def collect_staged_outputs(attempt: Attempt, code: int) -> Outcome:
    """Do as `collect_outputs` does, for an attempt that has `staging`."""
    staging, work = attempt.staging, f"{attempt.folder}/{WORK}"
    assert staging
    if staging.wdl_outputs:
        from steps.wdl.outputs import collect

        return collect(attempt, code)
    beside = {f"{staging.folder}/{os.path.dirname(name)}" for name in staging.links}
    for path in (path for one in attempt.outputs.values() for path in one.files or [one.path]):
        for written in (f"{folder}/{os.path.basename(path)}" for folder in beside):
            if os.path.isfile(written) and not (os.path.islink(written) or os.path.lexists(f"{work}/{path}")):
                os.rename(written, f"{work}/{path}")
    return collect_outputs(work, attempt)
