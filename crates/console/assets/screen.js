// What is on the screen: the view, the notices that cover it, and toasts.

import { restoreDrafts } from "./drafts.js";
import { morph } from "./morph.js";
import { prepare } from "./transcript.js";

const TOAST_MILLISECONDS = 6000;
/** How long approvals take no clicks after they have moved, so that none meant for one hits the next. */
const SETTLE_MILLISECONDS = 600;
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];

/** Only what the server drew becomes markup. The content security policy refuses any other way in. */
const policy = /** @type {Window & {trustedTypes?: TrustedTypes}} */ (window).trustedTypes;
/** @typedef {{createHTML: (html: string) => string}} Rules */
/** @typedef {{createPolicy: (name: string, rules: Rules) => Rules}} TrustedTypes */
const trusted = policy?.createPolicy("console", { createHTML: (html) => html });

const relative = new Intl.RelativeTimeFormat("en");
const exact = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const view = byId("view");

let toastTimer = 0;
let settleTimer = 0;

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no "${id}"`);
  return element;
}

/** @param {string} html */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = trusted?.createHTML(html) ?? html;
  wordTimes(template.content);
  return template.content;
}

/**
 * @param {string} html
 * @param {boolean} isNew Whether it is another view than the one that is shown.
 */
export function draw(html, isNew) {
  const { hold, finish } = prepare(isNew);
  const places = approvalPlaces();
  if (isNew) view.replaceChildren(parse(html));
  else morph(view, parse(html), hold);
  restoreDrafts();
  finish();
  if (!isNew && approvalPlaces() !== places) settle();
}

/**
 * Covers the view with one of the notices, or with none.
 * @param {string | null} outage
 * @param {string} cause
 */
export function cover(outage, cause = "") {
  for (const notice of document.querySelectorAll("div.outage"))
    notice.toggleAttribute("hidden", notice.id !== outage);
  view.inert = outage !== null;
  if (outage === "locked") view.replaceChildren();
  if (outage) byId(outage).querySelector(".cause")?.replaceChildren(cause);
}

/** @param {string | Node} content */
export function toast(content) {
  byId("toast").replaceChildren(content);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MILLISECONDS);
}

/** @param {ParentNode} root */
function wordTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const seconds = (date.getTime() - Date.now()) / 1000;
    const unit = UNITS.find(([, size]) => Math.abs(seconds) >= size * 0.99);
    const soon = seconds > 5 ? "in a moment" : "just now";
    const ago = unit ? relative.format(Math.round(seconds / unit[1]), unit[0]) : soon;
    [time.textContent, time.title] =
      "exact" in time.dataset ? [exact.format(date), ago] : [ago, exact.format(date)];
  }
}

function approvalPlaces() {
  const cards = /** @type {NodeListOf<HTMLElement>} */ (view.querySelectorAll(".approval"));
  return [...cards].map((card) => `${card.id} ${card.offsetTop}`).join();
}

function settle() {
  view.classList.add("settling");
  clearTimeout(settleTimer);
  settleTimer = setTimeout(() => view.classList.remove("settling"), SETTLE_MILLISECONDS);
}

setInterval(() => wordTimes(view), 20_000);
