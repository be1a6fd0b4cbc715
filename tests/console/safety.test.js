// What agents and peers say stays text, and the session stays with the console's own page.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { go, ON_BOX, press, Scene, section, shows } from "./harness.js";

const MARKUP = `<img src=x onerror=alert(1)></pre><script>alert(2)</script>"&amp;`;

test("markup in a label, a title, a command and its output is shown literally", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access approval-required --approvals caller");
  const page = await scene.console(laptop);
  const isText = async (selector, text = MARKUP) => {
    await shows(page, selector, text);
    assert.equal(await page.locator("main :is(img, script)").count(), 0);
  };
  laptop.detach(...ON_BOX, "--title", MARKUP, `echo '${MARKUP}\u202e'`);

  await isText(".approval a");
  await isText(".approval pre", `${MARKUP}\\u{202e}`);
  await isText(".threads b");
  await press(page, "Approve");
  await shows(page, "#approvals", "Nothing waits");
  await page.locator(".threads a").click();
  await isText("h1");
  await isText(".is-reply", `${MARKUP}\\u{202e}`);
  assert.ok((await page.title()).startsWith("<img src=x"));
  await section(page, "Audit");
  await isText(".audit");

  // No label can hold markup, so the one place that shows it is the refusal.
  await section(page, "Machines");
  await page.getByRole("link", { name: "Redeem an invite" }).click();
  await page
    .getByLabel("Invite")
    .first()
    .fill(box.json("invite", "--access", "auto").invite);
  await page.getByLabel("Call it").fill(MARKUP);
  await press(page, "Link");
  await isText(".outcome", `"${MARKUP}" is not a valid label`);
});

test("the policy lets no markup in but the server's, and no inline script", async (t) => {
  const scene = new Scene(t);
  const page = await scene.console(await scene.machine("laptop"));
  const inject = page.evaluate(
    (html) => document.body.insertAdjacentHTML("beforeend", html),
    MARKUP,
  );
  await assert.rejects(inject, /TrustedHTML/);
  await assert.rejects(page.addScriptTag({ content: "window.ran = true" }));
  assert.equal(await page.evaluate(() => window.ran), undefined);
  scene.complaints.length = 0;
});

test("a link opens one browser, whose tabs share the session", async (t) => {
  const scene = new Scene(t);
  const { url } = await (await scene.machine("laptop")).console();
  const [first, second] = [await scene.page(), await scene.page()];
  await first.goto(url);
  await shows(first, "h1", "Approvals");
  assert.doesNotMatch(first.url(), /key/);

  await second.goto(url);
  await second.getByRole("heading", { name: "This browser has no session" }).waitFor();
  assert.doesNotMatch(await second.content(), /laptop/);

  const tab = await first.context().newPage();
  await tab.goto(new URL("/#/audit", url).href);
  await shows(tab, "h1", "Audit");
});

test("another server on this machine gets neither the session nor the use of it", async (t) => {
  const scene = new Scene(t);
  const laptop = await scene.machine("laptop");
  const page = await scene.console(laptop);
  const { origin } = new URL(page.url());
  const session = await page.evaluate(() => localStorage.getItem("session"));
  assert.match(session, /^\w{40}$/);

  const heard = [];
  const neighbour = createServer((request, response) => {
    heard.push(request.url, ...request.rawHeaders);
    response.setHeader("content-type", "text/html");
    response.end(
      `<form method="post" action="${origin}/do/invite"><button name="access" value="auto">`,
    );
  });
  t.after(() => neighbour.close());
  await once(neighbour.listen(0, "127.0.0.1"), "listening");
  await page.goto(`http://127.0.0.1:${neighbour.address().port}/`);

  assert.ok(heard.length > 0 && !heard.join().includes(session));
  assert.deepEqual(await page.context().cookies(), []);
  assert.equal(await page.evaluate(() => localStorage.length + sessionStorage.length), 0);
  const withSession = page.evaluate(
    ([address, authorization]) =>
      fetch(address, { method: "POST", headers: { authorization }, body: "access=auto" }),
    [`${origin}/do/invite`, `Bearer ${session}`],
  );
  await assert.rejects(withSession, /Failed to fetch/);
  const [answer] = await Promise.all([
    page.waitForResponse(`${origin}/do/invite`),
    page.click("button"),
  ]);
  assert.equal(answer.status(), 403);
  assert.ok(laptop.json("audit").entries.every(({ action }) => action !== "invited"));
});

test("a double click approves one command, and not the one that moves into its place", async (t) => {
  const scene = new Scene(t);
  const laptop = await scene.machine("laptop");
  for (const command of ["true", "false"]) laptop.detach("--provider", "shell", command);
  const page = await scene.page();
  await page.clock.install();
  await page.goto((await laptop.console()).url);
  await shows(page, ".approval", "false");
  await page.clock.pauseAt(Date.now() + 5000);

  const box = await page.getByRole("button", { name: "Approve" }).first().boundingBox();
  const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
  const underPointer = () =>
    page.evaluate(([x, y]) => document.elementFromPoint(x, y).closest("button")?.value, [x, y]);
  await page.mouse.click(x, y);
  await shows(page, "h1 .count", "1");
  assert.equal(await underPointer(), undefined);
  await page.clock.runFor(1000);
  assert.equal(await underPointer(), "allow");
});

test("hostile Markdown stays text, and loads nothing", async (t) => {
  const scene = new Scene(t);
  const hostile = `${MARKUP}\n\n![pixel](http://127.0.0.1:1/p.png) [run](javascript:alert(3)) [in](#/audit)\n\n<div id="composer">`;
  const laptop = await scene.machine("laptop", { read: [["say", hostile]] });
  const { taskId } = laptop.json("run", "--project", "app", "read");
  const page = await scene.console(laptop);
  const origins = new Set();
  page.on("request", (request) => origins.add(new URL(request.url()).origin));
  await go(page, `/tasks/${taskId}`, "<img src=x onerror=alert(1)></pre><script>alert(2)</script>");

  assert.equal(await page.locator(".is-reply :is(img, script, [id])").count(), 0);
  const links = await page.locator(".is-reply a").evaluateAll((all) => all.map((a) => a.href));
  assert.deepEqual(links, ["http://127.0.0.1:1/p.png"]);
  assert.deepEqual([...origins], [new URL(page.url()).origin]);
});
