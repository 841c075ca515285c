"""Telling which probe's output a text is, by the forms that the probes declare."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from rackvet.model.forms import Form
from rackvet.model.probe import Probe


def _at_line_start(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t]{{0,200}}(?![ \t])(?:{pattern})", re.MULTILINE)


class Recogniser:
    def __init__(self, probes: Iterable[Probe[Any]]) -> None:
        self.probes: dict[Form, list[str]] = {}  # several may read one form
        for probe in probes:
            for form in probe.forms:
                self.probes.setdefault(form, []).append(probe.name)
        self.digested = {form: _at_line_start(form.lines) for form in self.probes if form.digest}
        self._logs = {form: _at_line_start(form.lines) for form in self.probes if form.scattered and not form.digest}
        self._blocks = {f"form{n}": form for n, form in enumerate(self.probes) if not (form.scattered or form.digest)}
        self._block_lines = _at_line_start(
            "|".join(f"(?P<{n}>{form.lines})" for n, form in self._blocks.items()) or "(?!)"
        )

    def typed(self, command: str) -> Form | None:
        return next((f for f in self.probes if f.typed and not f.digest and re.match(f.typed, command[:500])), None)

    def is_output(self, text: str) -> bool:
        return any(lines.search(text) for lines in (self._block_lines, *self._logs.values()))

    def is_mostly_output(self, text: str) -> bool:
        known = sum(1 for lines in (self._block_lines, *self._logs.values()) for _ in lines.finditer(text))
        return 2 * known > text.count("\n")

    def outputs(self, text: str) -> Iterator[tuple[Form, str]]:
        """One output runs up to the first line of another. A log's parser gets all of the text."""
        yield from ((form, text) for form, lines in self._logs.items() if lines.search(text))
        current, start, margin = None, 0, 0
        for line in self._block_lines.finditer(text):
            form = self._blocks[line.lastgroup or ""]
            if form is current:
                continue
            if current:
                yield current, _outdented(text[start : line.start()], margin)
                start = line.start()
            current, margin = form, len(line[0]) - len(line[0].lstrip(" "))
        if current:
            yield current, _outdented(text[start:], margin)


def _outdented(text: str, margin: int) -> str:
    return re.sub(rf"(?m)^ {{1,{margin}}}", "", text) if margin else text
