import { ask, complain, el, note, table } from "./common.js";
import { verdictBox } from "./verdict.js";
import { zoomView } from "./zoom.js";

const KEYS = "123456789abcdefghijklmnopqrstvwyz";
const ABOUT = {
  audit: ["Blinded audit", "Say what each image shows. The images are a random sample, and the model's answers are hidden. The scores appear after the last one."],
  improve: ["Improve the model", "These are the images that would teach the model most. Stop whenever you like. These labels never count in the audit."],
};

// A class that the source lacks. Once it is sent the field gives up the keyboard, so that the keys answer again.
function otherClass(send) {
  const field = el("input", { type: "text", placeholder: "Another class", ariaLabel: "Another class", maxLength: 100, required: true });
  async function onsubmit(event) {
    event.preventDefault();
    document.activeElement.blur();
    await send(field.value);
  }
  return el("form", { className: "other", onsubmit }, field, el("button", {}, "Save"));
}

function finished(state, sealing) {
  if (!state.total) return el("p", {}, "There is nothing to label in this run.",
    !sealing && " The audit's images are held back; a smaller --audit-size leaves more.");
  if (!state.scores) return el("p", {}, "Every image has an answer.", sealing && " Once you have seen the scores, the answers cannot be changed.");
  return [verdictBox(state.verdict), el("p", {}, state.scores.heading), table(state.scores.rows), state.scores.notes.map(text => el("p", { className: "warning" }, text)),
    note(state.scores.reported ? "These scores are now in the report too." : "The report was left as it is: it has a larger audit, or cannot be changed.")];
}

export async function label(main, name, leaving) {
  const { classes } = await ask("classes"), view = zoomView(), [title, about] = ABOUT[name];
  const status = el("p", { id: "status" }), progress = el("progress"), result = el("div", { className: "text", id: "result" });
  const improving = name === "improve";
  let state, busy = true;
  const actions = new Map([
    ...classes.map((text, code) => [KEYS[code] || `#${code}`, [text, () => `queue/${name}/${state.position}/${code}`]]),
    ["0", ["Cannot tell", () => `queue/${name}/${state.position}/unsure`]],
    ...improving ? [["x", ["Not usable", () => `queue/${name}/${state.position}/unusable`]]] : [],
    ["u", ["Undo the last answer", () => `undo/${name}`]],
  ]);
  const closing = new Map([...name === "audit" ? [["enter", ["Show the scores", () => "seal"]]] : [], ["u", actions.get("u")]]);
  const offered = () => state.position !== null ? actions : state.total && !state.scores ? closing : new Map();
  const buttons = choices => el("div", { className: "choices" }, [...choices].map(([key, [text]]) =>
    el("button", { onclick: () => act(key) }, key[0] !== "#" && el("kbd", {}, key.toUpperCase()), text)));
  const next = improving && note("Your labels are in labels/known.csv in the run's folder. To learn from them, run this with a new folder for NEW: ",
    el("code", {}, (await ask("refit")).command));
  const other = improving && otherClass(label => post(`queue/${name}/${state.position}/other?${new URLSearchParams({ label })}`));
  const working = el("div", { className: "split" }, view.node, el("aside", {}, el("h2", {}, title), note(about), status, progress,
    buttons(actions), other, note("Each answer is saved before the next image appears."), next));

  // Keys count only while an image is on screen, so that none is answered unseen.
  async function show(fresh) {
    if (other && fresh.position !== state?.position) other.reset();
    state = fresh;
    const done = state.position === null;
    working.style.display = done ? "none" : "";
    result.replaceChildren(done ? el("div", {}, el("h2", {}, title), finished(state, name === "audit"), buttons(offered()), next && next.cloneNode(true)) : "");
    Object.assign(progress, { max: state.total || 1, value: state.done });
    try {
      if (!done) await view.show(name, state.position);
    } finally {
      status.textContent = done ? "" : `Image ${state.position + 1} of ${state.total}`;
      busy = false;
    }
  }

  function act(key) {
    if (offered().has(key)) post(offered().get(key)[1]());
  }

  async function post(url) {
    if (busy) return;
    busy = true;
    complain("");
    const again = error => { complain(error.message); return ask(`queue/${name}`); };
    await ask(url, { method: "POST" }).catch(again).then(show).catch(error => { complain(error.message); busy = false; });
  }

  addEventListener("keydown", event => {
    if (event.target instanceof HTMLInputElement) return;
    if (!(event.repeat || event.ctrlKey || event.metaKey || event.altKey)) act(event.key === "Backspace" ? "u" : event.key.toLowerCase());
  }, { signal: leaving, capture: true });
  leaving.addEventListener("abort", view.close);
  main.append(working, result);
  await show(await ask(`queue/${name}`));
}
