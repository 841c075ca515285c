// The heat map, the filters and the drill-down. The address holds the whole view, and the page is drawn from it.

const WORST_FIRST = ["fail", "unknown", "warn", "pass", "skip"];
const MARKS = { fail: "F", unknown: "?", warn: "w", silenced: "s" };
const PAGE_ROWS = 32; // only these are ever in the document, however large the cluster is
const FILTERS = { search: "search", status: "status", only: "check" }; // the control for each part of the address

const isProblem = (status) => status !== "pass" && status !== "skip";
const worstFirst = (a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status);
const shade = (result) => (result.silenced ? "silenced" : result.status);
const count = (number) => number.toLocaleString("en");

function sentence(result) {
  const figures = ["observed", "expected"].filter((name) => result[name]).map((name) => `${name} ${result[name]}`);
  const subject = result.summary.startsWith(`${result.subject} `) ? "" : result.subject;
  const text = [result.whole, subject, result.summary].filter(Boolean).join(": ");
  return figures.length ? `${text} (${figures.join(", ")})` : text;
}

function searchable(result) {
  return { ...result, text: isProblem(result.status) ? `${result.check} ${sentence(result)}`.toLowerCase() : "" };
}

function rowOf(name, status, profile, found, evidence) {
  return { name, status, profile, evidence, results: found.sort(worstFirst), text: `${name} ${profile}`.toLowerCase() };
}

const data = JSON.parse(byId("data").textContent);
const results = data.results.map(([check, status, subject, summary, observed, expected, silenced, finding]) => (
  searchable({ check, status, subject, summary, observed, expected, silenced, finding })
));
// What is about the cluster, a rack or a switch has a row of its own, and shows on each node that it affects.
const wide = data.wide.map(([number, whole, names, evidence]) => (
  searchable({ ...results[number], whole, evidence, names: names && new Set(names) })
));
const wideProblems = wide.filter((result) => isProblem(result.status)).sort(worstFirst);
const nodes = data.nodes.map(([name, status, profile, numbers, evidence]) => {
  const shared = wideProblems.filter((result) => result.names?.has(name) ?? true);
  return rowOf(name, status, profile, [...numbers.map((number) => results[number]), ...shared], evidence);
});
const cluster = rowOf("(cluster)", wide.sort(worstFirst)[0]?.status, "", wide, []);
const everyName = [...new Set([...nodes.map(({ name }) => name), ...wide.flatMap(({ names }) => [...names ?? []])])];
const worstOf = (node) => node.results[0] ?? node;
const nodesWorstFirst = [...nodes].sort((a, b) => worstFirst(worstOf(a), worstOf(b)) || worstFirst(a, b));
const findings = all("#findings .finding");
let matching = [];
let drawn = {};

// The address

const view = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const linkTo = (changes) => `#${new URLSearchParams(Object.entries({ ...view(), ...changes }).filter(([, value]) => value))}`;

function go(changes, { replace = false } = {}) {
  const link = linkTo(changes);
  if (link !== linkTo({})) history[replace ? "replaceState" : "pushState"](null, "", link === "#" ? location.href.split("#")[0] : link);
  draw();
}

function draw() {
  const [before, now] = [drawn, view()];
  const differs = (...parts) => !before.isDrawn || parts.some((part) => before[part] !== now[part]);
  drawn = { ...now, isDrawn: true };
  if (differs(...Object.keys(FILTERS), "page")) drawFiltered(now);
  if (differs("sheet")) showSheet(now.sheet);
  if (differs("node")) showNode(now.node);
  if (differs("node", "check")) showCheck(now.check);
}

// Filters

// A word that is a node set names nodes, and any of them will do. Every other word has to be found.
function readSearch(search) {
  const terms = search.toLowerCase().replace(/--\w+=/g, "").replace(/\s*,\s*/g, ",").split(/\s+/).filter(Boolean);
  const sets = new Map(terms.map((term) => [term, everyName.filter(nodeSet(term))]));
  const named = [...sets.values()].flat();
  return { named: named.length ? new Set(named) : null, words: terms.filter((term) => !sets.get(term).length) };
}

// The filter picks results. The map shows the nodes that have one, and the list the findings that have one.
function picker({ search = "", status, only }) {
  const { named, words } = readSearch(search);
  const isNamed = (row, { names }) => !named || (row === cluster ? !names || [...named].some((name) => names.has(name)) : named.has(row.name));
  return (row) => {
    const among = row.results.filter((result) => !only || result.check === only);
    const own = among.find((result) => row === cluster || !result.whole); // as the totals count it
    if (status && !isProblem(status) && own?.status !== status) return [];
    return among.filter((result) => (
      (!status || (status === "problem" ? isProblem(result.status) : result.status === status))
      && isNamed(row, result)
      && words.every((word) => row.text.includes(word) || result.text.includes(word))
    ));
  };
}

