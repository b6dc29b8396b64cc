"""Reading a file of a pipeline's own text, in any language."""

from workflow.model import limits
from workflow.model.errors import Position, user_error


def read_source(path: str, named_at: Position | None, if_too_large: str | None = None) -> str:
    """Return a file's text. `named_at` is blamed if it cannot be opened; `if_too_large` is the hint for that error."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limits.YAML_BYTES + 1)
    except OSError as error:
        raise user_error(f"cannot read {path}: {error.strerror}", named_at) from None
    except UnicodeDecodeError:
        raise user_error("this file is not UTF-8 text", Position(path), "save it as UTF-8") from None
    except ValueError:
        raise user_error(f"{path!r} is not a file name", named_at) from None
    if len(text) > limits.YAML_BYTES:
        message = f"this file is over the limit of {limits.YAML_BYTES >> 20} MiB"
        raise user_error(message, Position(path), if_too_large)
    return text
