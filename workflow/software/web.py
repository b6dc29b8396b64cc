"""Fetching a file over HTTP, and telling it from the other things that a server may answer with."""

import asyncio
import gzip
import os
import re
import shutil
import string
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import quote, urljoin, urlsplit

import aiohttp
from yarl import URL

from workflow.model.names import download_name

_MOST_REDIRECTS = 20
_BLOCK = 1 << 16
_GZIP = b"\x1f\x8b"
_GZIP_ENDINGS = (".gz", ".bgz", ".bgzf", ".tgz", ".svgz", ".bam", ".bcf", ".tbi", ".csi", ".rds", ".rdata")
# The encodings that are not undone, each with the ending of a file that is meant to have it.
_OTHER_ENCODINGS = {"br": ".br", "zstd": ".zst", "deflate": ".zz", "compress": ".z"}
_PAGE = re.compile(rb"<(!doctype\s+html|html|head|body)\b", re.IGNORECASE)
_PASSWORD_FIELD = re.compile(rb"""type\s*=\s*["']?password""", re.IGNORECASE)
_PAGE_ENDING = re.compile(r"\.[sx]?html?$")
_DATA_ENDING = re.compile(r"\.(?!(php|aspx?|jsp|f?cgi|pl|do)$)[a-z]\w*$")


class AnswerError(Exception):
    """The server answered with something other than the file. `wait` is the seconds that it asked for."""

    def __init__(self, message: str, is_final: bool = True, wait: float = 0) -> None:
        super().__init__(message)
        self.is_final, self.wait = is_final, wait


def fetch(
    url: str, file: str, watch: Callable[[int, int | None], None], silence: float, has_checksum: bool
) -> str | None:
    """Try once to copy an address to a file. If it redirects to FTP, return that address instead."""
    headers = asyncio.run(_get(url, file, watch, silence))
    if isinstance(headers, str):
        return headers
    name = download_name(url).lower()
    try:
        _decode(file, name, headers)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise ConnectionError("it was cut short, or its compression is damaged") from None
    if not has_checksum and "html" in headers.get("Content-Type", "").lower() and _is_stand_in(file, name):
        raise AnswerError(
            "the server sent a web page, such as a login form, in place of the file: give the file's direct "
            "address, or add #sha256=HEX to this one if the page is what you want"
        )
    return None


async def _get(
    url: str, file: str, watch: Callable[[int, int | None], None], silence: float
) -> Mapping[str, str] | str:
    """Save the body as it is sent, and return its headers; or return the FTP address that it is at."""
    async with aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=silence, sock_read=silence),
        trust_env=True,
        auto_decompress=False,
        headers={"Accept-Encoding": "identity"},
    ) as session:
        for _ in range(_MOST_REDIRECTS):
            # A signed address must reach the server as it was written.
            exact = URL(quote(url, safe=string.punctuation, errors="surrogateescape"), encoded=True)
            async with session.get(exact, allow_redirects=False) as answer:
                if answer.status in (301, 302, 303, 307, 308) and "Location" in answer.headers:
                    url = _redirected(url, answer.headers["Location"])
                    if urlsplit(url).scheme == "ftp":
                        return url
                    continue
                if answer.status != 200:
                    raise _refusal(answer)
                watch(0, answer.content_length)
                with open(file, "wb") as sink:
                    async for block in answer.content.iter_any():
                        sink.write(block)
                        watch(sink.tell(), answer.content_length)
                return answer.headers
    raise AnswerError(f"the server redirected it {_MOST_REDIRECTS} times, and never sent the file")


def _redirected(url: str, location: str) -> str:
    """Return the address that a redirect names. A password goes along only to the same server."""
    old, new = urlsplit(url), urlsplit(target := urljoin(url, location))
    if new.scheme not in ("http", "https", "ftp"):
        raise AnswerError(f"the server redirected it to {new.scheme}://, which wf does not follow")
    if (new.scheme, new.netloc) == (old.scheme, old.netloc.rpartition("@")[2]):
        return target.replace(new.netloc, old.netloc, 1)
    return target


def _refusal(answer: aiohttp.ClientResponse) -> AnswerError:
    if answer.status == 404:
        return AnswerError("the server has no such file")
    message = f"the server answered {answer.status} {answer.reason or ''}".strip()
    if answer.status in (401, 403):
        message += "; a password or signature may be missing, or have expired"
    elif answer.status < 400:
        message += ", and not with the file"
    is_passing = answer.status in (202, 408, 429) or answer.status >= 500
    return AnswerError(message, not is_passing, seconds_to_wait(answer.headers))


def seconds_to_wait(headers: Mapping[str, str]) -> float:
    """Return what Retry-After asks for, or 0. A date is held against the server's own clock."""
    asked = headers.get("Retry-After", "").strip()
    if asked.isdecimal():
        return float(asked)
    with suppress(ValueError, OverflowError):
        if then := parsedate_tz(asked):
            now = parsedate_tz(headers.get("Date", ""))
            return max(0, mktime_tz(then) - (mktime_tz(now) if now else time.time()))
    return 0


def _decode(file: str, name: str, headers: Mapping[str, str]) -> None:
    """Undo compression that the server added. Many also call a stored .gz file encoded, and that one is kept."""
    encoding = headers.get("Content-Encoding", "").strip().lower()
    if encoding in _OTHER_ENCODINGS and not name.endswith(_OTHER_ENCODINGS[encoding]):
        raise AnswerError(f"the server compressed it with {encoding}, unasked: download it yourself")
    with open(file, "rb") as raw:
        if raw.read(2) != _GZIP:
            return
        raw.seek(0)
        is_meant = name.endswith(_GZIP_ENDINGS) or "gzip" in headers.get("Content-Type", "")
        with gzip.open(raw) as plain:
            if encoding in ("gzip", "x-gzip") and (not is_meant or plain.peek(2).startswith(_GZIP)):
                os.unlink(file)
                with open(file, "wb") as sink:
                    shutil.copyfileobj(plain, sink)
            elif "Content-Length" not in headers and "Transfer-Encoding" not in headers:
                # Nothing else shows whether the connection closed early.
                while plain.read(_BLOCK):
                    pass


def _is_stand_in(file: str, name: str) -> bool:
    """Return whether a file is a web page although its name is that of data, or is a page that asks for a password."""
    with open(file, "rb") as source:
        start = source.read(_BLOCK)
    is_page = start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<") and _PAGE.search(start)
    if not is_page or _PAGE_ENDING.search(name):
        return False
    return bool(_DATA_ENDING.search(name) or _PASSWORD_FIELD.search(start))
