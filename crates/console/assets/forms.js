// Forms. `data-action` names what one asks for, and `data-preview` the fields that shape its page.

import { beginSending, previewed } from "./drafts.js";
import { byId, parse, toast } from "./screen.js";
import { request } from "./session.js";

/** @typedef {{toast: string | null, outcome: string | null, go: string | null}} Done */

const TYPING_MILLISECONDS = 200;

let typingTimer = 0;

/** @param {() => void} refresh Has the view drawn anew, for the address as it is. */
export function attend(refresh) {
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    if (event.target instanceof HTMLFormElement) submit(event.target, event.submitter, refresh);
  });
  document.addEventListener("input", ({ target }) => {
    if (target instanceof HTMLSelectElement) preview(target, refresh);

    if (!(target instanceof HTMLInputElement || target instanceof HTMLTextAreaElement)) return;
    if (!previewed(target.form).includes(target.name)) return;
    clearTimeout(typingTimer);
    if (["checkbox", "radio"].includes(target.type)) preview(target, refresh);
    else typingTimer = setTimeout(() => preview(target, refresh), TYPING_MILLISECONDS);
  });
  document.addEventListener("keydown", (event) => {
    const sends = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (sends && event.target instanceof HTMLTextAreaElement) send(event.target.form);
    if (event.key === "Escape") closeConfirmations(null);
  });
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element)) return;
    closeConfirmations(target);
    const source = target.closest("[data-copy]")?.getAttribute("data-copy");
    if (source) copy(byId(source));
  });
}

/**
 * As a press of its button would. `requestSubmit` alone takes no notice of one that is disabled.
 * @param {HTMLFormElement | null} form
 */
function send(form) {
  if (form && !form.querySelector("button.primary:disabled")) form.requestSubmit();
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @param {() => void} refresh
 */
async function submit(form, button, refresh) {
  if (!form.dataset.action || form.getAttribute("aria-busy")) return;
  const outcome = form.querySelector(".outcome");
  const body = new URLSearchParams(fields(form, button));
  const forgetSent = beginSending(form);
  form.setAttribute("aria-busy", "true");
  outcome?.replaceChildren();
  try {
    const answer = await request(`/do/${form.dataset.action}`, { method: "POST", body });
    if (answer.status === 413) return toast("That is far too long to send.");
    if (answer.status === 401) return refresh();
    const file = new URLSearchParams(answer.headers.get("envlink-file") ?? "").get("name");
    if (file) return save(await answer.blob(), file);
    /** @type {Done} */
    const done = await answer.json();
    const isShown = done.outcome !== null && outcome?.isConnected;
    if (isShown) {
      outcome.replaceChildren(parse(done.outcome ?? ""));
      outcome.scrollIntoView({ block: "nearest" });
    } else if (done.toast) toast(parse(done.toast));
    if (!answer.ok) return;
    forgetSent();
    closeConfirmations(null);
    // It would put this form's choices in the address of the next page.
    clearTimeout(typingTimer);
    if (done.go) location.hash = done.go;
    else refresh();
  } catch {
    toast("The console did not answer, so this may not have been done.");
  } finally {
    form.removeAttribute("aria-busy");
  }
}

/**
 * Puts the form's choices in the address, for the server to draw what follows from them.
 * @param {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} changed
 * @param {() => void} refresh
 */
function preview({ form, name }, refresh) {
  const names = previewed(form);
  if (!form?.isConnected || !names.includes(name)) return;
  const chosen = fields(form, null).filter(([own = "", value]) => value && names.includes(own));
  history.replaceState(null, "", `${location.hash.split("?")[0]}?${new URLSearchParams(chosen)}`);
  refresh();
}

/**
 * @param {Blob} content
 * @param {string} name
 */
function save(content, name) {
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(content),
    download: name,
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @returns {string[][]}
 */
function fields(form, button) {
  return [...new FormData(form, button)].map(([name, value]) => [name, String(value)]);
}

/** @param {Element | null} except Leaves open the one that holds this. */
function closeConfirmations(except) {
  for (const details of document.querySelectorAll("details.confirm[open]")) {
    if (details.contains(except)) continue;
    if (details.contains(document.activeElement)) details.querySelector("summary")?.focus();
    details.removeAttribute("open");
  }
}

/** @param {Element} source */
async function copy(source) {
  getSelection()?.selectAllChildren(source);
  await navigator.clipboard.writeText(source.textContent ?? "").then(
    () => toast("Copied."),
    () => toast("The browser would not copy it. It is selected, for you to copy."),
  );
}
