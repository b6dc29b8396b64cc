"""Paths and URLs as a pipeline names them."""

import os
import re
from urllib.parse import unquote

from steps.files import digest_of
from workflow.model.names import encode

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def is_url(text: str) -> bool:
    return "://" in text and _URL.match(text) is not None


def locate(path: str, base: str) -> str:
    """The absolute path. `..` is resolved as the system does it, which matters after a link."""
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
    joined = os.path.join(base, os.path.expanduser(path) if path.startswith("~/") else path)
    above, dots, below = f"{joined}/".rpartition("/../")
    return os.path.normpath(os.path.join(os.path.realpath(above + dots), below) if dots else joined)


def without_password(url: str) -> str:
    return re.sub(r"^(\w+://[^/:@]*):[^/]*@", r"\1@", url)


def download_path(own: str, url: str) -> str:
    """It keeps its name, because tools go by the ending."""
    name = unquote(url.partition("?")[0].rstrip("/").rpartition("/")[2])
    return f"{own}/downloads/{digest_of(without_password(url).encode())}/{encode(name) or 'download'}"
