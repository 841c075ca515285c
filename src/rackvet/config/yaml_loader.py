"""YAML with limits, and with only the types that JSON has, so that a runbook can be stored."""

from typing import Any

import yaml

MAX_DEPTH = 32
MAX_VALUES = 20_000  # with aliases expanded

_TAG = "tag:yaml.org,2002:"


class Refused(Exception):
    def __init__(self, mark: Any, message: str) -> None:
        super().__init__(message)
        self.line: int = mark.line + 1


class Loader(yaml.SafeLoader):
    """Keys, dates and words such as `on` and `no` stay text, as they were written."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._depth = self._values = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        before = self._values
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Refused(event.start_mark, f"nested deeper than the limit of {MAX_DEPTH} levels")
        if getattr(event, "tag", None) not in (None, f"{_TAG}str"):
            raise Refused(event.start_mark, "tags such as !vault are not supported; put quotes round a leading !")
        node: Any = super().compose_node(parent, index)
        self._depth -= 1

        if isinstance(event, yaml.AliasEvent):
            self._values += self._sizes.get(node, MAX_VALUES)  # with no size yet, it is inside itself
        else:
            self._values += 1 + len(getattr(event, "value", "")) // 100  # or an alias could repeat a long text
            self._sizes[node] = self._values - before
        if self._values > MAX_VALUES:
            raise Refused(event.start_mark, f"over the limit of {MAX_VALUES:,} values, with aliases expanded")

        is_key = isinstance(parent, yaml.MappingNode) and index is None
        if is_key and not isinstance(node, yaml.ScalarNode):
            raise Refused(event.start_mark, "a key has to be text; put quotes round a value that starts with {{")
        if isinstance(node, yaml.ScalarNode) and _is_text(node, is_key):
            node.tag = f"{_TAG}str"
        return node


def _is_text(node: yaml.ScalarNode, is_key: bool) -> bool:
    kind = node.tag.removeprefix(_TAG)
    if is_key:
        return kind != "merge"
    if kind == "bool":
        return node.value.lower() not in ("true", "false")
    return kind not in ("int", "float", "null") or len(node.value) > 64
