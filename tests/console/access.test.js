// The console gives no more access than its screen shows.

import assert from "node:assert/strict";
import { test } from "node:test";
import { press, Scene, shows, stop } from "./harness.js";

/**
 * @typedef {import("playwright-core").Page} Page
 * @typedef {import("playwright-core").Locator} Locator
 */

/** @type {(page: Page, value: string) => Locator} */
const radio = (page, value) => page.getByRole("radio", { name: new RegExp(`^${value} `) });

/** @type {(page: Page, name: string) => Promise<boolean>} */
const isDisabled = (page, name) => page.getByRole("button", { name }).isDisabled();

/**
 * Fills in New task for a plan in `approval-required`, in the project "app" on "box".
 * @param {Page} page
 */
async function chooseNarrowly(page) {
  await page.getByRole("link", { name: "New task" }).click();
  await page.getByLabel("Task", { exact: true }).fill("look around");
  await page.getByLabel("Machine").selectOption("box");
  await shows(page, "#modes", "That is full-access here");
  await page.getByLabel("Project").selectOption("app");
  await shows(page, "#footer", "the project app");
  await radio(page, "approval-required").check();
  await page.getByLabel("Plan only").check();
}

test("a new task's choices outlast a look at a machine that is down", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access", {});
  const down = await scene.machine("down");
  laptop.linkTo(down, "--access full-access");
  await stop(down.node);
  const page = await scene.console(laptop);
  await chooseNarrowly(page);

  await page.getByLabel("Machine").selectOption("down");
  await shows(page, "#start .callout", "down");
  await page.getByLabel("Machine").selectOption("box");
  await shows(page, "#footer", "It will run");
  await press(page, "Start the task");
  await shows(page, ".is-reply", "Noted.");
  const [{ runtimeMode, interactionMode, projectId }] = box.json("threads").threads;
  assert.deepEqual([runtimeMode, interactionMode, projectId], ["approval-required", "plan", "app"]);
});

test("a choice that is not on offer stays, and nothing starts until it is changed", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access", {});
  const page = await scene.console(laptop);
  await chooseNarrowly(page);

  await page.getByLabel("Provider").selectOption("shell");
  await shows(page, "#footer", "on the provider shell");
  assert.ok(await page.getByLabel("Plan only").isChecked());
  assert.ok(await isDisabled(page, "Start the task"));
  await page.getByLabel("Provider").selectOption("agent");
  await shows(page, "#footer", "on the provider agent");
  assert.ok(await page.getByLabel("Plan only").isChecked());

  laptop.json("project", "remove", "app");
  await page.getByLabel("Machine").selectOption("laptop");
  await shows(page, "#modes .callout", "no project");
  assert.equal(await page.getByLabel("Project").inputValue(), "app");
  assert.ok(await isDisabled(page, "Start the task"));
  assert.deepEqual(box.json("threads").threads, []);
});

test("an inherited mode is never broader than the one that was shown", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access");
  const page = await scene.console(laptop);
  await page.getByRole("link", { name: "New task" }).click();
  await page.getByLabel("Command", { exact: true }).fill("true");
  await shows(page, "#modes", "That is approval-required here");

  // The page is not drawn again in time.
  await page.route("**/live/**", () => {});
  await page.getByLabel("Machine").selectOption("box");
  await press(page, "Start the task");
  await shows(page, ".outcome", "full-access");
  assert.deepEqual(box.json("threads").threads, []);
});

