// Someone who supervises work on other machines can do all of it in the page.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { go, ON_BOX, press, Scene, section, shows, UNTIL_GO } from "./harness.js";

test("two nodes are paired through the page", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await Promise.all([scene.machine("laptop"), scene.machine("box")]);
  const [here, there] = [await scene.console(laptop), await scene.console(box)];

  await there.getByRole("link", { name: "Let a machine in here" }).click();
  await there.getByRole("radio", { name: /^auto-accept-edits/ }).check();
  await there.getByLabel("They answer their own approvals").check();
  await there.getByRole("group", { name: "Projects" }).getByLabel("All").uncheck();
  await there.getByLabel("app", { exact: true }).check();
  await shows(there, "aside", "Projects: app.");
  await shows(there, "aside", "that person can approve anything");
  await press(there, "Create the invite");
  const invite = await there.locator("#invite-line").textContent();
  await section(there, "Machines");

  await here.getByRole("link", { name: "Link to another machine" }).click();
  await here.getByRole("textbox", { name: "Invite" }).fill(invite);
  await press(here, "Link");
  await shows(here, ".map .arrow.out.good", "auto-accept-edits");
  await shows(there, ".map .arrow.in", "Access of laptop here: auto-accept-edits");
  const [{ access, approvals, projects, onward }] = box.json("links").grants;
  assert.deepEqual(
    [access, approvals, projects, onward],
    ["auto-accept-edits", "caller", ["app"], false],
  );

  await here.getByRole("link", { name: "Redeem an invite" }).click();
  await here.getByRole("textbox", { name: "Invite" }).fill(invite);
  await press(here, "Link");
  await shows(here, ".outcome .callout", "used");
  assert.equal(
    await here.getByRole("textbox", { name: "Invite" }).inputValue(),
    invite,
    "what was typed stays",
  );
});

test("a mutual invite links two nodes both ways", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await Promise.all([scene.machine("laptop"), scene.machine("box")]);
  const [here, there] = [await scene.console(laptop), await scene.console(box)];
  await there.getByRole("link", { name: "Let a machine in here" }).click();
  await there.getByLabel("Accept a link back").check();
  await press(there, "Create the invite");
  const invite = await there.locator("#invite-line").textContent();

  await here.getByRole("link", { name: "Link to another machine" }).click();
  await here.getByRole("textbox", { name: "Invite" }).fill(invite);
  await here.getByLabel("Also let that machine in here").check();
  await here.getByRole("radio", { name: /^auto-accept-edits/ }).check();
  await press(here, "Link");
  await shows(here, ".arrow.out.good", "approval-required");
  await shows(here, ".arrow.in.good", "auto-accept-edits");
  await section(there, "Machines");
  await shows(there, ".arrow.out.good", "auto-accept-edits");
  await there.locator(".map a").click();
  await shows(there, "#link", "direct via 127.0.0.1");
});

test("a remote command is approved, and its output arrives as it is printed", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access approval-required --approvals caller");
  const page = await scene.console(laptop);
  const command = `echo $((6 * 7)) first; ${UNTIL_GO}; echo $((6 * 8)) second`;
  laptop.detach(...ON_BOX, "--title", "count", command);

  await shows(page, ".approval", "Run a command on box");
  assert.match(await page.title(), /^\(1\) /);
  assert.equal(await page.locator(".approval pre").textContent(), command);
  assert.equal(await page.locator(".approval .facts").textContent(), "countappshell");
  await page.locator(".approval").getByRole("link", { name: "count" }).click();
  await shows(page, "#thread", "limited by the link's access");
  await press(page, "Approve");

  await shows(page, ".is-reply", "42 first");
  await page.getByLabel("Run another command").fill("echo $((6 * 9)) third");
  assert.doesNotMatch(await page.title(), /^\(/);
  assert.equal(await page.getByText("48 second").count(), 0);
  box.write("app/go", "");
  await shows(page, ".is-reply", "48 second");
  await shows(page, "#thread .badge", "completed");

  // The draft and the focus have outlasted those drawings.
  await page.keyboard.press("Control+Enter");
  await press(page, "Always in this thread");
  await shows(page, ".is-reply", "54 third");
});

