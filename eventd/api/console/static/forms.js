// Forms that answer as one types, and jobs that take many requests.
import { morph, parse, warn } from "./page.js";

const PAUSE_MS = 150;
const LONGEST_URL = 8000;

// The part of the page that a request answers with. Throws the daemon's words if it is not there.
async function fetchPart(selector, url, fields) {
  const options = fields && { method: "POST", body: new URLSearchParams(fields) };
  const answer = await fetch(url, options).catch(() => {
    throw new Error("eventd cannot be reached");
  });
  const page = parse(await answer.text());
  const part = answer.ok && page.querySelector(selector);
  if (part) return part;
  throw new Error(page.querySelector(".notice:not([hidden])")?.textContent ?? "log in again");
}

// One request at a time, and always one more for the last keystroke.
export function answerTyping(form) {
  let timer;
  let isAsking = false;
  const later = (event) => {
    if (event?.type === "submit") event.preventDefault();
    clearTimeout(timer);
    timer = setTimeout(ask, PAUSE_MS);
  };
  async function ask() {
    if (isAsking) return later();
    isAsking = true;
    const fields = [...new FormData(form)].filter(([, value]) => value);
    const url = `${location.pathname}?${new URLSearchParams(fields)}`;
    history.replaceState(null, "", url.length < LONGEST_URL ? url : location.pathname);
    try {
      fields.push(["csrf", form.dataset.typing]);
      morph(document.getElementById("answer"), await fetchPart("#answer", location.pathname, fields));
      warn();
    } catch (error) {
      warn(`No answer: ${error.message}`);
    }
    isAsking = false;
  }
  form.addEventListener("input", later);
  form.addEventListener("submit", later);
}

// Presses each step's "Go on", until a step has none.
export function runSteps(region) {
  let isRunning = false;
  async function run(next) {
    if (isRunning) return;
    isRunning = true;
    try {
      for (; next; next = region.querySelector("[data-continue]")) {
        const fields = next instanceof HTMLFormElement ? [...new FormData(next)] : undefined;
        const part = await fetchPart("[data-step]", next.getAttribute(fields ? "action" : "href"), fields);
        const goesOn = next.matches("[data-continue]") && part.querySelector("[data-continue]");
        if (goesOn) morph(region, part);
        else region.replaceChildren(...part.childNodes);
        warn();
      }
    } catch (error) {
      warn(`It has stopped part-way: ${error.message}`);
    }
    isRunning = false;
  }
  for (const name of ["submit", "click"]) {
    region.addEventListener(name, (event) => {
      const kind = name === "submit" ? "form" : "a";
      if (!event.target.matches(`${kind}:is([data-continue], [data-stepping])`)) return;
      event.preventDefault();
      run(event.target);
    });
  }
  run(region.querySelector("[data-continue]"));
}

export function tickTogether({ target }) {
  if (!target.dataset.ticks) return;
  for (const box of document.getElementsByName(target.dataset.ticks)) box.checked = target.checked;
}
