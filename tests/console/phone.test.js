// Away from the desk: being told, and answering from a phone.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { checkAccessibility, press, Scene, shows, stop } from "./harness.js";
import { behindProxy, PHONE } from "./phone.js";

test("a phone pairs, is notified, and approves a command two links away", async (t) => {
  const scene = new Scene(t);
  const command = "echo $((6 * 7)) | tee answer";
  const target = { environmentId: "far", projectId: "app", providerInstanceId: "shell" };
  const script = {
    lead: [
      ["tool", "delegate_task", { task: command, target }],
      ["say", "Handed on."],
    ],
  };
  const { laptop, ntfy } = await behindProxy(t, scene);
  const [box, far] = await Promise.all([scene.machine("box", script), scene.machine("far")]);
  laptop.linkTo(box, "--access full-access --approvals caller --onward");
  box.linkTo(far, "--access approval-required --approvals caller");

  const page = await scene.page(PHONE);
  await page.goto(laptop.json("device", "add", "pixel").url);
  await shows(page, "#approvals", "Nothing waits");
  assert.doesNotMatch(page.url(), /key/);
  await page.close();

  const told = once(ntfy, "message", { signal: AbortSignal.timeout(30_000) });
  laptop.detach("--on", "box", "--project", "app", "lead");
  const [{ click, title, body }] = await told;
  assert.deepEqual([title, body], ["Waiting for you", "A task on far"]);

  const opened = await page.context().newPage();
  await opened.goto(click);
  await shows(opened, ".approval", `Run a command on far`);
  const button = await opened.getByRole("button", { name: "Approve" }).boundingBox();
  assert.ok(
    button.y > 0 && button.y + button.height < PHONE.viewport.height,
    "it opens on the approval",
  );
  assert.equal(await opened.locator(".approval pre").textContent(), command);
  await checkAccessibility(opened);
  await opened.getByRole("button", { name: "Approve" }).tap();
  await shows(opened, "#children", /far.*completed/);
  await shows(opened, ".is-notification", "42");
  assert.equal(far.sh("cat ../app/answer"), "42\n");
  assert.equal(
    laptop.json("audit").entries.find(({ action }) => action === "approved").actor,
    'device "pixel"',
  );

  laptop.json("device", "revoke", "pixel");
  await opened.getByRole("heading", { name: "This device is not paired" }).waitFor();
  assert.doesNotMatch(await opened.content(), /laptop/);
});

test("a home screen's app pairs by a typed code, and outlasts a restart of the node", async (t) => {
  const scene = new Scene(t);
  const { laptop, origin } = await behindProxy(t, scene);
  const { taskId } = laptop.detach("--provider", "shell", "echo waiting");
  const page = await scene.page(PHONE);
  await page.goto(`${origin}/#/tasks/${taskId}`);
  await page.getByLabel("Code").fill("wrong");
  await press(page, "Pair");
  await shows(page, "#locked", "That code is wrong");
  await checkAccessibility(page);
  await page.getByLabel("Code").fill(` ${laptop.json("device", "add").code.toLowerCase()}`);
  await press(page, "Pair");
  await shows(page, ".approval", "echo waiting");
  assert.equal(await page.locator("#composer, #mode").count(), 0);

  const browser = await page.context().newCDPSession(page);
  const { errors, manifest } = await browser.send("Page.getAppManifest");
  assert.deepEqual(
    [errors, manifest.display, manifest.startUrl],
    [[], "kStandalone", `${origin}/`],
  );
  const width = await page.evaluate(async (src) => {
    const icon = Object.assign(new Image(), { src });
    await icon.decode();
    return icon.naturalWidth;
  }, manifest.icons[0].url);
  assert.equal(width, 512);

  await stop(laptop.node);
  await page.getByRole("heading", { name: /cannot be reached/ }).waitFor();
  await laptop.serve();
  await shows(page, "#thread .badge", "interrupted");
});
