// The heat map, the filters and the drill-down. Text from the run only ever becomes a text node.

const WORST_FIRST = ["fail", "unknown", "warn", "pass", "skip"];
const MARKS = { fail: "F", unknown: "?", warn: "w", silenced: "s" };
const PAGE_ROWS = 32; // only these are ever in the document, however large the cluster is

const byId = (id) => document.getElementById(id);
const isProblem = (status) => status !== "pass" && status !== "skip";
const worstFirst = (a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status);
const shade = (result) => (result.silenced ? "silenced" : result.status);
const count = (number) => number.toLocaleString("en");
const linkTo = (node, check = "") => `#${new URLSearchParams({ node: node.name, check })}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

function sentence(result) {
  const figures = ["observed", "expected"].filter((name) => result[name]).map((name) => `${name} ${result[name]}`);
  const text = [result.subject, result.summary].filter(Boolean).join(": ");
  return figures.length ? `${text} (${figures.join(", ")})` : text;
}

const data = JSON.parse(byId("data").textContent);
const results = data.results.map(([check, status, subject, summary, observed, expected, silenced]) => (
  { check, status, subject, summary, observed, expected, silenced }
));
const nodes = data.nodes.map(([name, status, profile, numbers, evidence]) => {
  const own = numbers.map((number) => results[number]).sort(worstFirst);
  const problems = own.filter((result) => isProblem(result.status));
  const words = [name, profile, ...problems.map((result) => `${result.check} ${sentence(result)}`)];
  return { name, status, profile, evidence, problems, results: own, text: words.join("\n").toLowerCase() };
});
const nodesWorstFirst = [...nodes].sort(worstFirst);
const findings = [...document.querySelectorAll("#findings .finding")];
let matching = nodesWorstFirst;
let firstRow = 0;

// Filters

function applyFilters() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const check = byId("check").value;
  const status = byId("status").value;
  const hasWords = (text) => words.every((word) => text.includes(word));
  const hasStatus = (found) => !status || (status === "problem" ? isProblem(found) : found === status);
  const statusOf = (node) => (check ? node.results.find((result) => result.check === check) : node)?.status;

  matching = nodesWorstFirst.filter((node) => hasWords(node.text) && statusOf(node) && hasStatus(statusOf(node)));
  for (const finding of findings) {
    const about = finding.dataset;
    const text = `${about.nodes} ${finding.querySelector(".what").textContent}`.toLowerCase();
    finding.hidden = !(hasWords(text) && hasStatus(about.status) && (!check || about.checks.split(" ").includes(check)));
  }
  const hidden = findings.filter((finding) => finding.hidden).length;
  byId("filtered-findings").textContent = hidden ? `The filter hides ${hidden} of ${findings.length} findings.` : "";
  const kept = new Set(matching);
  [...byId("tiles").children].forEach((tile, position) => tile.classList.toggle("left-out", !kept.has(nodes[position])));
  showRows(0);
}

function setFilters(search, status, check) {
  Object.entries({ search, status, check }).forEach(([id, value]) => { byId(id).value = value; });
  applyFilters();
}

// The heat map

function drawTiles() {
  byId("tiles").hidden = nodes.length <= PAGE_ROWS;
  byId("tiles").classList.toggle("many", nodes.length > 1024);
  for (const node of nodes) {
    const title = `${node.name}: ${node.status}`;
    byId("tiles").append(element("a", { className: node.status, href: linkTo(node), title, tabIndex: -1 }));
  }
}

function drawColumnHeads() {
  const heads = data.checks.map(({ id }) => {
    const troubled = nodes.filter((node) => node.problems.some((result) => result.check === id)).length;
    const onclick = () => setFilters("", troubled ? "problem" : "", id);
    const title = `Nodes with a problem: ${count(troubled)}`;
    const label = troubled ? `${id} (${count(troubled)})` : id;
    return element("th", { scope: "col" }, element("button", { className: troubled ? "troubled" : "", title, onclick }, label));
  });
  byId("heat").append(element("thead", {}, element("tr", {}, element("th", {}), heads)), element("tbody", {}));
}

function heatRow(node) {
  const cells = data.checks.map(({ id }) => {
    const result = node.results.find((found) => found.check === id);
    if (!result) return element("td", { title: `${id}: no result for ${node.name}` });
    const title = `${node.name}, ${id}: ${shade(result)}\n${sentence(result)}`;
    const onclick = () => { location.hash = linkTo(node, id); };
    return element("td", { className: shade(result), title, onclick }, MARKS[shade(result)]);
  });
  return element("tr", {}, element("th", { scope: "row" }, element("a", { href: linkTo(node) }, node.name)), cells);
}

function showRows(first) {
  firstRow = first;
  const rows = matching.slice(first, first + PAGE_ROWS);
  byId("heat").tBodies[0].replaceChildren(...rows.map(heatRow));
  const among = matching.length < nodes.length ? ` that match, out of ${count(nodes.length)}` : "";
  byId("shown").textContent = rows.length
    ? `Nodes ${count(first + 1)} to ${count(first + rows.length)} of ${count(matching.length)}${among}, worst first`
    : "No node matches";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE_ROWS >= matching.length;
  byId("previous").hidden = byId("next").hidden = nodes.length <= PAGE_ROWS;
}

// The drill-down

function badge(status) {
  return element("span", { className: `badge ${status}` }, status);
}

function ruleParagraph(text) {
  const parts = text.split(/`([^`]+)`/).map((part, position) => (position % 2 ? element("code", {}, part) : part));
  return element("p", { className: "quiet" }, parts);
}

