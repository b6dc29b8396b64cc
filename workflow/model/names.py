"""How tasks and files are named. A task's name is the path of its results, so its encoding must never change."""

import os
import re
from collections.abc import Collection
from functools import lru_cache
from itertools import accumulate, chain
from urllib.parse import unquote

from steps.files import digest_of
from workflow.model.addresses import split_checksum, without_secrets

# A column of a sub-pipeline is named after the call, and then this: `qc:chunk`.
PRIVATE = ":"
# In a published folder: the list of its files; and a folder for one on its way in, if the results are on another disk.
SUMS, PUBLISHING = "SHA256SUMS", ".wf-publishing"
_UNSAFE = re.compile(r"^\.|[^\w.+,=@-]")
_LONGEST_BYTES = 200
_GIT_ADDRESS = re.compile(
    r"(git\+)?(?P<url>(https?|ssh|git|file)://[^/#]*/[^#]+|\w[\w.-]*@[\w.-]+:[^#]+)@(?P<revision>\w[^@#\s]*)(#(?P<path>.*))?"
)
MIRROR = "wf-mirror-"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


@lru_cache(maxsize=1 << 12)
def encode(cell: str) -> str:
    """Return a cell as one part of a path: unsafe characters are percent-encoded, and a long one is cut short."""
    encoded = _UNSAFE.sub(_escape, cell)
    raw = encoded.encode()
    if len(raw) <= _LONGEST_BYTES:
        return encoded
    return f"{raw[:100].decode(errors='ignore')}~{digest_of(raw)}"


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogateescape"))


def qualified(name: str, call: str, mark: str = ".") -> str:
    """Return the whole name of a step, table or param that is written in a call; or with PRIVATE, of a column."""
    return f"{call}{mark}{name}" if call else name


def with_callers(step: str) -> list[str]:
    """Return a step's name, after those of the calls that it is in: `qc` and `qc.trim`."""
    return list(accumulate(step.split("."), "{}.{}".format)) if "." in step else [step]


def task_name(step: str, key: tuple[str, ...]) -> str:
    return "/".join([step, *map(encode, key)])


def task_names(step: str, keys: Collection[tuple[str, ...]]) -> list[str]:
    """Return `task_name` for each key. Where no cell needs encoding, as is usual, that is seen at one look."""
    cells = list(chain.from_iterable(keys))
    text = f",{','.join(cells)}"
    if (
        not cells
        or not text.isascii()
        or ",." in text
        or _UNSAFE.search(text)
        or max(map(len, cells)) > _LONGEST_BYTES
    ):
        return [task_name(step, key) for key in keys]
    return [f"{step}/{cells}" for cells in map("/".join, keys)]


def is_within(name: str, target: str) -> bool:
    """Return whether a task's name is the target, or lies below it."""
    return name == target or name.startswith(f"{target}/")


def spellings(target: str) -> set[str]:
    """Return the names that a typed target may mean: as it is, and with its cells encoded."""
    step, *cells = target.rstrip("/").split("/")
    return {target.rstrip("/"), task_name(step, tuple(cells))}


def is_url(text: str) -> bool:
    return "://" in text and _URL.match(text) is not None


def is_s3(text: str) -> bool:
    return text.startswith("s3://")


def is_mirror(results: str) -> bool:
    """Return whether a results folder is this host's copy of one in S3."""
    return os.path.basename(os.path.dirname(results)).startswith(MIRROR)


def is_watched(url: str) -> bool:
    """Return whether an input is an object in S3 whose replacement counts. One with a checksum cannot be another."""
    return is_s3(url) and not split_checksum(url)[1]


def git_address(text: str) -> tuple[str, str, str] | None:
    """Return the repository, revision and path in `REPOSITORY@REVISION#PATH`, or None if the text is not of that form."""
    found = _GIT_ADDRESS.fullmatch(text)
    return (found["url"], found["revision"], found["path"] or "") if found else None


def is_wdl(text: str) -> bool:
    """Return whether a text names a WDL file, or with `#NAME` a task in one."""
    return re.search(r"\.wdl(#\w*)?$", text) is not None


def locate(path: str, base: str) -> str:
    """Return a path made absolute, or a URL as it is. `..` is resolved as the system does, after any link."""
    if is_url(path):
        return path
    if (
        "/." not in path
        and "//" not in path
        and path[:1].isalnum()
        and path[-1] != "/"
        and base[-1:] not in "/"
    ):
        return f"{base}/{path}"
    if is_url(base) and not path.startswith(("/", "~/")):
        scheme, _, rest = base.partition("://")
        return f"{scheme}://{os.path.normpath(f'{rest}/{path}')}"
    joined = os.path.join(base, os.path.expanduser(path) if path.startswith("~/") else path)
    above, dots, below = f"{joined}/".rpartition("/../")
    return os.path.normpath(os.path.join(os.path.realpath(above + dots), below) if dots else joined)


def without_password(url: str) -> str:
    return re.sub(r"^(\w+://[^/:@]*):[^/]*@", r"\1@", url)


def download_name(url: str) -> str:
    """Return the name of a URL's local file. It keeps its own, since tools go by the ending."""
    return _file_name(split_checksum(without_secrets(url))[0])


def download_path(own: str, url: str) -> str:
    """Return where a URL is downloaded to, below `own`. A new password or signature leads to the same place."""
    folder = digest_of(without_password(without_secrets(url)).encode())
    return f"{own}/downloads/{folder}{'-checked' if split_checksum(url)[1] else ''}/{download_name(url)}"


def first_release_download_path(own: str, url: str) -> str:
    """Return where the first release kept a URL's file. It knew neither signatures nor checksums."""
    return f"{own}/downloads/{digest_of(without_password(url).encode())}/{_file_name(url)}"


def _file_name(url: str) -> str:
    if is_s3(url):
        return encode(url.rstrip("/").rpartition("/")[2])
    return encode(unquote(url.partition("?")[0].rstrip("/").rpartition("/")[2])) or "download"
