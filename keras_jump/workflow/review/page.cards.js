// One sample with its choices. A `blind` card shows nothing of what the model thinks.
class Card {
  constructor(item, { blind, copies, view, decisions, act }) {
    Object.assign(this, { item, decisions, suggested: blind || item.suggested === item.given ? null : item.suggested });
    this.node = byId("card").content.firstElementChild.cloneNode(true);
    this.node.ariaLabel = item.place;
    view.then((drawn) => this.part("view").append(...drawn));
    Object.assign(this.part("id"), { textContent: item.place, title: item.place });
    if (!blind && item.earlier === null) {
      this.part("chance").textContent = `${Math.min(99, Math.round(100 * (1 - item.quality)))}% likely wrong`;
    }
    const twin = copies.find((other) => other.given !== item.given) ?? copies[0];
    const findings = [
      twin && `Same as ${twin.place}${twin.given === item.given ? "" : `, which is labelled ${twin.given}`}.`,
      item.offTopic && "May be off-topic.",
    ];
    if (!blind) this.part("finding").textContent = findings.filter(Boolean).join(" ");
    this.part("keep span").textContent = item.given || "no label";
    this.part("keep").disabled = !item.given;
    this.part("accept span").textContent = this.suggested;
    this.part("accept").hidden = this.suggested === null;
    for (const action of ["view", "keep", "accept", "other", "remove", "clear"]) {
      // The second half of a double click may land on what the first has uncovered.
      this.part(action).onclick = (event) => event.detail > 1 || act(action, item);
    }
    this.show();
  }

  part(name) {
    return this.node.querySelector(`.${name}`);
  }

  show() {
    const { item } = this, choice = this.decisions.of(item.uid);
    const pressed = choice === null ? null : choice === REMOVE ? "remove" : choice === item.given ? "keep"
      : choice === this.suggested ? "accept" : "other";
    for (const name of ["keep", "accept", "other", "remove"]) this.part(name).ariaPressed = name === pressed;
    this.part("other").textContent = pressed === "other" ? choice : "another…";
    this.part("clear").hidden = choice === item.earlier;
    this.part("earlier").hidden = item.earlier === null || choice !== item.earlier;
  }
}
