// One key a card.
const KEYS = {
  k: "keep", a: "accept", c: "other", r: "remove", Backspace: "clear", Delete: "clear", u: "undo",
  Enter: "view", ArrowRight: "next", ArrowLeft: "previous",
};

// A digit for each class, if there are so few. Classes that are digits keep their own.
function classKeys(classes) {
  const digits = classes.every((name) => /^\d$/.test(name)) ? classes : [..."1234567890"];
  return new Map(classes.length > digits.length ? [] : classes.map((name, place) => [digits[place], name]));
}

function actionOf(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.defaultPrevented || event.target.closest("select, #picker")) return null;
  if (event.ctrlKey || event.metaKey || event.altKey) return key === "z" && !event.altKey && !event.shiftKey ? "undo" : null;
  if (key === "Enter" && event.target.closest("button, a, summary, input")) return null;
  return KEYS[key] ?? (/^\d$/.test(key) ? key : null);
}
