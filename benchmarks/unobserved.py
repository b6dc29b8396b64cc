"""`wf` with no observer and no record of what tasks use: the baseline for what observing costs."""

from workflow.cli import main
from workflow.engine.attempts import AttemptMaker
from workflow.reuse.versions import Versions

for owner, method in ((AttemptMaker, "outset"), (AttemptMaker, "_observing_for"), (Versions, "prepare")):
    assert hasattr(owner, method)
    setattr(owner, method, lambda *_: None)
main()