test("an approval that cannot be answered here says where, and is denied there by keyboard", async (t) => {
  const scene = new Scene(t);
  const script = { edit: [["askToEdit", "notes", "one\ntwo\n", "one\n2\n"]] };
  const [laptop, box] = await scene.linked("--access approval-required", script);
  laptop.detach("--on", "box", "--project", "app", "edit");
  const [here, there] = [await scene.console(laptop), await scene.console(box)];

  await shows(here, ".approval", "This is answered on box");
  assert.equal(await here.locator(".approval button").count(), 0);
  const changed = await here.locator(".diff :is(.removed, .added)").allTextContents();
  assert.deepEqual(changed, ["-two\n", "+2\n"]);

  await shows(there, ".approval", "Make an edit");
  await there.keyboard.press("Tab");
  await there.keyboard.press("Enter");
  for (const _ of ["notify", "thread", "reason"]) await there.keyboard.press("Tab");
  await there.keyboard.type("keep the words\n");
  await shows(here, "#approvals", "Nothing waits for you");
  await here.locator(".threads a").click();
  await shows(here, ".is-approval", /denied by .*keep the words/);
});

test("an agent's question is answered over a link, and its turn is steered", async (t) => {
  const scene = new Scene(t);
  const store = { type: "string", title: "Store", enum: ["SQLite", "Postgres"] };
  const fields = { store, name: { type: "string", title: "Name" } };
  const script = { design: [["question", "Where does it go?", fields], ["hang"]] };
  const [laptop] = await scene.linked("--access approval-required", script);
  const { taskId } = laptop.detach("--on", "box", "--project", "app", "design");
  const page = await scene.console(laptop);
  await page.evaluate((hash) => location.assign(hash), `#/tasks/${taskId}`);

  await page.getByRole("radio", { name: "Postgres" }).check();
  await page.getByRole("textbox", { name: "Name" }).fill("orders");
  await press(page, "Answer");
  await shows(page, ".is-reply", /You chose (Postgres and orders|orders and Postgres)/);

  await page.getByLabel("Send a message").fill("the indexes");
  await press(page, "Steer");
  await shows(page, ".is-reply", "Turning to the indexes");
});

