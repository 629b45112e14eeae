// Every string goes into the page as a text node, never as markup.
export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat(3).filter(child => child || child === 0));
  return node;
}

export function complain(message) {
  Object.assign(document.getElementById("problem"), { textContent: message, hidden: !message });
}

export async function ask(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("histoshift view has stopped. Start it again; every answer that was accepted is saved.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const percent = share => `${(100 * share).toFixed(1)}%`;
export const note = (...text) => el("p", { className: "note" }, ...text);
export const table = rows => el("table", {}, rows.map(([name, value]) => el("tr", {}, el("th", {}, name), el("td", {}, value))));