function probeParts(probe) {
  const command = element("details", {}, element("summary", {}, "Command"), element("pre", {}, probe.command));
  return [
    element("h4", {}, `Evidence: ${probe.probe}, ${probe.outcome}`),
    probe.command && command,
    probe.stdout && element("pre", {}, probe.stdout),
    probe.stderr && element("pre", {}, `stderr:\n${probe.stderr}`),
  ];
}

function checkPanel(node, check, found) {
  const probes = node.evidence.filter((probe) => check.probes.includes(probe.probe));
  const note = probes.length ? "To see it in full, with the peers' values:" : "This page does not hold the evidence. To see it:";
  return element(
    "details",
    {},
    element("summary", {}, badge(found[0].status), element("b", {}, ` ${check.id} `), found[0].summary, found[0].silenced && " (silenced)"),
    element(
      "div",
      {},
      element("ul", {}, found.map((result) => element("li", {}, `${result.status}: ${sentence(result)}`))),
      element("h4", {}, "Rule"),
      (check.rule || "See the runbook.").split("\n\n").map(ruleParagraph),
      check.params && element("p", { className: "quiet" }, `Parameters: ${check.params}`),
      probes.flatMap(probeParts),
      data.run && [
        element("p", { className: "quiet" }, note),
        element("pre", { className: "command" }, `rackvet explain ${data.run} ${node.name} ${check.id}`),
      ],
    ),
  );
}

function followLink() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const node = nodes.find(({ name }) => name === wanted.get("node"));
  if (!node) return byId("drill").close();
  const panels = new Map();
  for (const id of new Set(node.results.map((result) => result.check))) {
    const check = data.checks.find((known) => known.id === id) ?? { id, probes: [] };
    panels.set(id, checkPanel(node, check, node.results.filter((result) => result.check === id)));
  }
  byId("drill-title").replaceChildren(badge(node.status), ` ${node.name} `, element("span", { className: "tag" }, node.profile));
  byId("drill-body").replaceChildren(...panels.values());
  if (!byId("drill").open) byId("drill").showModal();
  const chosen = panels.get(wanted.get("check"));
  if (chosen) chosen.open = true;
  (chosen ?? byId("drill-body")).scrollIntoView();
}

for (const id of ["search", "status", "check"]) byId(id).addEventListener("input", applyFilters);
byId("reset").onclick = () => setFilters("", "", "");
byId("previous").onclick = () => showRows(firstRow - PAGE_ROWS);
byId("next").onclick = () => showRows(firstRow + PAGE_ROWS);
byId("drill").onclose = () => {
  if (!byId("drill").open) history.replaceState(null, "", location.href.split("#")[0]); // so that the same link opens it again
};
addEventListener("hashchange", followLink);

document.querySelectorAll("search, #nodes .card[hidden]").forEach((part) => { part.hidden = false; });
drawTiles();
drawColumnHeads();
applyFilters();
followLink();
