"""A traceback of the user's code, without wf's own frames."""

import importlib
import os

_STEPS = os.path.dirname(os.path.dirname(__file__))
_OURS = (
    f"{_STEPS}/python/",
    f"{_STEPS}/iterate/",
    "<frozen importlib.",
    "<frozen runpy>",
    importlib.__file__,
)


def users_traceback(error: BaseException) -> str:
    import traceback

    report = traceback.TracebackException.from_exception(error)
    chain = [report]
    for link in chain:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        chain += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    return "".join(report.format())
