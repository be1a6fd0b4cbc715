// What was typed and not sent. It outlasts a reload, and a look at another page.

/** @typedef {HTMLInputElement | HTMLTextAreaElement} TextField */

/** @type {WeakSet<TextField>} */
const restored = new WeakSet();

/**
 * The fields of a form whose values shape its page, and which the server therefore fills.
 * @param {HTMLFormElement | null} form
 */
export function previewed(form) {
  return form?.dataset.preview?.split(" ") ?? [];
}

/** Fills the fields that have come onto the page. */
export function restoreDrafts() {
  for (const field of draftsIn(document).filter((field) => !restored.has(field))) {
    restored.add(field);
    field.value = sessionStorage.getItem(key(field)) ?? field.value;
    // An option that was typed must not be sent unseen.
    if (field.value) field.closest("details.more")?.setAttribute("open", "");
  }
}

/**
 * Call it as a form is sent.
 * @param {HTMLFormElement} form
 * @returns {() => void} Forgets what was sent. What was typed meanwhile stays.
 */
export function beginSending(form) {
  const fields = [...form.querySelectorAll("[data-secret]"), ...draftsIn(form)].filter(isText);
  const sent = fields.map((field) => ({ field, text: field.value }));
  return () => {
    for (const { field, text } of sent) {
      if (field.value.startsWith(text)) field.value = field.value.slice(text.length).trimStart();
      save(field);
    }
  };
}

/**
 * @param {EventTarget | null} target
 * @returns {target is TextField}
 */
function isText(target) {
  if (target instanceof HTMLInputElement) return target.type === "text";
  return target instanceof HTMLTextAreaElement;
}

/** @param {TextField} field */
function isDraft(field) {
  const isSent = field.form?.dataset.action !== undefined;
  return isSent && !previewed(field.form).includes(field.name) && !("secret" in field.dataset);
}

/** @param {ParentNode} within */
function draftsIn(within) {
  return [...within.querySelectorAll("textarea, input")].filter(isText).filter(isDraft);
}

/** @param {TextField} field */
function save(field) {
  if (isDraft(field) && field.value) sessionStorage.setItem(key(field), field.value);
  else sessionStorage.removeItem(key(field));
}

/** @param {TextField} field */
function key({ form, name }) {
  const data = new FormData(form ?? undefined);
  const subject = ["target", "approval", "position"].map((own) => data.get(own));
  return [form?.dataset.action, name, ...subject].join(" ");
}

document.addEventListener("input", ({ target }) => isText(target) && save(target));
