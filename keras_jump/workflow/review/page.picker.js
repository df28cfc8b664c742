// Asks for a class by its name. Only Enter or a click chooses.
const MOST_LISTED = 200;
const plain = (name) => (name.length > 1 ? name.normalize("NFKC").toLowerCase() : name);

function pickClass(classes, onChosen) {
  const [dialog, search, list] = ["picker", "search", "choices"].map(byId);
  let marked;
  const mark = (place) => {
    marked = Math.min(place, list.children.length - 1);
    [...list.children].forEach((option, own) => (option.ariaSelected = own === marked));
    list.children[marked]?.scrollIntoView({ block: "nearest" });
    search.setAttribute("aria-activedescendant", list.children[marked]?.id ?? "");
  };
  const option = (name, text = name) => {
    const onclick = () => {
      dialog.close();
      onChosen(name);
    };
    list.append(element("li", { role: "option", id: `choice-${list.children.length}`, onclick }, text));
  };
  search.oninput = () => {
    const typed = search.value.trim().replace(/\s+/g, " ").normalize("NFC");
    const words = typed.toLowerCase().split(" ");
    const isTyped = (name) => plain(name) === plain(typed);
    const found = classes.filter((name) => isTyped(name) || words.every((word) => name.toLowerCase().includes(word)));
    list.replaceChildren();
    for (const name of found.sort((one, other) => isTyped(other) - isTyped(one)).slice(0, MOST_LISTED)) option(name);
    if (typed && !found.some(isTyped)) option(typed, `Add the new class “${typed}”`);
    mark(typed && found.length ? 0 : -1); // A slip and Enter must not make a class.
  };
  search.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || (!step && event.key !== "Enter")) return;
    event.preventDefault();
    if (step) mark(Math.max(0, marked + step));
    else list.children[marked]?.click();
  };
  search.value = "";
  dialog.showModal();
  search.oninput();
}
