// The page of a comparison: totals, the list of threads, and one thread side by side.

const comparison = pageData();
const SIDES = { recorded: "Recorded", replayed: "Replayed" };
const STATUSES = ["changed", "failed", "same"];
const withStatus = (status) => comparison.threads.filter((thread) => thread.status === status);

/** The tokens, cost and score of both sides. A side that does not exist is null. */
function figuresView(both, scoreTitle) {
  const sides = Object.keys(SIDES).map((side) => both[side]);
  const row = (title, text) =>
    h("tr", h("th", { scope: "row" }, title), sides.map((side) => h("td", side ? text(side) : "–")));
  const hasScore = sides.some((side) => side?.score != null);
  return h(
    "table.figures",
    h("tr", h("td"), Object.values(SIDES).map((name) => h("th", { scope: "col" }, name))),
    row("Tokens in", ({ usage }) => usage.input_tokens.toLocaleString("en")),
    row("Tokens out", ({ usage }) => usage.output_tokens.toLocaleString("en")),
    row("Cost", ({ cost }) => (cost === null ? "unknown" : dollars(cost))),
    hasScore && row(scoreTitle, ({ score }) => score?.toLocaleString("en", { maximumFractionDigits: 3 }) ?? "–"),
  );
}

function sumsPane() {
  const stopped = comparison.threads.filter((thread) => thread.stopped).length;
  const figures = figuresView(comparison.totals, `Mean score of ${count(comparison.scored, "thread")}`);
  const remark = stopped > 0 && h("p.muted", `${count(stopped, "replay")} stopped early. Only the tokens used by then are counted.`);
  return pane("sums", "Totals", null, h("div.stack", figures, remark));
}

const whereFirst = ({ difference }) => difference && `Turn ${difference.turn}, at ${difference.place}`;

function writtenView(side, written) {
  const name = h("span.side-name", `${SIDES[side]} `);
  if (!written) return h(`div.${side}`, h("small.muted.origin", name, "nothing"));
  const { place, message, path, value } = written;
  const card = message ? messageView(message) : h("div.card", h("span.who.text", path.join(" › ")), tree(value));
  return h(`div.${side}`, h("small.muted.origin", name, place), card);
}

function turnView(thread, { rows, was_replayed: wasReplayed }, number) {
  const first = thread.difference.turn === number && rows.find((row) => row.differs);
  const rowView = (row) =>
    h(
      row.differs && wasReplayed ? "div.pair.differs" : "div.pair",
      row === first && h("span.mark", "First difference"),
      writtenView("recorded", row.recorded),
      wasReplayed && writtenView("replayed", row.replayed),
    );
  return [h("h3", facts(`Turn ${number}`, !wasReplayed && "not replayed")), rows.map(rowView)];
}

function threadView(thread) {
  const note = (status, title, text) => h(`div.card.${tone(status)}`, h("span.who.text", title), said(text));
  const { difference, error, stopped, played, turns } = thread;
  return [
    h("div.line", pill(thread.status), h("b.text.grow", thread.name)),
    error && note("failed", "Error", error),
    difference && note("changed", `First difference · ${whereFirst(thread)}`, difference.text),
    stopped && !error && stopped !== difference?.text && note("changed", "The replay stopped early", stopped),
    thread.status === "same" && h("p", "The replay did what the recording did."),
    figuresView(thread, "Score"),
    played.length > 0 && h("p.muted.text", `Answered from the recording: ${played.join(", ")}`),
    turns.length > 0 && h("div.pair.names", Object.values(SIDES).map((name) => h("b", name))),
    turns.map((turn, index) => turnView(thread, turn, index + 1)),
  ];
}

const threadBody = scroller("thread-body");
const entries = new Map(STATUSES.flatMap(withStatus).map((thread) => [thread, entryView(thread)]));
const noMatch = h("p.empty", "No thread matches.");
const search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search", oninput: filterThreads });
const statusButtons = new Map(STATUSES.map((status) => [status, statusButton(status)]));

function entryView(thread) {
  function onclick() {
    chooseThread(thread);
    threadBody.scrollIntoView({ block: "nearest" });
  }
  return h(
    "button.entry",
    { onclick },
    h("div.line", h("b.grow.cut", thread.name), pill(thread.status)),
    h("div.muted.cut", facts(whereFirst(thread), thread.title)),
  );
}

function chooseThread(chosen) {
  entries.forEach((entry, thread) => entry.setAttribute("aria-current", thread === chosen));
  fill(threadBody, chosen ? threadView(chosen) : h("p.empty", "There was no thread to compare."));
  threadBody.scrollTop = 0;
}

function statusButton(status) {
  const isQuiet = withStatus("same").length === comparison.threads.length;
  const button = h("button", { "aria-pressed": isQuiet === (status === "same") }, `${withStatus(status).length} ${status}`);
  button.onclick = () => {
    button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") !== "true");
    filterThreads();
  };
  return button;
}

function filterThreads() {
  const wanted = search.value.toLowerCase();
  entries.forEach((entry, thread) => {
    const text = facts(entry.textContent, thread.difference?.text, thread.stopped, thread.error).toLowerCase();
    entry.hidden = statusButtons.get(thread.status).getAttribute("aria-pressed") !== "true" || !text.includes(wanted);
  });
  noMatch.hidden = [...entries.values()].some((entry) => !entry.hidden);
}

const choices = h("div.choices.line.wrap", [...statusButtons.values()], search);
document.body.append(
  h("header.bar.line", h("span.brand", "stepgraph"), h("div.heading.grow", h("h1", comparison.summary)), themeButton()),
  h(
    "main.comparison",
    sumsPane(),
    pane("listing", "Threads", null, choices, h("div.scroll", [...entries.values()], noMatch)),
    pane("sides", "Thread", null, threadBody),
  ),
);
filterThreads();
chooseThread(entries.keys().next().value);
