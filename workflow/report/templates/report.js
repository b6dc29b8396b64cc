// The table of tasks. Only one page of it is in the document, and values only ever become text nodes.
const PAGE = 25;
const [TASK, STATE, LANE, HOST, BEGAN, WALL, CPU, PEAK, REPORTED, NOTE, ATTEMPT] = Array(11).keys();
const stored = JSON.parse(document.getElementById("rows").textContent);
const rows = typeof stored === "string" ? await unpacked(stored) : stored;
const section = document.getElementById("tasks");
const find = (selector) => section.querySelector(selector);

const two = (number) => String(Math.floor(number)).padStart(2, "0");
const duration = (s) =>
  s < 60 ? `${+s.toPrecision(3)}s`
  : s < 3600 ? `${Math.floor(s / 60)}m${two(s % 60)}s`
  : `${Math.floor(s / 3600)}h${two((s / 60) % 60)}m`;
const memory = (mb) => (mb < 1024 ? `${Math.round(mb)}M` : `${+(mb / 1024).toPrecision(3)}G`);
const moment = (seconds) => new Date(seconds * 1000).toLocaleString("sv");

function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// A task's name is a path, in which the key's cells are percent-encoded.
function decoded(name) {
  try {
    return name.includes("%") ? decodeURIComponent(name) : name;
  } catch {
    return name;
  }
}

const COLUMNS = [
  [TASK, "Task", "path", decoded], [STATE, "State"], [LANE, "Lane"], [HOST, "Host"], [BEGAN, "Began", "when", moment],
  [WALL, "Time", "n", duration], [CPU, "CPU time", "n", duration], [PEAK, "Memory", "n", memory],
  [REPORTED, "Reported"], [NOTE, "Why"],
].filter(([at]) => at <= STATE || rows.some((row) => row[at] !== null && row[at] !== ""));

let ordered = rows, chosen = rows, first = 0;

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function link(parent, path, textContent) {
  add(parent, "a", { href: `${section.dataset.root}/${path.split("/").map(encodeURIComponent).join("/")}`, textContent });
}

function draw(from) {
  first = from;
  const body = find("tbody"), last = Math.min(first + PAGE, chosen.length);
  body.replaceChildren();
  for (const row of chosen.slice(first, last)) {
    const line = add(body, "tr");
    for (const [at, , className = "", show = String] of COLUMNS) {
      const cell = add(line, "td", { className: at === STATE ? row[at] : className });
      const text = row[at] === null ? "" : show(row[at]);
      if (at === TASK && ["succeeded", "frozen", "outdated"].includes(row[STATE])) link(cell, `${row[TASK]}/`, text);
      else cell.textContent = text;
    }
    const cell = add(line, "td");
    if (row[LANE] || !["succeeded", "frozen"].includes(row[STATE])) link(cell, `.wf/attempts/${row[ATTEMPT]}/log`, "log");
  }
  const [a, b, all] = [first + 1, last, chosen.length].map((number) => number.toLocaleString("en"));
  find("output").value = last ? `${a} to ${b} of ${all}` : "no tasks";
  find("#previous").disabled = first === 0;
  find("#next").disabled = last === chosen.length;
}

function filter() {
  const words = find("input").value.toLowerCase().split(/\s+/).filter(Boolean);
  chosen = !words.length ? ordered : ordered.filter((row) => {
    row.text ??= [decoded(row[TASK]), row[STATE], row[LANE], row[HOST], row[REPORTED], row[NOTE]].join(" ").toLowerCase();
    return words.every((word) => row.text.includes(word));
  });
  draw(0);
}

function sort(heading, at, isNumber) {
  const sign = heading.ariaSort ? (heading.ariaSort === "ascending" ? -1 : 1) : isNumber ? -1 : 1;
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  ordered = [...rows].sort((a, b) => sign * (a[at] < b[at] ? -1 : a[at] > b[at] ? 1 : 0));
  filter();
}

// The apostrophe keeps a spreadsheet from taking text for a formula.
const csvCell = (value) =>
  typeof value === "string" ? `"${value.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"` : value ?? "";

function save() {
  const lines = chosen.map((row) => {
    const [step, ...key] = row[TASK].split("/");
    const began = row[BEGAN] && new Date(row[BEGAN] * 1000).toISOString();
    return [row[TASK], step, decoded(key.join("/")), ...row.slice(STATE, BEGAN), began, ...row.slice(WALL, ATTEMPT)]
      .map(csvCell).join(",");
  });
  const header = "task,step,key,state,lane,host,began,wall_seconds,cpu_seconds,peak_mb,reported,why";
  const file = new Blob(["\ufeff", [header, ...lines, ""].join("\r\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "tasks.csv" }).click();
}

for (const [at, textContent, className = ""] of COLUMNS) {
  const heading = add(find("thead tr"), "th", { className });
  add(heading, "button", { textContent, onclick: () => sort(heading, at, className === "n") });
}
add(find("thead tr"), "th");
find("input").oninput = filter;
find("#previous").onclick = () => draw(first - PAGE);
find("#next").onclick = () => draw(first + PAGE);
find("#export").onclick = save;
draw(0);
