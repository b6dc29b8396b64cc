"""The journal's lines as bytes. Each ends with a checksum, so that damage costs only that line."""

import re
from zlib import crc32

import msgspec

from workflow.model.records import AnyLine, Result

_DECODER: msgspec.json.Decoder[AnyLine] = msgspec.json.Decoder(AnyLine)
_ENCODER = msgspec.json.Encoder()
_SUM = b',"sum":"'
_ENDING = _SUM + b'%08x"}\n'
_ENDING_BYTES = len(_ENDING % 0)
_LATER_HEADER = re.compile(rb'\{"is":"header","format":(?!1,)')
_LINE_START = re.compile(rb'(?=\{"is":")')


def encode(line: AnyLine) -> bytes:
    body = _ENCODER.encode(line)[:-1]
    return body + _ENDING % crc32(body)


def decode(text: bytes) -> AnyLine | None:
    """Return the line that this text holds, or None if it is damaged. The first release's lines have no checksum."""
    body, ending = text[:-_ENDING_BYTES], text[-_ENDING_BYTES:]
    has_sum = ending.startswith(_SUM)
    # A later format may be summed otherwise, and its header must still be understood.
    if has_sum and ending != _ENDING % crc32(body) and not _LATER_HEADER.match(text):
        return None
    try:
        line = _DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return line if has_sum or not isinstance(line, Result) or _is_coherent(line) else None


def salvage(text: bytes) -> list[AnyLine]:
    """Return the whole lines in damaged text, which may have lost the line break between two."""
    pieces = (piece[: piece.rfind(b"}") + 1] + b"\n" for piece in _LINE_START.split(text))
    return [line for piece in pieces if piece[-_ENDING_BYTES:].startswith(_SUM) and (line := decode(piece))]


def _is_coherent(result: Result) -> bool:
    members = (member for members in result.outputs.values() for member in members)
    paths = {f"out.{name}" for name in result.paths}
    return (
        result.outputs.keys() <= result.paths.keys()
        and all(member in result.files for member in members)
        and paths == {label for label in result.manifest if label.startswith("out.")}
    )
