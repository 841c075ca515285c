// Copy buttons, and moving about a grid of links with the arrow keys. Text from the run only ever becomes a text node.

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(3).filter(Boolean));
  return made;
}

// navigator.clipboard is absent from a page that is served over plain HTTP, as on most management networks.
function copy(text, button) {
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", put);
  const isDone = document.execCommand("copy");
  document.removeEventListener("copy", put);
  byId("copied").textContent = isDone ? `Copied ${text}` : "The browser refused to copy";
  button.classList.toggle("done", isDone);
  setTimeout(() => button.classList.remove("done"), 1500);
}

function addCopyButtons(within) {
  for (const part of all("pre.command, .remedy code, [data-copy]", within)) {
    const text = part.dataset.copy ?? part.textContent;
    const button = element("button", { type: "button", className: "copy", title: "Copy", ariaLabel: `Copy ${text}` });
    button.onclick = () => copy(text, button);
    part.append(button);
  }
}

// The whole grid is one stop of the Tab key. `rowsOf` gives its links and buttons, row by row.
function makeGrid(grid, rowsOf) {
  grid.addEventListener("focusin", (event) => setTabStop(grid, event.target));
  grid.addEventListener("keydown", (event) => {
    const rows = rowsOf();
    const row = rows.findIndex((stops) => stops.includes(event.target));
    const column = rows[row].indexOf(event.target);
    const moves = {
      ArrowLeft: [row, column - 1], ArrowRight: [row, column + 1], ArrowUp: [row - 1, column], ArrowDown: [row + 1, column],
      Home: [row, 0], End: [row, rows[row].length - 1],
    };
    if (!(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [down, across] = moves[event.key];
    rows[down]?.[across]?.focus();
  });
}

function setTabStop(grid, stop) {
  for (const old of all('[tabindex="0"]', grid)) old.tabIndex = -1;
  if (stop) stop.tabIndex = 0;
}

