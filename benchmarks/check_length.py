"""How long the built-in checks are: python -m benchmarks.check_length

A check's length is that of its function and of every function, class and constant in rackvet_checks that only it
uses, such as its probe and parser. Blank lines between definitions and imports are not counted.
"""

import ast
import sys
from collections import Counter
from pathlib import Path
from statistics import median


def definitions(root):
    """Each top-level definition's length and the definitions that it names, by module and name; and the checks."""
    found, checks = {}, []
    for path in root.rglob("*.py"):
        module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        body = ast.parse(path.read_text()).body
        imports = {
            a.asname or a.name: (n.module, a.name) for n in body if isinstance(n, ast.ImportFrom) for a in n.names
        }
        for node in body:
            decorators = getattr(node, "decorator_list", [])
            length = node.end_lineno - min(each.lineno for each in (node, *decorators)) + 1
            used = set(names_in(node, module, imports))
            target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", node)
            if name := getattr(target, "name", None) or getattr(target, "id", None):
                found[module, name] = length, used
            if any(isinstance(call, ast.Call) and ast.unparse(call.func).endswith("check") for call in decorators):
                checks.append((module, name))
    return found, checks


def names_in(node, module, imports):
    for each in ast.walk(node):
        if isinstance(each, ast.Name):
            yield imports.get(each.id, (module, each.id))
        elif isinstance(each, ast.Attribute) and getattr(each.value, "id", None) in imports:
            yield ".".join(imports[each.value.id]), each.attr


def reached(start, found):
    seen, pending = set(), [start]
    while pending:
        if (name := pending.pop()) in found and name not in seen:
            seen.add(name)
            pending += found[name][1]
    return seen


def main():
    found, checks = definitions(Path(sys.argv[1] if sys.argv[1:] else "plugins/rackvet_checks"))
    uses = {check: reached(check, found) for check in checks}
    users = Counter(name for names in uses.values() for name in names)
    lengths = {check: sum(found[name][0] for name in names if users[name] == 1) for check, names in uses.items()}
    for check in sorted(checks, key=lengths.get):
        print(f"{lengths[check]:5} {found[check][0]:5}  {'.'.join(check)}")
    own = median(found[check][0] for check in checks)
    print(f"{len(checks)} checks. The median is {median(lengths.values())} lines, and {own} for the function alone.")


if __name__ == "__main__":
    main()
