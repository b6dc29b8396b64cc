"""Laying a task's inputs out as links, so that what it writes beside them stays its own; and ending such a task."""

import os
import re
import shutil
from contextlib import suppress
from itertools import permutations

from steps.attempt import LOG, WORK, Attempt, Outcome, Staging
from steps.companions import is_companion, is_index, is_part
from steps.files import files_below
from steps.folders import remove_tree
from steps.outputs import collect_outputs

# An input folder is copied up to this size, and an index that was not declared up to this: a tool may write to it.
_SMALL_FOLDER_BYTES, _SMALL_INDEX_BYTES = 1 << 30, 64 << 20
_UNSAFE = re.compile(r"[^\w@%+=:,./-]")


def plain_name(name: str) -> str:
    """Return a name with an underscore for each character that a shell would act on."""
    return _UNSAFE.sub("_", name)


def stage(attempt: Attempt) -> dict[str, str]:
    """Make an attempt's staged files. Return the file that each one stands for."""
    if not (staging := attempt.staging) or not (staging.links or staging.texts):
        return {}
    if os.path.isdir(staging.folder) and os.listdir(staging.folder):
        remove_tree(staging.folder)
    links: dict[str, str] = {}
    copied: set[str] = set()
    declared = _with_declared_indexes(staging.links) if staging.is_beside_inputs else staging.links
    for name, source in (_companions(staging, attempt) | declared).items():
        # `find` does not enter a link, so a folder is a real one.
        if os.path.isdir(source):
            for folder, _, _ in os.walk(source):
                os.makedirs(f"{staging.folder}/{name}{folder.removeprefix(source)}", exist_ok=True)
            files = {f"{staging.folder}/{name}/{file}": f"{source}/{file}" for file in files_below(source)}
            is_small = sum(map(os.path.getsize, files.values())) <= _SMALL_FOLDER_BYTES
        else:
            files = {f"{staging.folder}/{name}": source}
            is_small = name not in declared and os.path.getsize(source) <= _SMALL_INDEX_BYTES
        links |= files
        copied.update(files if is_small or staging.copies else ())
    for folder in {staging.folder, *map(os.path.dirname, links)}:
        os.makedirs(folder, exist_ok=True)
    for link, source in links.items():
        (shutil.copy2 if link in copied else os.symlink)(source, link)
    for name, text in staging.texts.items():
        with open(f"{staging.folder}/{name}", "wb") as file:
            file.write(os.fsencode(text))
    return links


def _with_declared_indexes(links: dict[str, str]) -> dict[str, str]:
    """Add a link beside its data for each index that lies elsewhere. Files of one name are paired in their order."""
    folders: dict[str, dict[str, list[str]]] = {}
    for folder, name in map(os.path.split, links):
        folders.setdefault(name.partition(".")[0], {}).setdefault(name, []).append(folder)
    added: dict[str, str] = {}
    for alike in folders.values():
        for data, index in permutations(alike, 2):
            if is_index(index, data) or is_part(index, data):
                lacking = [folder for folder in alike[data] if folder not in alike[index]]
                apart = [folder for folder in alike[index] if folder not in alike[data]]
                if apart and lacking and len(apart) != len(lacking):
                    raise OSError(0, f"its inputs have {len(lacking)} of {data} for {len(apart)} of {index}")
                added |= {
                    f"{to}/{index}": links[f"{at}/{index}"] for to, at in zip(lacking, apart, strict=False)
                }
    return links | added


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
            if belongs and plain_name(other) not in outputs and os.path.isfile(f"{folder}/{other}"):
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
