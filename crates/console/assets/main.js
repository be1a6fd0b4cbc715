// The page's whole job: follow the view that the address names, and put it on the screen.

import { attend, restoreDrafts } from "./forms.js";
import { follow, hangUp } from "./live.js";
import { announce } from "./notify.js";
import { byId, cover, draw } from "./screen.js";
import { begin } from "./session.js";

/** The next drawing is of another view. */
let isNew = true;
/** Of this browser's tabs, one stays connected while it is hidden, to count and announce approvals. */
let isWatchman = false;

/** @param {import("./live.js").News} news */
function hear(news) {
  if (typeof news === "string" || "down" in news) {
    document.title = "Not connected · envlink";
    return typeof news === "string" ? cover(news) : cover("down", news.down);
  }
  const isFirst = !document.getElementById("main");
  document.title = news.title;
  cover(null);
  draw(news.html, isNew);
  announce(news.approvals);
  if (!isNew) return;
  isNew = false;
  restoreDrafts();
  scrollTo(0, 0);
  const field = document.querySelector("[data-autofocus]");
  if (field instanceof HTMLElement) field.focus();
  else if (!isFirst) byId("main").focus({ preventScroll: true });
}

/** A browser opens six connections to a server at most, so the other hidden tabs give theirs up. */
function refresh() {
  if (!document.hidden || isWatchman || isNew) return void follow(hearAndRest);
  hangUp();
  document.title = document.title.replace(/^\(\d+\) /, "");
}

/** @param {import("./live.js").News} news */
function hearAndRest(news) {
  hear(news);
  if (document.hidden && !isWatchman && !isNew) refresh();
}

async function arrive() {
  // If that fails, the stream says what is wrong.
  await begin().catch(() => {});
  isNew = true;
  refresh();
}

attend(refresh);
addEventListener("hashchange", arrive);
document.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("[data-skip]")) byId("main").focus();
});
await arrive();
document.addEventListener("visibilitychange", refresh);
navigator.locks.request("watchman", () => {
  isWatchman = true;
  if (document.hidden) refresh();
  // The lock is held until the tab is closed.
  return new Promise(() => {});
});
