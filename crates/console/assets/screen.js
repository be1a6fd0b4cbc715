// What is on the screen: the view, the notices that cover it, and toasts.

import { morph } from "./morph.js";

const OUTAGES = ["locked", "lost", "down"];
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
const view = byId("view");
/** The latest drawing, if a part of it has been held back. */
let held = "";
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
  const before = document.getElementById("transcript");
  const follows = isNew || !before || isAtEnd(before);
  held = follows ? "" : html;
  const places = approvalPlaces();
  if (isNew) view.replaceChildren(parse(html));
  else morph(view, parse(html), (shown, drawn) => !follows && slides(shown, drawn));

  const transcript = document.getElementById("transcript");
  if (transcript && follows) transcript.scrollTop = transcript.scrollHeight;
  if (!isNew && approvalPlaces() !== places) settle();
}

/**
 * Covers the view with one of the notices, or with none.
 * @param {string | null} outage
 * @param {string} cause
 */
export function cover(outage, cause = "") {
  for (const id of OUTAGES) byId(id).hidden = id !== outage;
  view.inert = outage !== null;
  if (outage === "locked") view.replaceChildren();
  if (outage) byId(outage).querySelector(".cause")?.replaceChildren(cause);
}

/** @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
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
    time.textContent = unit ? relative.format(Math.round(seconds / unit[1]), unit[0]) : soon;
    time.title = date.toLocaleString();
  }
}

/**
 * Whether a transcript would lose its first lines, and so move under its reader's eyes.
 * @param {Element} shown
 * @param {Element} drawn
 */
function slides(shown, drawn) {
  return shown.getAttribute("data-first") !== drawn.getAttribute("data-first");
}

/** @param {Element} element */
function isAtEnd(element) {
  return element.scrollHeight - element.scrollTop - element.clientHeight < 24;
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

// A transcript that was held still catches up when its reader is back at the end.
view.addEventListener(
  "scroll",
  ({ target }) => {
    const isTranscript = target instanceof Element && target.id === "transcript";
    if (held && isTranscript && isAtEnd(target)) draw(held, false);
  },
  { capture: true },
);
setInterval(() => wordTimes(view), 20_000);
