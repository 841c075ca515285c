"""Makes the README's pictures from one run of the demo: `make pictures`."""

import io
import os
import pty
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from playwright.sync_api import sync_playwright
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from tests.support.browser import launch
from tests.support.commands import PROGRAM
from tests.support.required import CHECKOUT

IMAGES = CHECKOUT / "docs" / "images"
COLUMNS = 112
# Background, text, and ANSI's eight colours.
COLOURS = "161b22 e4e8ee 161b22 ff7478 55c58a eeb042 86b2ff b899f5 5ccfd8 e4e8ee"


def demo_on_a_terminal(page):
    """What it prints there, colours included."""
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "COLUMNS": str(COLUMNS)}
    with subprocess.Popen([PROGRAM, "demo", "-o", page], stdout=terminal, env=environment) as demo:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how a terminal says that its other end has closed
            while chunk := os.read(screen, 65536):
                shown += chunk
    assert demo.returncode == 0, "the demo failed"
    return shown.decode().replace("\r\n", "\n")


def as_svg(shown):
    background, text, *ansi = (tuple(bytes.fromhex(colour)) for colour in COLOURS.split())
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    console.print(Text.from_ansi(shown.rstrip()))
    svg = console.export_svg(title="rackvet demo", theme=TerminalTheme(background, text, ansi), unique_id="t")
    return re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)  # they would be fetched from the web


def as_png(path):
    with sync_playwright() as playwright:
        page = launch(playwright).new_page(viewport={"width": 1240, "height": 800}, offline=True)
        page.goto(path.as_uri())
        return page.screenshot(full_page=True)


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.html"
        (IMAGES / "terminal.svg").write_text(as_svg(demo_on_a_terminal(report)))
        (IMAGES / "report.png").write_bytes(as_png(report))
