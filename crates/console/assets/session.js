// The session. It is kept in storage that belongs to this origin, port included, and shown in a header.

const STORED = "session";

/** Exchanges the key in the address for a session, if there is a key. */
export async function begin() {
  const key = location.hash.match(/^#key=(\w*)/)?.[1];
  if (key === undefined) return;
  history.replaceState(null, "", "#/");
  const answer = await fetch("/session", { method: "POST", headers: bearer(key) });
  if (answer.ok) localStorage.setItem(STORED, await answer.text());
}

/**
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<Response>}
 */
export function request(path, options) {
  return fetch(path, { ...options, headers: bearer(localStorage.getItem(STORED) ?? "") });
}

/**
 * @param {string} secret
 * @returns {HeadersInit}
 */
function bearer(secret) {
  return { authorization: `Bearer ${secret}` };
}