function drawFiltered(now) {
  for (const [part, id] of Object.entries(FILTERS)) {
    if (byId(id).value !== (now[part] ?? "")) byId(id).value = now[part] ?? "";
  }
  const pick = picker(now);
  const picked = new Map([cluster, ...nodes].map((row) => [row, pick(row)]));
  const chosen = new Set([...picked.values()].flat());
  const numbers = new Set([...chosen].map((result) => result.finding));
  matching = nodesWorstFirst.filter((node) => picked.get(node).length);
  const names = new Set(matching.map(({ name }) => name));

  findings.forEach((finding, number) => { finding.hidden = !numbers.has(number); });
  for (const part of all("[data-node]")) part.hidden = !names.has(part.dataset.node) && names.size < nodes.length;
  const hidden = findings.filter((finding) => finding.hidden).length;
  byId("filtered-findings").textContent = hidden ? `The filter hides ${hidden} of ${findings.length} findings.` : "";
  all("#tiles a").forEach((tile, position) => tile.classList.toggle("left-out", !names.has(nodes[position].name)));
  showRows(Number(now.page) || 1, wide.filter((result) => chosen.has(result)).length > 0);
}

// The heat map

function nodeLink(node, check, properties, ...children) {
  const href = `#${new URLSearchParams({ node: node.name, check })}`;
  return element("a", { href, tabIndex: -1, ariaLabel: properties.title ?? null, ...properties }, children);
}

function drawTiles() {
  const tiles = byId("tiles");
  tiles.hidden = nodes.length <= PAGE_ROWS;
  tiles.classList.toggle("many", nodes.length > 1024);
  for (const node of nodes) {
    const { status, whole } = worstOf(node);
    const title = `${node.name}: ${node.status}${whole ? `; ${whole}: ${status}` : ""}`;
    tiles.append(nodeLink(node, "", { className: whole && status !== node.status ? `${status} wide` : node.status, title }));
  }
  setTabStop(tiles, tiles.firstChild);
  makeGrid(tiles, () => {
    const rows = new Map();
    for (const tile of tiles.children) rows.set(tile.offsetTop, [...rows.get(tile.offsetTop) ?? [], tile]);
    return [...rows.values()];
  });
}

function drawColumnHeads() {
  const head = (properties, only, status, label) => {
    const onclick = () => go({ search: "", status, only, page: "" });
    return element("th", { scope: "col" }, element("button", { tabIndex: -1, onclick, ...properties }, label));
  };
  const heads = data.checks.map(({ id }) => {
    const hasProblem = (row) => row.results.some((result) => result.check === id && isProblem(result.status));
    const troubled = nodes.filter(hasProblem).length;
    const isTroubled = troubled || hasProblem(cluster);
    const properties = { className: isTroubled ? "troubled" : "", title: `Nodes with a problem: ${count(troubled)}` };
    return head(properties, id, isTroubled ? "problem" : "", troubled ? `${id} (${count(troubled)})` : id);
  });
  const corner = head({ className: "corner" }, "", "", "All");
  byId("heat").append(element("thead", {}, element("tr", {}, corner, heads)), element("tbody", {}));
  makeGrid(byId("heat"), () => all("#heat tr").map((row) => all("a, button", row)));
}

function heatRow(node) {
  const cells = data.checks.map(({ id }) => {
    const result = node.results.find((found) => found.check === id);
    if (!result) return nodeLink(node, "", { title: `${node.name}, ${id}: no result` });
    const title = `${node.name}, ${id}: ${shade(result)}\n${sentence(result)}`;
    const className = shade(result) + (result.whole && node !== cluster ? " wide" : "");
    return nodeLink(node, id, { className, title }, MARKS[shade(result)]);
  });
  const head = { scope: "row", className: isProblem(node.status) ? node.status : "" }; // on a phone its cell may be out of sight
  return element("tr", {}, element("th", head, nodeLink(node, "", {}, node.name)), cells.map((cell) => element("td", {}, cell)));
}

function showRows(wanted, withCluster) {
  const pages = Math.ceil(matching.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(Math.floor(wanted), pages));
  const first = (page - 1) * PAGE_ROWS;
  const rows = matching.slice(first, first + PAGE_ROWS);
  byId("heat").tBodies[0].replaceChildren(...(withCluster ? [cluster, ...rows] : rows).map(heatRow));
  setTabStop(byId("heat"), document.querySelector("#heat :focus") ?? document.querySelector("#heat tbody a"));
  const among = matching.length < nodes.length ? ` that match, out of ${count(nodes.length)}` : "";
  byId("shown").textContent = rows.length
    ? `Nodes ${count(first + 1)} to ${count(first + rows.length)} of ${count(matching.length)}${among}, worst first`
    : "No node matches";
  byId("copy-matching").hidden = !rows.length;
  for (const [id, to] of [["previous", page - 1], ["next", page + 1]]) {
    Object.assign(byId(id), { hidden: nodes.length <= PAGE_ROWS, disabled: to < 1 || to > pages, onclick: () => go({ page: to > 1 && to }) });
  }
}

// The drill-down

function badge(status) {
  return element("span", { className: `badge ${status}` }, status);
}

