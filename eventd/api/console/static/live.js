// Follows a page's server-sent events. It reads them by fetch, since EventSource hides the status.
import { morph, parse, warn } from "./page.js";

const SILENCE_MS = 10_000; // The daemon speaks every two seconds.
const LEAVING_MS = 30_000; // A page that is still here by then has not left after all.
const RETRY_MS = [250, 1000, 2000, 4000];

export async function follow(indicator) {
  const show = (state, words, warning) => {
    indicator.dataset.state = state;
    indicator.textContent = words;
    warn(warning);
  };
  let failures = 0;
  let stream;
  let html;
  let leftAt = -Infinity;
  const isLeaving = () => performance.now() - leftAt < LEAVING_MS;
  // A browser has few connections to one host, so a tab that is out of sight gives its own up.
  document.addEventListener("visibilitychange", () => document.hidden && stream?.abort());
  addEventListener("beforeunload", () => (leftAt = performance.now()));
  for (;;) {
    while (document.hidden) await once(document, "visibilitychange");
    stream = new AbortController();
    let why = "The connection to eventd is lost, so this page may be out of date. Trying again…";
    try {
      for await (const news of read(indicator.dataset.url, stream)) {
        // A new log-in ends the old session, and a reload would then cancel that log-in's page.
        if (news.ended && isLeaving()) break;
        if (news.ended) return location.reload();
        failures = 0;
        html = news.html ?? html; // A list that was held still catches up at the next heartbeat.
        if (html) morph(document.getElementById("live"), parse(html).body);
        if (news.problem) show("lost", "Not updating", `This page cannot be updated: ${news.problem}`);
        else show("live", news.every > 1 ? `Live, every ${news.every} s` : "Live");
      }
    } catch (error) {
      if (error.cause === "refused") why = `This page is not live: ${error.message}. Trying again…`;
    }
    if (document.hidden) continue;
    if (!isLeaving()) show("lost", "Reconnecting", why);
    await new Promise((done) => setTimeout(done, RETRY_MS[failures++] ?? RETRY_MS.at(-1)));
  }
}

async function* read(url, stream) {
  const watch = () => setTimeout(() => stream.abort(), SILENCE_MS);
  let watchdog = watch();
  try {
    const answer = await fetch(url, { signal: stream.signal });
    if (answer.status === 401 || answer.status === 403) yield { ended: true };
    if (!answer.ok) throw new Error((await answer.json()).message, { cause: "refused" });
    const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let part; !(part = await reader.read()).done; ) {
      clearTimeout(watchdog);
      watchdog = watch();
      const messages = (rest + part.value).split("\n\n");
      rest = messages.pop();
      for (const message of messages) yield JSON.parse(message.slice("data: ".length));
    }
  } finally {
    clearTimeout(watchdog);
    stream.abort();
  }
}

const once = (target, name) => new Promise((done) => target.addEventListener(name, done, { once: true }));
