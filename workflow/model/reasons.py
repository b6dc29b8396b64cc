"""Why a task runs again: the difference of two manifests."""

import re

from workflow.model.errors import abbreviate
from workflow.model.manifest import UNKNOWN, name_of
from workflow.model.records import Manifest

_DIGEST = re.compile(r" ?#[0-9a-f]{32}")
_FILE = re.compile(r'("(?:[^"\\]|\\.)*") #([0-9a-f]{32})')
_FILTERS = re.compile(r'( \| (lines|(join|flag)\("[^"]*"\)))+$')


def differences(old: Manifest, new: Manifest) -> list[str]:
    """What is not known yet is not a difference."""
    changed = [label for label in {**new, **old} if new.get(label) not in (old.get(label), UNKNOWN)]
    if "script" in changed:
        # Its placeholders came and went with it.
        changed = [
            label for label in changed if not label.startswith("${{") or (label in old and label in new)
        ]
    return [_explain(label, old.get(label), new.get(label)) for label in changed]


def _explain(label: str, old: str | None, new: str | None) -> str:
    name = name_of(label)
    if label == "script":
        return "the script changed"
    if label.startswith("code "):
        return f"the code in {label.removeprefix('code ')} changed"
    if label.startswith("after ") and old and new:
        return f"{label.removeprefix('after ')} ran, and this comes after it"
    if old is None or new is None:
        return f"{name} was {'added' if old is None else 'removed'}"
    if (olds := dict(_FILE.findall(old))) and len(news := dict(_FILE.findall(new))) + len(olds) > 2:
        changes = {
            "the content of {} changed": [file for file in news if olds.get(file, news[file]) != news[file]],
            "it gained {}": [file for file in news if file not in olds],
            "it lost {}": [file for file in olds if file not in news] if news else [],
        }
        if told := [text.format(abbreviate(files)) for text, files in changes.items() if files]:
            return f"{name}: {', and '.join(told)}"
    before, now = (_FILTERS.sub("", _DIGEST.sub("", text)) for text in (old, new))
    if before == now and not _DIGEST.search(new):
        before, now = old, new
    if before == now and before.endswith(" items"):
        return f"{name}: some of its {now} changed"
    if before == now:
        return f"{name}: the content of {now} changed"
    return f"{name} changed from {before} to {now}"