function paragraph(text, className) {
  const parts = text.split(/`([^`]+)`/).map((part, position) => (position % 2 ? element("code", {}, part) : part));
  return element("p", { className }, parts);
}

function probePanel(probe, among, node) {
  const tags = { marked: "mark", line: "span", gap: "i" };
  const lines = probe.lines.map(([kind, text]) => element(tags[kind], {}, `${text}\n`));
  const from = probe.node === node.name ? "" : ` from ${probe.node}`;
  return element(
    "details",
    { className: "probe", open: probe.tells || !among.some(({ tells }) => tells) },
    element("summary", {}, `Evidence${from}: ${probe.probe}, ${probe.outcome}`),
    lines.length > 0 && element("p", { className: "quiet source" }, `This is ${probe.source}.`),
    probe.notes.map((note) => paragraph(note, "note")),
    lines.length > 0 && element("pre", { className: "output" }, lines),
    probe.stderr && element("pre", {}, `stderr:\n${probe.stderr}`),
    probe.command && element("details", {}, element("summary", {}, "Command"), element("pre", {}, probe.command)),
  );
}

// A result about many nodes has its own evidence. The node's results share theirs.
function checkPanel(node, check, found) {
  const panels = (probes = []) => probes.map((probe) => probePanel(probe, probes, node));
  const own = node.evidence.filter((probe) => probe.check === check.id);
  const probes = [...own, ...found.flatMap((result) => result.evidence ?? [])];
  const witness = node === cluster ? probes[0]?.node ?? (nodes.find(({ name }) => found[0].names?.has(name)) ?? nodes[0])?.name : node.name;
  const note = probes.length ? "To see it in full, with the peers' values:" : "This page does not hold the evidence. To see it:";
  const listed = (results) => results.length > 0 && element("ul", {}, results.map((result) => element("li", {}, `${result.status}: ${sentence(result)}`)));
  const onclick = (event) => {
    event.preventDefault();
    go({ check: view().check === check.id ? "" : check.id });
  };
  const panel = element(
    "details",
    {},
    element("summary", { onclick }, badge(found[0].status), element("b", {}, ` ${check.id} `), found[0].summary, found[0].silenced && " (silenced)"),
    element(
      "div",
      {},
      listed(found.filter((result) => !result.whole)),
      panels(own),
      found.filter((result) => result.whole).map((result) => [listed([result]), panels(result.evidence)]),
      element("h3", {}, "Rule"),
      (check.rule || "See the runbook.").split("\n\n").map((text) => paragraph(text, "quiet")),
      check.params && element("p", { className: "quiet" }, `Parameters: ${check.params}`),
      data.run && witness && [
        element("p", { className: "quiet" }, note),
        element("pre", { className: "command" }, `rackvet explain ${data.run} ${witness} ${check.id}${probes.length ? " --full" : ""}`),
      ],
    ),
  );
  panel.dataset.check = check.id;
  return panel;
}

function showNode(name) {
  const node = [...nodes, ...(wide.length ? [cluster] : [])].find((row) => row.name === name);
  if (!node) return byId("drill").close();
  const panels = [...new Set(node.results.map((result) => result.check))].map((id) => (
    checkPanel(node, data.checks.find((known) => known.id === id) ?? { id }, node.results.filter((result) => result.check === id))
  ));
  byId("drill-title").replaceChildren(badge(node.status), ` ${node.name} `, element("span", { className: "tag" }, node.profile));
  byId("drill-body").replaceChildren(...panels);
  addCopyButtons(byId("drill-body"));
  if (!byId("drill").open) byId("drill").showModal();
  byId("drill").scrollTop = 0;
}

function showCheck(check) {
  for (const panel of byId("drill-body").children) panel.open = panel.dataset.check === check;
  document.querySelector("#drill[open] #drill-body > [open]")?.scrollIntoView({ block: "nearest" });
}

function showSheet(name) {
  const sheets = all("#certificate details");
  for (const sheet of sheets) sheet.open = sheet.dataset.node === name || (!name && sheets.length <= 4);
  sheets.find((sheet) => sheet.dataset.node === name)?.scrollIntoView({ block: "nearest" });
}

// Starting

for (const [part, id] of Object.entries(FILTERS)) {
  // Typing is one step for the Back button, however many keys it takes.
  byId(id).addEventListener("input", () => go({ [part]: byId(id).value, page: "" }, { replace: part === "search" && "search" in view() }));
}
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#node="]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault(); // so that the filter stays
  go(Object.fromEntries(new URLSearchParams(link.hash.slice(1))));
});
for (const sheet of all("#certificate details")) {
  sheet.firstElementChild.onclick = (event) => {
    event.preventDefault();
    const wasOpen = sheet.open;
    go({ sheet: wasOpen ? "" : sheet.dataset.node });
    sheet.open = !wasOpen;
  };
}
byId("reset").onclick = () => go({ search: "", status: "", only: "", page: "" });
byId("copy-matching").onclick = (event) => copy(matching.map(({ name }) => name).join(","), event.target);
byId("copy-link").onclick = (event) => copy(location.href, event.target);
byId("drill").onclose = () => byId("drill").open || go({ node: "", check: "" });
addEventListener("popstate", draw);
addEventListener("hashchange", draw);

for (const part of all("search, #nodes .card[hidden]")) part.hidden = false;
addCopyButtons(document);
drawTiles();
drawColumnHeads();
draw();
