// The gallery: which cards it shows, and what the reader does with them.
const PAGE = 48;
const data = JSON.parse(byId("data").textContent);
const items = await unpacked(data.items);
const decisions = new Decisions(data, items, showDecisions);
const views = new Views(data);
const digits = classKeys(data.classes);
const queues = {
  flagged: () => items.filter((item) => item.flagged),
  spot: () => items.filter((item) => item.turn >= 0).sort((one, other) => one.turn - other.turn),
  unflagged: () => items.filter((item) => item.runnerUp),
  copies: () => items.filter((item) => item.copyTurn >= 0).sort((one, other) => one.copyTurn - other.copyTurn),
  offTopic: () => items.filter((item) => item.offTopic),
  test: () => items.filter((item) => item.inTest),
  decided: () => items.filter((item) => isDecided(item)),
};
const isDecided = (item) => decisions.of(item.uid) !== null;
const copiesOf = Map.groupBy(queues.copies(), (item) => item.original);
const drawn = queues.spot();
const filter = { queue: Object.keys(queues).find((name) => queues[name]().length), given: "", suggested: "", undecided: false };
const isBlind = () => filter.queue === "spot";
let matching = [], cards = [], current = 0, enlarged = null;

async function unpacked(text) {
  const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const rows = await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
  return rows.map((item, number) => ({ ...item, number })).sort((one, other) => one.rank - other.rank);
}

function cardOf(item, view) {
  const copies = (copiesOf.get(item.original) ?? []).filter((other) => other !== item);
  return new Card(item, { blind: isBlind(), copies, view, decisions, act });
}

function showMore() {
  for (const item of matching.slice(cards.length, cards.length + PAGE)) {
    const card = cardOf(item, views.onCard(item)), place = cards.push(card) - 1;
    card.node.addEventListener("focusin", () => mark(place));
    byId("gallery").append(card.node);
  }
  byId("more").hidden = cards.length === matching.length;
  showDecisions();
}

function mark(place) {
  cards[current]?.node.classList.remove("current");
  cards[(current = place)]?.node.classList.add("current");
}

function goTo(place) {
  if (!matching[place]) return;
  while (place >= cards.length) showMore();
  mark(place);
  cards[place].node.focus({ preventScroll: true });
  cards[place].node.scrollIntoView({ block: "nearest" });
  if (byId("large").open) enlarge();
}

function enlarge() {
  enlarged = cardOf(matching[current], views.inFull(matching[current]));
  byId("large-card").replaceChildren(enlarged.node);
  if (!byId("large").open) byId("large").showModal();
  Object.assign(enlarged.part("view"), { tabIndex: -1, title: "" }).focus(); // So that the keys scroll a long text.
}

// The controls are always set from `filter`, so that they cannot disagree with the cards.
function setFilter(changes) {
  Object.assign(filter, changes);
  for (const role of ["given", "suggested"]) {
    byId(role).value = filter[role];
    if (byId(role).selectedIndex < 0) byId(role).value = filter[role] = "";
    byId(role).parentElement.hidden = isBlind();
  }
  keepInHistory({ filter });
  byId("undecided").checked = filter.undecided;
  byId("undecided").parentElement.hidden = filter.queue === "decided";
  byId("accept-shown").hidden = filter.queue !== "flagged";
  for (const tab of byId("queues").children) tab.ariaPressed = tab.value === filter.queue;
  for (const part of document.querySelectorAll("[data-queue]")) part.hidden = part.dataset.queue !== filter.queue;
  const fits = (item) => isBlind() || ["given", "suggested"].every((role) => ["", item[role]].includes(filter[role]));
  const isHidden = (item) => filter.undecided && filter.queue !== "decided" && isDecided(item);
  matching = queues[filter.queue]().filter((item) => fits(item) && !isHidden(item));
  cards = [];
  byId("gallery").replaceChildren();
  showMore();
  const open = Math.max(0, matching.findIndex((item) => !isDecided(item)));
  while (open >= cards.length && matching.length) showMore();
  mark(open);
}

