"""Makes the README's two pictures from a real run of the quickstart pipeline. It needs chromium."""

import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
import termios
from contextlib import suppress
from io import StringIO
from pathlib import Path

from playwright.sync_api import sync_playwright
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

HERE = Path(__file__).resolve().parent
PIPELINE = HERE.parent.parent / "pipelines/quickstart/pipeline.yaml"
WF = Path(sys.executable).with_name("wf")
COLUMNS = 90


def frames_of_a_run(folder: str) -> list[Text]:
    """Each state of the live table, as a terminal got it."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, COLUMNS))
    env = {"PATH": os.environ["PATH"], "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    process = subprocess.Popen([WF, "run", PIPELINE], cwd=folder, env=env, stdin=theirs, stderr=theirs)
    os.close(theirs)
    written = b""
    with suppress(OSError):
        while chunk := os.read(ours, 1 << 16):
            written += chunk
    if process.wait():
        sys.exit(written.decode())
    # A frame begins by erasing the one before.
    return [Text.from_ansi(frame.replace("\r", "")) for frame in written.decode().split("\x1b[2K")]


def terminal_page(frames: list[Text]) -> str:
    busy = [frame for frame in frames if re.search(r"^align +pool +\d+ +[1-9] +[1-9]", frame.plain, re.M)]
    console = Console(record=True, width=COLUMNS, file=StringIO())
    console.print(Text("$ wf run pipelines/quickstart/pipeline.yaml"), busy[0], sep="\n")
    style = (
        "display: inline-block; margin: 0; padding: 16px 20px; font: 14px/1.4 'DejaVu Sans Mono', monospace"
    )
    page = f'<pre style="{style}; color: {{foreground}}; background: #1f2731">{{code}}</pre>'
    return console.export_html(theme=MONOKAI, inline_styles=True, code_format=page)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        frames = frames_of_a_run(folder)
        subprocess.run([WF, "report"], cwd=folder, check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 800}, offline=True)
        page.set_content(terminal_page(frames))
        page.locator("pre").screenshot(path=HERE / "run.png")
        page.goto(Path(folder, "report.html").as_uri())
        height = page.evaluate("document.getElementById('results').offsetTop")
        page.screenshot(
            path=HERE / "report.png", full_page=True, clip={"x": 0, "y": 0, "width": 1000, "height": height}
        )


if __name__ == "__main__":
    main()