test("an invite shows its own terms, and whether it was used or has expired", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await Promise.all([scene.machine("laptop"), scene.machine("box")]);
  const page = await scene.console(box);
  await page.getByRole("link", { name: "Let a machine in here" }).click();
  await press(page, "Create the invite");
  await shows(page, "#invitation", /not used yet.*Projects: all.*until you revoke it/);
  const unlimited = await page.locator("#invite-line").textContent();
  const address = page.url();

  await page.getByRole("link", { name: "Create another" }).click();
  await page.getByRole("group", { name: "Projects" }).getByLabel("All").uncheck();
  await page.getByLabel("app", { exact: true }).check();
  await page.getByLabel("Access ends after").fill("1h");
  await shows(page, "aside", /Projects: app\..*ends after 1 hour/);
  assert.equal(await page.locator("#invite-line").count(), 0);
  await page.getByLabel("The invite is good for").fill("2s");
  await press(page, "Create the invite");
  await shows(page, "#invitation", /It expired.*Projects: app\..*ends after 1 hour/);
  assert.equal(await page.locator("#invite-line").count(), 0);

  await page.goto(address);
  await shows(page, "#invitation", /not used yet.*Projects: all/);
  laptop.json("link", unlimited);
  await shows(page, "#invitation", "It was used by laptop");
  assert.equal(await page.locator("#invite-line").count(), 0);
});

test("the limits on a link back outlast unticking it", async (t) => {
  const scene = new Scene(t);
  const page = await scene.console(await scene.machine("laptop"));
  await page.getByRole("link", { name: "Link to another machine" }).click();
  await page.getByLabel("Also let that machine in here").check();
  await page.getByRole("group", { name: "Projects" }).getByLabel("All").uncheck();
  await page.getByLabel("app", { exact: true }).check();
  await page.getByLabel("Also let that machine in here").uncheck();
  await shows(page, "aside", "It gets no access");
  await page.getByLabel("Also let that machine in here").check();
  await shows(page, "aside", "Projects: app.");
});

test("the saved grant is always shown, and a stale draft cannot be saved", async (t) => {
  const scene = new Scene(t);
  const [, box] = await scene.linked("--access full-access");
  const page = await scene.console(box);
  await page.locator(".map a").click();
  await page.getByLabel("They can go onward").check();
  await shows(page, "#access aside", "not saved");
  await shows(page, "#saved", "full-access");

  box.json("access", "laptop", "read-only", "--project", "app");
  await page.reload();
  await shows(page, "#saved", /read-only.*Projects: app\./);
  await shows(page, "#access aside", "changed since this draft was begun");
  assert.ok(await isDisabled(page, "Save access"));

  // As when the change comes between the last drawing and the press.
  await page.locator("#access").evaluate((form) => form.requestSubmit());
  await shows(page, "#access .outcome", "has changed");
  const [{ access, projects, onward }] = box.json("links").grants;
  assert.deepEqual([access, projects, onward], ["read-only", ["app"], false]);

  await page.getByRole("link", { name: "Discard the draft" }).click();
  await radio(page, "read-only").and(page.locator(":checked")).waitFor();
  await page.getByLabel("They can go onward").check();
  await press(page, "Save access");
  await shows(page, "#toast", "Saved. laptop has read-only access.");
  const [saved] = box.json("links").grants;
  assert.deepEqual([saved.projects, saved.onward], [["app"], true]);
});

test("a grant's allowed commands show in its form, and outlast a save", async (t) => {
  const scene = new Scene(t);
  const [, box] = await scene.linked("--access approval-required --allow-command make");
  const page = await scene.console(box);
  await page.locator(".map a").click();
  const commands = page.getByLabel("Commands that run without approval");
  assert.equal(await commands.inputValue(), "make");
  await commands.fill("make\ncargo test");
  await shows(page, "#access aside", "cargo test");
  await press(page, "Save access");
  await shows(page, "#toast", "Saved.");

  await page.locator(".map a").click();
  await page.getByLabel("They can go onward").check();
  await press(page, "Save access");
  await shows(page, "h1", "Machines");
  assert.deepEqual(box.json("links").grants[0].allowCommands, ["make", "cargo test"]);
});

test("a grant that names a removed project can be narrowed", async (t) => {
  const scene = new Scene(t);
  const [, box] = await scene.linked("--access full-access --project app");
  box.json("project", "remove", "app");
  const page = await scene.console(box);
  await page.locator(".map a").click();
  await radio(page, "read-only").check();
  await press(page, "Save access");
  await shows(page, ".map .arrow.in", "read-only");
  assert.deepEqual(box.json("links").grants[0].projects, ["app"]);
});
