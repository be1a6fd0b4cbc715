// Reading a transcript: following its end, holding still for a reader, and turning its window.

/** A reader this near an edge gets what lies beyond it. */
const NEAR_PIXELS = 300;

/**
 * The edge of the window that has been asked for as its middle, or "end" for the transcript's end.
 * @type {"earlier" | "later" | "end" | null}
 */
let turning = null;
/** The window has moved on in a drawing that was held back. */
let isHeld = false;
/** The last position that there was when the reader was last at the end. */
let seen = "";

/**
 * Call it before a drawing is put on the screen.
 * @param {boolean} isNew Whether it is of another view.
 * @returns {{hold: import("./morph.js").Hold, finish: () => void}}
 */
export function prepare(isNew) {
  const before = isNew ? null : list();
  const turned = turning;
  const follows = !before || turned === "end" || (!turned && !isHeld && isAtEnd(before));
  const edge = before && turned && edgeOf(before, turned);
  turning = null;
  isHeld = false;

  /** @type {import("./morph.js").Hold} */
  const hold = (shown, drawn) => {
    const slides = shown.getAttribute("data-first") !== drawn.getAttribute("data-first");
    if (shown === before && slides && !follows && !turned) isHeld = true;
    return shown === before && isHeld;
  };
  const finish = () => {
    const after = list();
    if (!after) return;
    const anchor = after.querySelector("[data-anchor]");
    if (!before && anchor) after.scrollTop += top(anchor) - top(after);
    else if (follows) after.scrollTop = after.scrollHeight;
    else if (anchor && edge !== null) after.scrollTop += top(anchor) - edge;
    showNewer(after);
  };
  return { hold, finish };
}

/** @param {() => void} refresh Has the view drawn anew, for the address as it is. */
export function attend(refresh) {
  /** @type {(to: NonNullable<typeof turning>, around: string | null) => void} */
  const turn = (to, around) => {
    turning = to;
    history.replaceState(
      null,
      "",
      location.hash.split("?")[0] + (around ? `?around=${around}` : ""),
    );
    refresh();
  };
  /** @param {Element} shown */
  const readOn = (shown) => {
    showNewer(shown);
    if (turning) return;
    const earlier = shown.querySelector("#earlier a")?.getAttribute("data-around");
    const hasLater = isHeld || shown.querySelector("#later") !== null;
    if (isAtEnd(shown) && location.hash.includes("around=")) turn("end", null);
    else if (hasLater && below(shown) < NEAR_PIXELS) turn("later", shown.getAttribute("data-last"));
    else if (earlier && shown.scrollTop < NEAR_PIXELS && below(shown) >= NEAR_PIXELS) {
      turn("earlier", earlier);
    }
  };
  document.addEventListener(
    "scroll",
    ({ target }) => target instanceof Element && target === list() && readOn(target),
    { capture: true },
  );
  document.addEventListener("click", (event) => {
    const control = event.target instanceof Element && event.target.closest("#newest, .more > a");
    if (!control) return;
    event.preventDefault();
    const edge = control.closest("#earlier") ? "earlier" : "later";
    turn(control.id === "newest" ? "end" : edge, control.getAttribute("data-around"));
  });
}

function list() {
  return document.getElementById("transcript");
}

/**
 * Where on the screen the first entry after the edge is, or would be.
 * @param {Element} shown
 * @param {string} edge
 */
function edgeOf(shown, edge) {
  const entries = shown.querySelectorAll(":scope > li:not(.more)");
  const box = entries[edge === "earlier" ? 0 : entries.length - 1]?.getBoundingClientRect();
  return (edge === "earlier" ? box?.top : box?.bottom) ?? null;
}

/** @param {Element} shown */
function showNewer(shown) {
  const latest = document.getElementById("reader")?.dataset.latest ?? "";
  if (isAtEnd(shown)) seen = latest;
  const isBehind = latest !== seen || shown.querySelector("#later") !== null;
  document.getElementById("newest")?.toggleAttribute("hidden", !isBehind);
}

/** @param {Element} shown */
function isAtEnd(shown) {
  return below(shown) < 24 && !isHeld && !shown.querySelector("#later");
}

/** @param {Element} shown */
function below(shown) {
  return shown.scrollHeight - shown.scrollTop - shown.clientHeight;
}

/** @param {Element} element */
function top(element) {
  return element.getBoundingClientRect().top;
}
