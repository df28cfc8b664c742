"use strict";
const PAGE = 48;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const storageKey = `keras-jump ${data.run}`;
const decisions = new Map(remembered()); // From a sample's id to its class number.
let matching = [];

// A browser may deny a local file its storage. Decisions then last as long as the page.
function remembered() {
  try { return JSON.parse(localStorage.getItem(storageKey)) ?? []; } catch { return []; }
}

function remember() {
  try { localStorage.setItem(storageKey, JSON.stringify([...decisions])); } catch {}
  const count = decisions.size + data.settled.length;
  byId("download").textContent = `Download corrections (${count})`;
  byId("download").disabled = !count;
}

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function addClasses(select) {
  data.classes.forEach((name, number) => select.add(new Option(name, number)));
}

function view(item) {
  if (typeof item.view === "string") return Object.assign(new Image(), { src: item.view, alt: item.id });
  const cells = document.createElement("dl");
  for (const [name, value] of item.view) cells.append(element("dt", name), element("dd", value));
  return cells;
}

function card(item) {
  const article = byId("card").content.firstElementChild.cloneNode(true);
  const [keep, accept, other] = article.querySelectorAll("button, select");
  const id = /^\d+$/.test(item.id) ? `row ${item.id}` : item.id;
  article.querySelector(".view").append(view(item));
  Object.assign(article.querySelector(".id"), { textContent: id, title: id });
  article.querySelector(".chance").textContent = `${Math.min(99, Math.round(100 * (1 - item.quality)))}% likely wrong`;
  keep.lastElementChild.textContent = data.classes[item.given];
  accept.lastElementChild.textContent = data.classes[item.suggested];
  accept.hidden = item.suggested === item.given;

  // The classes are listed only when asked for, as there may be thousands.
  const listClasses = () => other.length === 1 && addClasses(other);
  const show = () => {
    const chosen = decisions.get(item.id);
    const another = ![undefined, item.given, item.suggested].includes(chosen);
    keep.setAttribute("aria-pressed", chosen === item.given);
    accept.setAttribute("aria-pressed", chosen === item.suggested);
    if (another) listClasses();
    other.value = another ? chosen : "";
    other.classList.toggle("chosen", another);
  };
  const decide = (chosen) => {
    if (chosen === undefined || chosen === decisions.get(item.id)) decisions.delete(item.id);
    else decisions.set(item.id, chosen);
    show();
    remember();
  };
  keep.onclick = () => decide(item.given);
  accept.onclick = () => decide(item.suggested);
  other.onfocus = other.onpointerdown = listClasses;
  other.onchange = () => decide(other.value === "" ? undefined : Number(other.value));
  article.acceptIfOpen = () => accept.hidden || decisions.has(item.id) || decide(item.suggested);
  show();
  return article;
}

function showMore() {
  const gallery = byId("gallery");
  gallery.append(...matching.slice(gallery.childElementCount, gallery.childElementCount + PAGE).map(card));
  byId("more").hidden = gallery.childElementCount === matching.length;
  const rest = data.flagged > data.items.length ? ` This page holds the ${data.items.length} most suspect; labels.csv has all.` : "";
  byId("extent").textContent = `Showing ${gallery.childElementCount} of ${matching.length}. Click the label that is right.${rest}`;
}

function filter() {
  const fits = (item, role) => byId(role).value === "" || Number(byId(role).value) === item[role];
  const hidden = (item) => byId("undecided").checked && decisions.has(item.id);
  matching = data.items.filter((item) => fits(item, "given") && fits(item, "suggested") && !hidden(item));
  byId("gallery").replaceChildren();
  showMore();
}

function download() {
  const decided = data.items.filter((item) => decisions.has(item.id));
  const labelled = [[data.columns, "corrected_label"], ...data.settled];
  for (const item of decided) labelled.push([item.cells, data.csvClasses[decisions.get(item.id)]]);
  const rows = labelled.map(([[id, ...rest], label]) => [id, label, ...rest]);
  const lines = rows.map((row) => row.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\r\n");
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "corrections.csv" }).click();
}

for (const role of ["given", "suggested"]) {
  byId(role).add(new Option("any class", ""));
  addClasses(byId(role));
}
for (const id of ["given", "suggested", "undecided"]) byId(id).onchange = filter;
for (const link of document.querySelectorAll(".link")) {
  link.onclick = () => {
    for (const role of ["given", "suggested"]) byId(role).selectedIndex = 1 + data.classes.indexOf(link.dataset[role]);
    filter();
    byId("review").scrollIntoView();
  };
}
byId("more").onclick = showMore;
byId("accept-shown").onclick = () => [...byId("gallery").children].forEach((article) => article.acceptIfOpen());
byId("download").onclick = download;
remember();
filter();
