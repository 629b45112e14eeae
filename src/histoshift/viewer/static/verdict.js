import { el } from "./common.js";

// The reasons may say what most images were called, so they stay folded until the audit is done.
export function verdictBox(verdict) {
  if (!verdict) return "";
  const open = verdict.level === "audited";
  const reasons = el("details", { open },
    el("summary", {}, el("b", {}, verdict.reasons_title), !open && " (this may hint at the model's answers: if you will audit, do that first)"),
    el("ul", {}, verdict.reasons.map(reason => el("li", {}, reason))));

  return el("section", { className: `verdict ${verdict.level}` },
    el("h2", {}, `Verdict: ${verdict.title}`),
    el("p", {}, verdict.meaning),
    verdict.reasons.length > 0 && reasons,
    el("p", {}, el("b", {}, "What next"), el("br"), verdict.next_step),
    verdict.commands.map(command => el("p", {}, el("code", {}, command))));
}
