import { ask, complain, el, note, percent, table } from "./common.js";
import { zoomView } from "./zoom.js";

const TITLES = { label: "Class", flag: "Flag", stage: "Stage", disease: "Disease" };
const FLAGS = { uncertain: "The class has a probability under 90%.", unfamiliar: "Do not rely on the class." };
let lastQuery = "";

const picture = src => el("img", { src, alt: "The image cannot be opened", loading: "lazy" });

function card(one) {
  const result = one.label ? [el("b", {}, one.label), ` ${percent(one.confidence)} `] : [el("b", {}, one.count ? `${one.count} nuclei` : `${one.objects} objects`)];
  const facts = [one.stage && `stage ${one.stage}`, one.case && `case ${one.case}`].filter(Boolean).join(", ");
  return el("a", { href: `#image/${one.row}` }, el("figure", {}, picture(`thumbnail/image/${one.row}`),
    el("figcaption", {}, result, one.flag && el("mark", {}, one.flag), facts && el("div", {}, facts), el("div", {}, one.image))));
}

export async function gallery(main, query) {
  lastQuery = query;
  const wanted = new URLSearchParams(query), page = Number(wanted.get("page") || 0);
  const [run, found] = await Promise.all([ask("run"), ask(`images/${page}?${wanted}`)]);
  const go = (name, value) => { wanted.delete("page"); wanted.set(name, value); location.hash = `browse/${wanted}`; };
  const choose = (title, name, options) => el("label", {}, `${title} `, el("select", { name, onchange: event => go(name, event.target.value) },
    options.map(([value, text]) => el("option", { value, selected: value === wanted.get(name) }, text))));
  const filters = Object.entries(run.choices).filter(([, counts]) => Object.keys(counts).length).map(([name, counts]) =>
    choose(TITLES[name], name, [["", "all"], ...Object.entries(counts).map(([value, count]) => [value, `${value} (${count})`])]));
  if (run.kind === "classes") filters.push(
    choose("Order", "order", [["", "by name"], ["confidence up", "least sure first"], ["confidence down", "most sure first"], ["case up", "by case"]]),
    choose("Show", "changed", [["", "all"], ["yes", "changed by adaptation"]]));
  const search = el("input", { type: "search", placeholder: "Case or file name", ariaLabel: "Case or file name", value: wanted.get("text") || "", onchange: event => go("text", event.target.value) });
  const pager = () => el("div", { className: "bar" },
    el("button", { disabled: page < 1, onclick: () => go("page", page - 1) }, "Previous"),
    el("span", { className: "count" }, `${found.total.toLocaleString("en")} images, page ${Math.min(page + 1, found.pages)} of ${found.pages}`),
    el("button", { disabled: page + 1 >= found.pages, onclick: () => go("page", page + 1) }, "Next"));
  main.append(el("div", { className: "bar" }, filters, search), pager(), el("div", { className: "gallery" }, found.images.map(card)), found.images.length > 20 ? pager() : "");
}

function classes(one) {
  const chances = Object.entries(one.probabilities).sort((a, b) => b[1] - a[1]).slice(0, 6);
  return [
    el("p", {}, "The model calls it ", el("b", {}, one.label), ".",
      one.unadapted && (one.unadapted === one.label ? " So did the unadapted model." : [" The unadapted model called it ", el("b", {}, one.unadapted), "."])),
    one.flag && el("p", { className: "warning" }, `${one.flag}${one.reason && ` (${one.reason})`}. ${FLAGS[one.flag]}`),
    el("h3", {}, "Probabilities"), table(chances.map(([name, chance]) => [name, percent(chance)])),
    one.layers.heat && note("On the heat map, orange tiles are likely diseased and blue ones are not."),
    one.nearest.length > 0 && el("h3", {}, `The most similar source images${one.layers.heat ? " to its most telling tile" : ""}, with their labels`),
    el("div", { className: "gallery" }, one.nearest.map(near => el("figure", {}, picture(`thumbnail/source/${near.row}`), el("figcaption", {}, el("b", {}, near.label))))),
  ];
}

function outlines(one) {
  const send = event => ask(`correction/${one.row}`, { method: "POST", body: event.target.files[0] })
    .then(() => dispatchEvent(new HashChangeEvent("hashchange")), error => complain(error.message));
  if (one.count) return [table([["Nuclei", one.count]]), !one.layers.outlines && note("There are too many to draw here. Open their file in QuPath.")];
  return [
    table([["Objects", one.objects], ["Stage", one.stage], ["Model", one.model]].filter(row => row[1])),
    el("h3", {}, "Correct it in QuPath"),
    el("ol", {},
      el("li", {}, el("a", { href: `outlines/${one.row}` }, "Download the outlines"), ", and drag them onto the open image."),
      el("li", {}, "Mend them all, or all within a region of the class 'Annotated'. Export them as GeoJSON."),
      el("li", {}, el("label", {}, "Add that file here: ", el("input", { type: "file", accept: ".geojson,.json", onchange: send })))),
    one.layers.corrected && el("p", {}, el("b", {}, "Your correction is saved."), " It is what you now download. Only the latest is learnt from; earlier ones stay on disk."),
    note("To learn from corrections, give this run's folder to ", el("code", {}, "histoshift segment train"), " as ", el("code", {}, "--corrections"), "."),
  ];
}

export async function image(main, row, leaving) {
  const one = await ask(`details/${row}`), view = zoomView(), names = Object.keys(one.layers);
  const first = one.layers.corrected ? "corrected" : names[0] || "plain";
  const layers = names.length > 0 && el("p", {}, el("label", {}, "Show ", el("select", { name: "layer", onchange: event => view.layer(event.target.value) },
    Object.entries({ ...one.layers, plain: "The image alone" }).map(([value, text]) => el("option", { value, selected: value === first }, text)))));
  main.append(el("div", { className: "split" }, view.node, el("aside", {},
    el("p", {}, el("a", { href: `#browse/${lastQuery}` }, "← All images")), el("h2", {}, one.image), one.case && note(`Case ${one.case}`),
    layers, one.label ? classes(one) : outlines(one))));
  leaving.addEventListener("abort", view.close);
  await view.show("image", row, first);
}
