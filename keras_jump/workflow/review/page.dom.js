const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

// Children that are strings stay text.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
