// The browser's part of `tests/agents/console.rs`, whose arguments are a console's link and a task.

import assert from "node:assert/strict";
import { test } from "node:test";
import { checkAccessibility, go, press, Scene, shows } from "./harness.js";

test("a real agent's edit is approved, and its transcript read", async (t) => {
  const [link, task] = process.argv.slice(2);
  const page = await new Scene(t).page();
  await page.goto(link);
  await shows(page, ".approval", /Make an edit on box.*résumé\.json/s);
  await shows(page, ".approval .diff .added", "+{}");
  await go(page, `/tasks/${task}`, "Write it.");
  await press(page, "Approve");

  await shows(page, "#thread .badge", "completed");
  await shows(page, ".is-reply strong", "written");
  await shows(page, ".is-reply pre .string", '"a"');
  await shows(page, ".is-reply", "<img src=x onerror=alert(1)>");
  await shows(page, ".is-tool .badge", "completed");
  assert.equal(await page.locator("main img").count(), 0);
  await checkAccessibility(page);
});