function showDecisions() {
  const decided = decisions.all(), pending = decisions.pending().length;
  const elsewhere = decided.filter(({ uid }) => !decisions.items.has(uid)).length;
  for (const card of [...cards, enlarged]) card?.show();
  for (const tab of byId("queues").children) {
    const size = tab.value === "decided" ? decided.length : queues[tab.value]().length;
    tab.lastElementChild.textContent = count(size);
    tab.hidden = !size && !["flagged", "decided"].includes(tab.value);
  }
  byId("extent").textContent = [
    `Showing ${count(cards.length)} of ${count(matching.length)}; ${count(matching.filter(isDecided).length)} decided.`,
    pending ? `Not yet downloaded: ${count(pending)}.` : "",
    elsewhere ? `The download also has ${count(elsewhere)} from this page as it was before the last run.` : "",
  ].join(" ");
  byId("download").textContent = `Download corrections (${count(decided.length)})`;
  byId("download").disabled = !decided.length;
  byId("undo").disabled = !decisions.steps.length;
  byId("unstored").hidden = !decisions.denied && !decisions.unstored.size;
  showSpotCheck(drawn, decisions);
}

function undo() {
  goTo(matching.indexOf(decisions.undo()));
}

function act(action, item, afterwards = () => {}) {
  const decide = (choice) => {
    decisions.decide([[item, choice]]);
    afterwards();
  };
  const chosen = () => decisions.all().map(({ choice }) => choice).filter(Boolean);
  mark(matching.indexOf(item));
  if (action === "view") enlarge();
  else if (action === "clear") decisions.decide([[item, null]]);
  else if (action === "other") pickClass([...new Set([...data.classes, ...chosen()])], decide);
  else if (action === "remove") decide(REMOVE);
  else {
    const label = { keep: item.given, accept: cards[current].suggested }[action] ?? digits.get(action);
    if (label) decide(label);
  }
}

function isInSight(node) {
  const { top, bottom, height } = node.getBoundingClientRect(), below = byId("tools").getBoundingClientRect().bottom;
  const shown = Math.min(bottom, innerHeight) - Math.max(top, below);
  return byId("large").open || shown >= 0.9 * Math.min(height, innerHeight - below);
}

function advance() {
  const open = matching.findIndex((item, place) => place > current && !isDecided(item));
  goTo(filter.queue === "decided" || open < 0 ? current + 1 : open);
}

document.onkeydown = (event) => {
  const action = actionOf(event), step = { next: 1, previous: -1 }[action];
  if (!action) return;
  event.preventDefault();
  if (event.repeat && !step) return; // A key that is held down decides one card.
  if (action === "undo") undo();
  else if (!cards.length) return;
  else if (!isInSight(cards[current].node)) goTo(current); // Nobody decides on a card that they have not seen.
  else if (step) goTo(current + step);
  else if (action === "view" && byId("large").open) byId("large").close();
  else act(action, matching[current], advance);
};

for (const role of ["given", "suggested"]) {
  const names = new Set([...data.classes, ...items.map((item) => item[role]).filter(Boolean)]);
  byId(role).append(new Option("any class", ""), ...[...names].map((name) => new Option(name, name)));
  byId(role).onchange = () => setFilter({ [role]: byId(role).value });
}
for (const link of document.querySelectorAll("[data-given]")) {
  link.onclick = () => {
    setFilter({ queue: "flagged", suggested: "", ...link.dataset });
    byId("review").scrollIntoView();
    goTo(current);
  };
}
for (const tab of byId("queues").children) tab.onclick = () => setFilter({ queue: tab.value, given: "", suggested: "" });
for (const [digit, name] of digits) byId("keys").append(element("span", {}, element("kbd", {}, digit), ` ${name}`));
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onclick = (event) => event.detail < 2 && (event.target === dialog || event.target.matches(".close")) && dialog.close();
}
byId("large").onclose = () => goTo(current);
byId("skip").onclick = () => goTo(current);
byId("undecided").onchange = () => setFilter({ undecided: byId("undecided").checked });
byId("more").onclick = showMore;
byId("undo").onclick = undo;
byId("accept-shown").onclick = () => {
  const open = cards.filter((card) => card.suggested !== null && !isDecided(card.item));
  decisions.decide(open.map((card) => [card.item, card.suggested]));
};
byId("download").onclick = () => {
  const href = URL.createObjectURL(correctionsFile(decisions.all(), data));
  element("a", { href, download: "corrections.csv" }).click();
  decisions.markDownloaded();
};
addEventListener("beforeunload", (event) => {
  if (decisions.pending().some(({ uid }) => decisions.unstored.has(uid))) event.preventDefault();
});
// A page that comes back from the browser's cache has missed what other tabs decided.
addEventListener("pageshow", (event) => event.persisted && location.reload());
const stickyHeight = () => document.documentElement.style.setProperty("--tools", `${byId("tools").offsetHeight}px`);
new ResizeObserver(stickyHeight).observe(byId("tools"));
byId("gallery").classList.toggle("cells", data.headings.length > 0);
setFilter(history.state?.filter);
byId("review").ariaBusy = false;
