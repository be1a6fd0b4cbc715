// The browser's notification of a new approval, for whoever asks for it.

import { toast } from "./screen.js";

const STORED = "notify";

/**
 * The approvals that are no news. Those that were open when the page came are among them.
 * @type {Set<string> | undefined}
 */
let known;

/** @param {import("./live.js").Approval[]} approvals */
export function announce(approvals) {
  const fresh = approvals.filter(({ id }) => known && !known.has(id));
  known = new Set(approvals.map(({ id }) => id));
  showChoice();
  if (!isOn() || document.hasFocus()) return;
  for (const { id, title, body } of fresh) {
    // The tag makes one notification of those that several tabs raise.
    new Notification(title, { body, tag: id }).addEventListener("click", () => {
      location.hash = "#/";
      focus();
    });
  }
}

function isOn() {
  return localStorage.getItem(STORED) === "on" && window.Notification?.permission === "granted";
}

function showChoice() {
  const button = document.getElementById("notify");
  if (!button || !("Notification" in window)) return;
  button.hidden = false;
  button.setAttribute("aria-pressed", String(isOn()));
}

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof Element && target.closest("#notify"))) return;
  const wanted = !isOn();
  const isRefused = wanted && (await Notification.requestPermission()) !== "granted";
  localStorage.setItem(STORED, wanted ? "on" : "off");
  showChoice();
  if (isRefused) toast("The browser does not let this page notify you.");
  else
    toast(wanted ? "You are notified of approvals while you are away." : "Notifications are off.");
});
