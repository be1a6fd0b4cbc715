// The stream of the view that the address names. `EventSource` cannot send a header, so it is fetched.

import { isDevice, request } from "./session.js";

/** @typedef {{id: string, title: string, body: string}} Approval */
/** @typedef {{title: string, html: string, approvals: Approval[]}} View */
/** @typedef {View | {outage: string, cause?: string}} Update */

/** Milliseconds before each new try. Only a device goes on, since a port may have gone to another server. */
const PAUSES = [250, 1000, 3000, 8000];
/** The server sends something three times in this long. */
const SILENCE_MILLISECONDS = 15_000;
/** A browser opens six connections to a server, and forms need one. */
const SLOTS = 5;

let current = new AbortController();
/** @type {{taken: Promise<void>, holder: AbortController} | undefined} */
let slot;

export function hangUp() {
  current.abort();
  slot?.holder.abort();
  slot = undefined;
}

/**
 * Follows the view, in place of any that was being followed.
 * @param {(update: Update) => void} show
 */
export async function follow(show) {
  current.abort();
  current = new AbortController();
  const { signal } = current;
  const crowded = setTimeout(() => signal.aborted || show({ outage: "crowded" }), 1000);
  slot ??= takeSlot();
  await slot.taken;
  clearTimeout(crowded);

  const path = `/live${location.hash.startsWith("#/") ? location.hash.slice(1) : "/"}`;
  for (let failures = 0; !signal.aborted; failures++) {
    const silence = new AbortController();
    let timer = 0;
    const heard = () => {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), SILENCE_MILLISECONDS);
    };
    try {
      heard();
      const answer = await request(path, { signal: AbortSignal.any([signal, silence.signal]) });
      if (answer.status === 401) return show({ outage: "locked" });
      for await (const data of events(answer, heard)) {
        failures = 0;
        if (!signal.aborted) show(JSON.parse(data));
      }
    } catch (cause) {
      if (!signal.aborted) console.debug("The stream broke:", cause);
    } finally {
      clearTimeout(timer);
    }
    if ((failures > 0 || silence.signal.aborted) && !signal.aborted) show({ outage: "lost" });
    const pause = PAUSES[failures] ?? (isDevice ? PAUSES.at(-1) : undefined);
    if (pause === undefined) return;
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/** Takes the first of the slots that is free among this browser's tabs, until its holder aborts. */
function takeSlot() {
  const [holder, others] = [new AbortController(), new AbortController()];
  const signal = AbortSignal.any([holder.signal, others.signal]);
  /** @type {Promise<void>} */
  const taken = new Promise((resolve) => {
    const hold = () => {
      if (signal.aborted) return;
      others.abort();
      resolve();
      return new Promise((release) => holder.signal.addEventListener("abort", release));
    };
    for (let number = 0; number < SLOTS; number++) {
      navigator.locks.request(`slot ${number}`, { signal }, hold).catch(() => {});
    }
  });
  return { taken, holder };
}

/**
 * The data of each event. The server writes it on one line.
 * @param {Response} answer
 * @param {() => void} heard Is told of every piece.
 * @returns {AsyncGenerator<string>}
 */
async function* events(answer, heard) {
  const reader = answer.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
    heard();
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop() ?? "";
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5));
  }
}