test("a tree across two machines is stopped from its root", async (t) => {
  const scene = new Scene(t);
  const delegates = (task, more) => [
    [
      "tool",
      "delegate_task",
      { task, target: { environmentId: "box", projectId: "app" }, ...more },
    ],
    ["hang"],
  ];
  const script = {
    root: delegates("child"),
    child: [["tool", "thread_report", { message: "halfway there" }], ...delegates("grandchild")],
    grandchild: [["hang"]],
  };
  const [laptop, box] = await scene.linked("--access auto-accept-edits", script);
  const page = await scene.console(laptop);
  await section(page, "Threads");
  laptop.detach("--project", "app", "--mode", "full-access", "root");

  await shows(page, ".threads ol ol a", /grandchild.*box.*auto-accept-edits.*running/);
  await shows(page, ".threads > li > ol > li > a", /child.*box.*limited by the link's access/);
  await page.locator(".threads > li > ol > li > a").click();
  await shows(page, ".is-report", "halfway there");
  await page.getByRole("link", { name: "a thread on laptop" }).click();
  await shows(page, "h1", "root");
  await page.getByText("Stop", { exact: true }).click();
  await press(page, "Stop it and all below");
  await shows(page, "#thread .badge", "cancelled");

  await section(page, "Threads");
  await page.locator(".threads .badge", { hasText: "cancelled" }).nth(2).waitFor();
  assert.deepEqual(
    box.json("threads").threads.map(({ status }) => status),
    ["cancelled", "cancelled"],
  );
});

test("a refused send is shown in its target's transcript", async (t) => {
  const scene = new Scene(t);
  const laptop = await scene.machine("laptop", {});
  const run = (...words) => laptop.json("run", "--project", "app", ...words);
  const threadId = run("--mode", "full-access", "broad").childThreadId;
  const page = await scene.console(laptop);
  await page.locator(".threads a").click();
  await shows(page, ".is-reply", "Noted.");

  const narrow = [
    ["tool", "thread_send", { threadId, message: "do it for me" }],
    ["say", "It was refused."],
  ];
  laptop.write("script.json", JSON.stringify({ narrow }));
  const sender = run("--mode", "auto-accept-edits", "narrow").childThreadId;
  await shows(page, ".is-refused_send", sender);

  await section(page, "Audit");
  await shows(page, ".audit .badge", "started");
  await page.getByLabel("Kind of entry").selectOption("Refusals");
  await page
    .locator(".audit .badge", { hasText: "started" })
    .first()
    .waitFor({ state: "detached" });
  assert.deepEqual(await page.locator(".audit .badge").allTextContents(), ["refused"]);
  await page.getByRole("searchbox").pressSequentially("no such words");
  await shows(page, ".empty", "Nothing matches");
});

test("lowering a grant warns, interrupts the work above it and narrows the form", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access --project app --see all", {});
  const task = laptop.detach(...ON_BOX, UNTIL_GO);
  const [here, there] = [await scene.console(laptop), await scene.console(box)];
  const offered = () => here.getByRole("radio").evaluateAll((all) => all.map(({ value }) => value));
  await here.getByRole("link", { name: "New task" }).click();
  await here.getByLabel("Machine").selectOption("box");
  await shows(here, "#modes", "has to name its project");
  assert.ok(await here.getByRole("button", { name: "Start the task" }).isDisabled());
  await here.getByLabel("Project").selectOption("app");
  await shows(here, "#modes", "That is full-access here");
  assert.deepEqual(await offered(), [
    "inherit",
    "approval-required",
    "auto-accept-edits",
    "full-access",
  ]);

  await there.locator(".map a").click();
  await there.getByRole("radio", { name: /^auto-accept-edits/ }).check();
  await shows(there, "aside", "Its work above auto-accept-edits is interrupted");
  await press(there, "Save access");
  await shows(there, ".map .arrow.in", "auto-accept-edits");
  const [{ access, projects, see }] = box.json("links").grants;
  assert.deepEqual([access, projects, see], ["auto-accept-edits", ["app"], "all"]);

  await shows(here, "#modes", "That is auto-accept-edits here");
  assert.deepEqual(await offered(), ["inherit", "approval-required", "auto-accept-edits"]);
  await here.getByRole("radio", { name: /^auto-accept-edits/ }).check();
  await here.getByLabel("Provider").selectOption("shell");
  await shows(here, "#modes", "limited by what the provider offers");
  assert.deepEqual(await offered(), ["inherit", "approval-required"]);
  assert.equal(await here.getByRole("radio", { checked: true }).inputValue(), "approval-required");
  await here.evaluate((id) => location.assign(`#/tasks/${id}`), task.taskId);
  await shows(here, "#thread .badge", "interrupted");

  await there.locator(".map a").click();
  await there.getByText("Revoke access…").click();
  await press(there, "Yes, revoke");
  await section(here, "Machines");
  await shows(here, ".map .badge", "revoked");
  await here.locator(".map a").click();
  await here.getByText("Unlink…").click();
  await press(here, "Yes, unlink");
  await shows(here, ".empty", "laptop has no links yet");
});

test("a task from the form runs in a worktree, and its changes are a diff", async (t) => {
  const scene = new Scene(t);
  const [laptop] = await scene.linked("--access full-access --new-repos");
  laptop.sh("git init -q; echo old > file; git add .; git commit -qm first");
  const page = await scene.console(laptop);

  await page.getByRole("link", { name: "New task" }).click();
  await page.getByLabel("Command", { exact: true }).fill("echo '<b>new</b>' > file\ntouch other");
  await page.getByLabel("Machine").selectOption("box");
  await shows(page, "#footer", "a worktree of");
  await page.getByRole("radio", { name: /^full-access/ }).check();
  await press(page, "Start the task");
  await shows(page, "#thread", "chosen by name");
  await page.getByRole("link", { name: "Changes" }).click();
  await shows(page, ".diff .added", "+<b>new</b>");
  assert.deepEqual(await page.locator(".file summary b").allTextContents(), ["file", "other"]);
  assert.equal(laptop.sh("cat file"), "old\n");
});

