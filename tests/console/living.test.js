// The page stays true and usable while things happen to it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ON_BOX, press, Scene, shows, stop } from "./harness.js";

test("a node that is down is said to be, and the page carries on when it is back", async (t) => {
  const scene = new Scene(t);
  const laptop = await scene.machine("laptop");
  const [server, page] = [await laptop.console(), await scene.page()];
  await page.goto(server.url);
  await page.getByRole("link", { name: "New task" }).click();
  await page.locator("textarea").first().fill("half a thought");

  await stop(laptop.node);
  const notice = page.getByRole("heading", { name: "The node is not running" });
  await notice.waitFor();
  await laptop.serve();
  await notice.waitFor({ state: "hidden" });
  assert.equal(await page.locator("textarea").first().inputValue(), "half a thought");

  await stop(server.process);
  await page.getByRole("heading", { name: "The console has stopped" }).waitFor();
});

test("a text outlasts a reload, and what is typed during a send stays", async (t) => {
  const scene = new Scene(t);
  const [laptop] = await scene.linked("--access full-access");
  const { taskId } = laptop.json("run", ...ON_BOX, "true");
  const page = await scene.console(laptop);
  await page.getByRole("link", { name: "New task" }).click();
  await page.locator("textarea").first().fill("half a thought");
  await page.reload();
  await page.locator("textarea:focus").waitFor();
  assert.equal(await page.locator("textarea").first().inputValue(), "half a thought");

  await page.evaluate((hash) => location.assign(hash), `#/tasks/${taskId}`);
  const message = page.getByLabel("Run another command");
  await page.route("**/do/send", async (route) => {
    await message.pressSequentially(" echo next");
    await route.continue();
  });
  await message.fill("echo $((6 * 7)) first");
  await message.press("Control+Enter");
  await shows(page, ".is-reply", "42 first");
  await page.locator("#composer:not([aria-busy])").waitFor();
  assert.equal(await message.inputValue(), "echo next");
});

test("the keyboard does not start a task whose machine has dropped out of the form", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access");
  const page = await scene.console(laptop);
  await page.getByRole("link", { name: "New task" }).click();
  await page.getByLabel("Machine").selectOption("box");
  await shows(page, "#modes", "That is full-access here");
  await page.locator("textarea").first().fill("true");

  await stop(box.node);
  await page.getByRole("button", { name: "Start the task", disabled: true }).waitFor();
  await page.evaluate(() => {
    window.submitted = 0;
    document.addEventListener("submit", () => window.submitted++);
  });
  await page.locator("textarea").first().press("Control+Enter");
  assert.equal(await page.evaluate(() => window.submitted), 0);
});

test("an approval is announced to someone who asked for that and is away", async (t) => {
  const scene = new Scene(t);
  const laptop = await scene.machine("laptop");
  const page = await scene.console(laptop);
  // A headless browser has no desktop to show one on, and never loses the focus.
  await page.evaluate(() => {
    window.shown = [];
    document.hasFocus = () => false;
    window.Notification = class extends EventTarget {
      static permission = "granted";
      static requestPermission = async () => "granted";
      constructor(title, { body }) {
        super();
        window.shown.push(`${title}: ${body}`);
      }
    };
  });
  laptop.detach("--provider", "shell", "echo before");
  await shows(page, ".approval", "echo before");
  await press(page, "Notify me");
  await page.getByRole("button", { name: "Notify me", pressed: true }).waitFor();
  laptop.detach("--provider", "shell", "echo after");
  await shows(page, ".approval", "echo after");
  assert.deepEqual(await page.evaluate(() => window.shown), [
    "Run a command on laptop: echo after",
  ]);
});

test("no view is wider than a phone, and every control has a name", async (t) => {
  const scene = new Scene(t);
  const [laptop, other] = await Promise.all(
    ["laptop", "b".repeat(64)].map((name) => scene.machine(name)),
  );
  laptop.linkTo(other, "--access approval-required --approvals caller");
  other.linkTo(laptop, "--access auto-accept-edits");
  const task = laptop.detach("--on", other.id, "--provider", "shell", `echo ${"x".repeat(300)}`);
  const page = await scene.console(laptop, { viewport: { width: 360, height: 740 } });
  const views = {
    "/machines": "Each arrow shows",
    "/machines/invite": "Whoever redeems",
    "/machines/link": "Call it",
    [`/machines/${other.id}`]: "Unlink",
    "/threads": "The work on this machine",
    "/threads/new": "Start the task",
    [`/tasks/${task.taskId}`]: "Always in this thread",
    "/audit": "Who did what",
    "/": "Always in this thread",
  };
  for (const [address, words] of Object.entries(views)) {
    await page.evaluate((address) => location.assign(`#${address}`), address);
    await shows(page, "main", words);
    assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= 360, address);
    const unnamed = /- (button|link|textbox|searchbox|combobox|checkbox|radio)(?! ")/;
    assert.doesNotMatch(await page.locator("body").ariaSnapshot(), unnamed, address);
  }
});

test("the file that the browser is given leads into the console", async (t) => {
  const scene = new Scene(t);
  const laptop = await scene.machine("laptop");
  laptop.sh("mkfifo opened; echo '#!/bin/sh\necho $1 > opened' > browser; chmod +x browser");
  laptop.options.env.BROWSER = laptop.path("work/browser");
  const [page] = await Promise.all([scene.page(), laptop.console()]);
  await page.goto(`file://${laptop.sh("timeout 30 cat opened").trim()}`, { waitUntil: "commit" });
  await shows(page, "h1", "Approvals");
});

test("hidden tabs leave connections for others, and one of them goes on counting", async (t) => {
  const scene = new Scene(t);
  const laptop = await scene.machine("laptop");
  const first = await scene.console(laptop);
  // A headless browser hides no tab.
  const setHidden = (tab, value) =>
    tab.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  let tab = first;
  for (let count = 1; count < 8; count++) {
    await setHidden(tab, true);
    tab = await first.context().newPage();
    await tab.goto(first.url());
    await shows(tab, "h1", "Approvals");
  }
  laptop.detach("--provider", "shell", "true");
  await shows(first, "h1 .count", "1");
  const [, second] = first.context().pages();
  await setHidden(second, false);
  await shows(second, "h1 .count", "1");
});
