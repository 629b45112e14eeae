import { gallery, image } from "./browse.js";
import { ask, complain, el } from "./common.js";
import { label } from "./label.js";
import { verdictBox } from "./verdict.js";

const TABS = {
  classes: { start: "Start", audit: "Audit", browse: "Browse", improve: "Improve", report: "Report" },
  outlines: { browse: "Browse", report: "Report" },
  report: { report: "Report" },
};

// A classification opens on a page with its verdict but none of its answers, so that the reader can still audit blind.
async function start(main) {
  const verdict = await ask("verdict");
  const item = (href, title, text) => el("p", {}, el("a", { href }, el("b", {}, title)), ` ${text}`);
  main.append(el("div", { className: "text" }, verdictBox(verdict), el("h2", {}, "Does the model work on these images?"),
    item("#audit", "Audit", "a small random sample, one key an image, to measure its accuracy. Do this before you look at its answers."),
    item("#browse", "Browse", "its answers by class, confidence, flag and case."),
    item("#improve", "Improve", "it by labelling the images that it would learn most from."),
    item("#report", "Report", "on it with a summary, the evidence and a methods paragraph.")));
}

const PAGES = {
  start, image, browse: gallery,
  audit: (main, _, leaving) => label(main, "audit", leaving),
  improve: (main, _, leaving) => label(main, "improve", leaving),
  report: main => main.append(el("iframe", { src: "report", title: "The report" })),
};
const tabs = TABS[(await ask("classes")).kind];
let leaving = new AbortController();

async function route() {
  leaving.abort();
  const { signal } = leaving = new AbortController();
  const [asked, rest = ""] = location.hash.slice(1).split("/"), name = Object.hasOwn(PAGES, asked) ? asked : Object.keys(tabs)[0];
  document.querySelector("nav").replaceChildren(...Object.entries(tabs).map(([key, text]) =>
    el("a", { href: `#${key}`, ariaCurrent: key === (name === "image" ? "browse" : name) ? "page" : null }, text)));
  const main = el("main");
  document.querySelector("main").replaceWith(main);
  complain("");
  try {
    await PAGES[name](main, rest, signal);
  } catch (error) {
    if (!signal.aborted) complain(error.message);
  }
}

addEventListener("hashchange", route);
route();
