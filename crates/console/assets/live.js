// The stream of the view that the address names. `EventSource` cannot send a header, so it is fetched.

import { request } from "./session.js";

/** @typedef {{id: string, title: string, body: string}} Approval */
/** @typedef {{title: string, html: string, approvals: Approval[]}} View */
/** @typedef {View | {down: string} | "locked" | "lost"} News */

/** Milliseconds before each new try. It then gives up, since the port may have gone to another server. */
const PAUSES = [250, 1000, 3000, 8000];

let current = new AbortController();

export function hangUp() {
  current.abort();
}

/**
 * Follows the view, in place of any that was being followed.
 * @param {(news: News) => void} hear
 */
export async function follow(hear) {
  hangUp();
  current = new AbortController();
  const { signal } = current;
  const path = `/live${location.hash.startsWith("#/") ? location.hash.slice(1) : "/"}`;
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      const answer = await request(path, { signal });
      if (answer.status === 401) return hear("locked");
      for await (const data of events(answer)) {
        failures = 0;
        if (!signal.aborted) hear(JSON.parse(data));
      }
    } catch (cause) {
      if (!signal.aborted) console.debug("The stream broke:", cause);
    }
    if (failures > 0 && !signal.aborted) hear("lost");
    const pause = PAUSES[failures];
    if (pause === undefined) return;
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/**
 * The data of each event. The server writes it on one line.
 * @param {Response} answer
 * @returns {AsyncGenerator<string>}
 */
async function* events(answer) {
  const reader = answer.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop() ?? "";
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5));
  }
}
