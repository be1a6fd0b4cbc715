// The session. It is kept in storage that belongs to this origin, port included, and shown in a header.

const STORED = "session";

/** The console is served for devices, at an address that lasts. */
export const isDevice = document.body.hasAttribute("data-device");

/**
 * Exchanges the key in the address for a session, if there is a key.
 * @returns {Promise<string>} Why that failed, if it did.
 */
export async function begin() {
  const key = location.hash.match(/^#key=(\w*)/)?.[1];
  if (key === undefined) return "";
  history.replaceState(null, "", "#/");
  return exchange(key);
}

/**
 * @param {string} key A link's key, or a device's code as it was typed.
 * @returns {Promise<string>} Why it gave no session, if it did not.
 */
export async function exchange(key) {
  const headers = bearer(key.replace(/[^a-z0-9]/gi, ""));
  const answer = await fetch("/session", { method: "POST", headers }).catch(() => null);
  if (answer?.status === 401) return answer.text();
  if (!answer?.ok) return "The console did not answer.";
  localStorage.setItem(STORED, await answer.text());
  return "";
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
