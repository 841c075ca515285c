// Node sets as operators type them: n[03-05,09],n20!n04. A set is a test of a name, so its size costs nothing.

function inRanges(ranges, number) {
  return ranges.split(",").some((range) => {
    const [low, high = low, step = 1] = range.split(/[-/]/).map(Number);
    return low <= number && number <= high && (number - low) % step === 0;
  });
}

function pattern(term) {
  const parts = term.split(/\[([\d,/-]+)\]/); // text and ranges in turn
  const literal = (text) => text.replace(/[^\w*]/g, "\\$&").replace(/\*+/g, ".*");
  const expression = new RegExp(`^${parts.map((part, at) => (at % 2 ? "(\\d+)" : literal(part))).join("")}$`, "i");
  return (name) => Boolean(expression.exec(name)?.slice(1).every((digits, at) => inRanges(parts[2 * at + 1], Number(digits))));
}

function nodeSet(text) {
  const operators = { ",": (a, b) => a || b, "!": (a, b) => a && !b, "&": (a, b) => a && b, "^": (a, b) => a !== b };
  const terms = [...`,${text}`.matchAll(/([,!&^])((?:\[[^\]]*\]|[^,!&^])+)/g)].map(([, sign, term]) => [operators[sign], pattern(term)]);
  return (name) => terms.reduce((isIn, [operator, fits]) => operator(isIn, fits(name)), false);
}

