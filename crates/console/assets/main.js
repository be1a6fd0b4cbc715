// The page's whole job: follow the view that the address names, and put it on the screen.

import * as forms from "./forms.js";
import { follow, hangUp } from "./live.js";
import { announce } from "./notify.js";
import { byId, cover, draw } from "./screen.js";
import { begin, exchange } from "./session.js";
import * as transcript from "./transcript.js";

/** The next drawing is of another view. */
let isNew = true;
/** Of this browser's tabs, one stays connected while it is hidden, to count and announce approvals. */
let isWatcher = false;

/** Why the latest key or code gave no session. */
let refusal = "";

/** @param {import("./live.js").Update} update */
function show(update) {
  if ("outage" in update) {
    document.title = "Not connected · envlink";
    isNew ||= update.outage === "locked";
    return cover(update.outage, update.outage === "locked" ? refusal : update.cause);
  }
  const isFirst = !document.getElementById("main");
  document.title = update.title;
  cover(null);
  draw(update.html, isNew);
  announce(update.approvals);
  if (!isNew) return;
  isNew = false;
  scrollTo(0, 0);
  document.querySelector("[data-reveal]")?.scrollIntoView({ block: "center" });
  const field = document.querySelector("[data-autofocus]");
  if (field instanceof HTMLElement) field.focus();
  else if (!isFirst) byId("main").focus({ preventScroll: true });
}

/** A browser opens six connections to a server at most, so the other hidden tabs give theirs up. */
function refresh() {
  if (!document.hidden || isWatcher || isNew) return void follow(showAndRest);
  hangUp();
  document.title = document.title.replace(/^\(\d+\) /, "");
}

/** @param {import("./live.js").Update} update */
function showAndRest(update) {
  show(update);
  if (document.hidden && !isWatcher && !isNew) refresh();
}

async function arrive() {
  refusal = await begin();
  isNew = true;
  refresh();
}

forms.attend(refresh);
transcript.attend(refresh);
document.getElementById("pair")?.addEventListener("submit", async ({ target }) => {
  if (!(target instanceof HTMLFormElement)) return;
  refusal = await exchange(String(new FormData(target).get("code")));
  if (!refusal) target.reset();
  refresh();
});
addEventListener("hashchange", arrive);
document.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("[data-skip]")) byId("main").focus();
});
await arrive();
document.addEventListener("visibilitychange", refresh);
addEventListener("online", refresh);
navigator.locks.request("watcher", () => {
  isWatcher = true;
  if (document.hidden) refresh();
  // The lock is held until the tab is closed.
  return new Promise(() => {});
});
