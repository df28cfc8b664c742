// Draws a sample: a picture, or named cells.
const CELLS_ON_CARD = 12;
const LETTERS_ON_CARD = 400;
const PROSE_LETTERS = 30;

class Views {
  parts = new Map();

  constructor(data) {
    this.data = data;
    // Prose comes first, wherever its column stands.
    const rows = data.views.filter(Array.isArray);
    const isProse = (column) => rows.reduce((sum, row) => sum + row[column].length, 0) > PROSE_LETTERS * rows.length;
    this.columns = data.headings.map((name, column) => ({ name, column, prose: isProse(column) }));
    this.columns.sort((one, other) => other.prose - one.prose);
  }

  // From the files beside the page. A local page may run a script there, but not fetch one.
  async beside(item) {
    const { parts, partSize } = this.data;
    const src = parts[Math.floor(item.number / partSize)];
    if (!src) return this.data.views[item.number];
    if (!this.parts.has(src)) {
      const script = element("script", { src });
      this.parts.set(src, new Promise((resolve) => (script.onload = script.onerror = () => resolve(script.views))));
      document.head.append(script);
    }
    return (await this.parts.get(src))?.[item.number % partSize];
  }

  async onCard(item) {
    return this.drawn(item, this.data.views[item.number] ?? (await this.beside(item)), true);
  }

  async inFull(item) {
    const view = item.link ? await loadable(item.link) : await this.beside(item);
    if (view) return this.drawn(item, view, false);
    const held = this.data.views[item.number] ?? (await this.beside(item));
    const cause = item.link ? "The image's own file is no longer where it was." : this.missing();
    return [...this.drawn(item, held, false), ...(held ? [element("p", { className: "cut" }, `A reduced copy. ${cause}`)] : [])];
  }

  missing() {
    return `The folder ${this.data.folder} must lie beside this page.`;
  }

  drawn(item, view, brief) {
    if (!view) return [element("p", { className: "cut" }, view === null ? "This image cannot be read." : this.missing())];
    if (typeof view === "string") return [element("img", { src: view, alt: item.place })];
    const shown = brief ? this.columns.slice(0, CELLS_ON_CARD) : this.columns;
    const isCut = (text) => brief && text.length > LETTERS_ON_CARD;
    const list = element("dl");
    for (const { name, column, prose } of shown) {
      const text = view[column], className = prose ? "prose" : "";
      const cell = isCut(text) ? `${text.slice(0, LETTERS_ON_CARD).toWellFormed()}…` : text;
      list.append(element("dt", { className }, name), element("dd", { className }, cell));
    }
    const left = this.columns.length - shown.length;
    const more = left ? `Show all ${count(this.columns.length)} columns` : view.some(isCut) && "Show the whole text";
    return more ? [list, element("p", { className: "cut" }, more)] : [list];
  }
}

function loadable(src) {
  return new Promise((resolve) => element("img", { onload: () => resolve(src), onerror: () => resolve(null), src }));
}
