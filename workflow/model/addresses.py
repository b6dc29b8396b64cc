"""What an address holds besides a file's place: credentials, which are never stored or shown, and a checksum.

Fingerprints hold addresses as `without_secrets` leaves them, so its rules must not change without a migration.
"""

import re
from typing import NamedTuple

_HIDDEN = "***"
# A colon may also begin a port, and an @ the digest of an image.
_USERINFO = re.compile(r'(?<=://)([^/:\s?#"]*)(:(?!\d+[?#])[^/\s"]*)?@(?!sha256:)')
# In a text, a query ends at a quote, a space or the next address.
_QUERY = re.compile(r"""\?((?:(?![,;|]\w+://|'(?:[\s,\]]|$))[^\s"\\#<>]| (?=[^\s?/&"]*&\w))+)""")
_SECRET = re.compile(
    r"(x-(amz|goog|oss)-)?(signature|credential|security-token)|sig|hmac|jwt|passw(or)?d|(client_)?secret"
    r"|((access|auth|api|private|download)[_-]?)?token|api[_-]?key|temp_url_sig"
)
# These are renewed with a secret. Without one they may tell files apart.
_WITH_SECRET = re.compile(
    r"x-(amz|goog|oss)-(algorithm|date|expires|signedheaders)|(aws|oss)accesskeyid|googleaccessid"
    r"|key-pair-id|policy|exp|expiry|(temp_url_)?expires([_-]?(at|in))?|se"
)
# The rest of an Azure signature, whose version is `sv`.
_WITH_AZURE = re.compile(r"s(v|t|p|r|s|rt|i|ip|pr|koid|ktid|kt|ke|ks|kv)")
_CHECKSUM = re.compile(r"#((?:sha|md|blake|crc|checksum)[\w-]*)=([^#/]*)$", re.IGNORECASE)


class Checksum(NamedTuple):
    """The hash that a file must have, in lower case."""

    algorithm: str
    value: str


def split_checksum(url: str) -> tuple[str, Checksum | None]:
    """Return an address without an ending such as `#sha256=HEX`, and that checksum."""
    if found := _CHECKSUM.search(url):
        return url[: found.start()], Checksum(found[1].lower(), found[2].lower())
    return url, None


def without_secrets(text: str) -> str:
    """Return a text whose addresses have no password, token or signature. Renewing one gives the same text."""
    if "://" not in text:
        return text
    return "\n".join(map(_clean_line, text.split("\n")))


def secrets_in(text: str) -> list[str]:
    """Return the passwords, tokens and signatures of a text's addresses, each with the mark that it goes with."""
    users = [
        f"{(one[2] or '')[1:] or one[1]}@"
        for one in _USERINFO.finditer(text)
        if _hide_userinfo(one) != one[0]
    ]
    pairs = [
        pair for query in _QUERY.findall(text.partition("://")[2]) for pair in query.split("&") if "=" in pair
    ]
    return users + [pair for pair in pairs if _SECRET.fullmatch(pair.partition("=")[0].lower())]


def _clean_line(line: str) -> str:
    before, mark, after = line.partition("://")
    return _USERINFO.sub(_hide_userinfo, before + mark + _QUERY.sub(_drop_signature, after))


def _hide_userinfo(found: re.Match[str]) -> str:
    """Keep a user's name, since users may see different files, unless it is a token."""
    user, password = found.groups()
    is_web = found.string[max(0, found.start() - 8) : found.start()].lower().endswith(("http://", "https://"))
    if is_web and password in (None, ":", ":x-oauth-basic"):
        return f"{_HIDDEN}@"
    return f"{user}:{_HIDDEN}@" if password else found[0]


def _drop_signature(found: re.Match[str]) -> str:
    pairs = [(pair.partition("=")[0].lower(), pair) for pair in found[1].split("&")]
    keys = {key for key, pair in pairs if "=" in pair}
    if not any(map(_SECRET.fullmatch, keys)):
        return found[0]
    rules = [_SECRET, _WITH_SECRET, *([_WITH_AZURE] if {"sig", "sv"} <= keys else [])]
    kept = [pair for key, pair in pairs if not any(rule.fullmatch(key) for rule in rules)]
    return f"?{'&'.join(kept)}" if kept else ""
