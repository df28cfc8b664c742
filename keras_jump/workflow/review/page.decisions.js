// The reader's decisions. A choice is a class's name, REMOVE, or null for none.
const REMOVE = false;

// Each decision is stored under a key of its own, so that two tabs never write over each other.
class Decisions {
  static PREFIX = "keras-jump decision ";
  entries = new Map(); // By a sample's `uid`, which goes by its content.
  unstored = new Map(); // Those that the browser refused.
  steps = [];
  denied = false;

  constructor(data, items, onChange) {
    Object.assign(this, { data, onChange, items: new Map(items.map((item) => [item.uid, item])) });
    this.place = `${location.pathname} ${data.title}`;
    try {
      for (const key of Object.keys(localStorage)) this.adopt(key, localStorage.getItem(key));
      this.adoptEarlierRelease(items);
      localStorage.setItem(Decisions.PREFIX, "null");
      localStorage.removeItem(Decisions.PREFIX);
    } catch {
      this.denied = true;
    }
    for (const entry of history.state?.unstored ?? []) if (this.isNews(entry)) this.store(entry);
    addEventListener("storage", (event) => this.adopt(event.key, event.newValue) && onChange());
  }

  adopt(key, text) {
    const entry = key?.startsWith(Decisions.PREFIX) && JSON.parse(text);
    return entry && this.isNews(entry) && this.entries.set(entry.uid, entry);
  }

  // Its page kept one list for a run, of ids and the numbers of classes.
  adoptEarlierRelease(items) {
    const chosen = new Map(JSON.parse(localStorage.getItem(`keras-jump ${this.data.run}`)));
    for (const item of items.filter(({ uid, cells }) => chosen.has(cells.id) && !this.entries.has(uid))) {
      this.write(item, this.data.classes[chosen.get(item.cells.id)]);
    }
  }

  // An earlier run's page in this place counts too, unless corrections or the data itself have overtaken it.
  isNews(entry) {
    const cameBack = entry.downloaded && this.earlier(entry.uid) !== null;
    const relabelled = (this.items.get(entry.uid) ?? entry).cells.source_label !== entry.cells.source_label;
    const isOurs = entry.run === this.data.run || (entry.place === this.place && !cameBack && !relabelled);
    return isOurs && entry.time >= (this.entries.get(entry.uid)?.time ?? 0);
  }

  store(entry) {
    this.entries.set(entry.uid, entry);
    try {
      localStorage.setItem(`${Decisions.PREFIX}${entry.place} ${entry.uid}`, JSON.stringify(entry));
      this.unstored.delete(entry.uid);
    } catch {
      this.unstored.set(entry.uid, entry);
    }
  }

  changed() {
    // The tab's history needs no permission, and outlasts a reload.
    if (this.unstored.size) keepInHistory({ unstored: [...this.unstored.values()] });
    this.onChange();
  }

  earlier(uid) {
    return this.items.get(uid)?.earlier ?? null;
  }

  of(uid) {
    return this.entries.get(uid)?.choice ?? this.earlier(uid);
  }

  write(item, choice) {
    const time = Math.max(Date.now(), 1 + (this.entries.get(item.uid)?.time ?? 0));
    this.store({ uid: item.uid, cells: item.cells, choice, time, run: this.data.run, place: this.place });
  }

  // One step, which `undo` takes back whole.
  decide(choices) {
    const changes = choices.filter(([item, choice]) => (choice ?? item.earlier) !== this.of(item.uid));
    if (!changes.length) return;
    this.steps.push(changes.map(([item]) => [item, this.entries.get(item.uid)?.choice ?? null]));
    for (const [item, choice] of changes) this.write(item, choice);
    this.changed();
  }

  // Returns the step's first sample.
  undo() {
    const step = this.steps.pop() ?? [];
    for (const [item, choice] of step) this.write(item, choice);
    this.changed();
    return step[0]?.[0];
  }

  // Every decision, also on samples that only an earlier page showed.
  all() {
    const uids = new Set([...this.data.settled, ...this.entries.keys()]);
    const cells = (uid) => (this.items.get(uid) ?? this.entries.get(uid)).cells;
    return [...uids].map((uid) => ({ uid, cells: cells(uid), choice: this.of(uid) })).filter((own) => own.choice !== null);
  }

  pending() {
    return [...this.entries.values()].filter((entry) => !entry.downloaded && this.of(entry.uid) !== this.earlier(entry.uid));
  }

  markDownloaded() {
    for (const entry of [...this.entries.values()]) if (!entry.downloaded) this.store({ ...entry, downloaded: true });
    this.changed();
  }
}

function keepInHistory(state) {
  history.replaceState({ ...history.state, ...state }, "");
}

function correctionsFile(decided, data) {
  const known = new Set(data.sourceClasses);
  const rows = decided.map(({ cells, choice }) => {
    const label = choice === REMOVE ? "" : choice;
    const marks = [choice === REMOVE, choice !== REMOVE && !known.has(choice)].map((mark) => (mark ? "true" : ""));
    return [cells.id, label, ...data.identifying.map((name) => cells[name] ?? ""), ...marks];
  });
  const quoted = (cell) => `"${cell.replace(new RegExp(data.formula), "'").replaceAll('"', '""')}"`;
  const header = ["id", "corrected_label", ...data.identifying, "remove", "new_class"];
  return new Blob([header, ...rows].map((row) => row.map(quoted).join(",") + "\r\n"), { type: "text/csv" });
}