test("a project that holds the repository gets a worktree unless its folder is chosen", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access");
  const origin = laptop.sh("git init -q; git commit -qm first --allow-empty; pwd").trim();
  box.sh(`git clone -q ${origin} clone; envlink project add clone`);
  const page = await scene.console(laptop);

  await page.getByRole("link", { name: "New task" }).click();
  await page.getByLabel("Machine").selectOption("box");
  await page.getByRole("combobox", { name: "Project" }).selectOption("clone");
  await shows(page, "#footer", "a worktree of");
  await page.getByRole("checkbox", { name: /^In the project's folder/ }).check();
  await shows(page, "#footer", "the project clone");
});

test("a question on the overview keeps what was chosen and typed while the page changes", async (t) => {
  const scene = new Scene(t);
  const store = { type: "string", title: "Store", enum: ["SQLite", "Postgres"] };
  const script = {
    design: [["question", "Where?", { store, name: { type: "string", title: "Name" } }]],
  };
  const laptop = await scene.machine("laptop", script);
  laptop.detach("--project", "app", "design");
  const page = await scene.console(laptop);
  await page.getByRole("textbox", { name: "Name" }).fill("orders");
  await page.reload();
  await page.getByRole("radio", { name: "Postgres" }).check();
  laptop.detach("--provider", "shell", "true");
  await shows(page, "h1 .count", "2");
  await press(page, "Answer");
  await page.locator(".threads a", { hasText: "design" }).click();
  await shows(page, ".is-reply", /You chose (Postgres and orders|orders and Postgres)/);
});

test("a plan proceeds, and its thread's mode is changed", async (t) => {
  const scene = new Scene(t);
  const laptop = await scene.machine("laptop", {});
  const { taskId } = laptop.json("run", "--project", "app", "--plan", "think");
  const page = await scene.console(laptop);
  await go(page, `/tasks/${taskId}`, "Noted.");
  await press(page, "Proceed with the plan");
  await shows(page, ".is-message", "Go ahead with your plan.");
  await page.locator("#mode summary").click();
  await press(page, "auto-accept-edits");
  await shows(page, "#thread .mode", "auto-accept-edits");
  const [{ runtimeMode, interactionMode }] = laptop.json("threads").threads;
  assert.deepEqual([runtimeMode, interactionMode], ["auto-accept-edits", "default"]);
});

test("a task takes a branch, variables and a time limit, and a file of it is downloaded", async (t) => {
  const scene = new Scene(t);
  const [laptop] = await scene.linked("--access full-access --new-repos");
  laptop.sh("git init -q; echo out > .gitignore; git add .; git commit -qm first");
  const page = await scene.console(laptop);
  await go(page, "/threads/new", "More options");
  await page
    .getByLabel("Command", { exact: true })
    .fill("mkdir out; echo $WORD > out/é.txt; touch new; sleep 60");
  await page.getByLabel("Machine").selectOption("box");
  await shows(page, "#footer", "a worktree of");
  await page.getByText("More options").click();
  await page.getByLabel("Branch for its changes").fill("chosen");
  await page.getByLabel("Variables").fill("WORD=a=b");
  await page.getByLabel("Time limit").fill("3s");
  await press(page, "Start the task");
  await shows(page, "#thread .badge", "failed");

  await page.getByRole("link", { name: "Changes" }).click();
  await shows(page, "#apply code", "chosen");
  await page.getByLabel("Fetch a file").fill("out/absent");
  await press(page, "Download");
  await shows(page, "#fetch .outcome", "out/absent");
  await page.getByLabel("Fetch a file").fill("out/é.txt");
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
  assert.deepEqual(
    [download.suggestedFilename(), readFileSync(await download.path(), "utf8")],
    ["é.txt", "a=b\n"],
  );
});
