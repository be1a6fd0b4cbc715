// Every page says what is so.

import assert from "node:assert/strict";
import { test } from "node:test";
import { go, ON_BOX, press, Scene, section, shows, stop } from "./harness.js";

test("an unlink that has not arrived stays on the page until it has", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access");
  await stop(box.node);
  const page = await scene.console(laptop);
  await page.locator(".map a").click();
  await shows(page, "#link .properties", /Last reached\s*just now/);
  await page.getByText("Unlink…").click();
  await press(page, "Yes, unlink");
  await shows(page, "#toast", "Unlinked from");
  await page.reload();
  const notice = page.getByText("box has not been notified");
  await notice.waitFor();

  await box.serve();
  await notice.waitFor({ state: "detached" });
  const there = await scene.console(box);
  await shows(there, ".map .badge", "unlinked by its owner");
  await there.locator(".map a").click();
  await there.getByText("Remove from the list…").click();
  await press(there, "Yes, forget");
  await shows(there, ".empty", "box has no links yet");
});

test("a caller sees its limits, and a host whether its caller is there", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access auto --project app --max-running 2");
  const [here, there] = [await scene.console(laptop), await scene.console(box)];
  await go(here, `/machines/${box.id}`, /Projects\s*app.*Runs at once\s*2/);
  await shows(there, ".map .badge", "connected here");
  await stop(laptop.node);
  await shows(there, ".map .badge", "last seen just now");
  assert.equal(await there.locator(".arrow.good").count(), 0);
});

test("a run that the host's owner starts shows, and its changes can be fetched and applied", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access --new-repos");
  laptop.sh("git init -q; git commit -qm first --allow-empty");
  const task = laptop.json("run", "--on", "box", "--provider", "shell", "true");
  const page = await scene.console(laptop);
  await go(page, `/tasks/${task.taskId}`, "completed");

  box.json("send", task.childThreadId, "echo theirs > late; echo $((6 * 7))");
  await shows(page, ".is-reply", "42");
  await shows(page, "#thread .badge", "completed");
  await press(page, "Fetch its latest changes");
  await shows(page, ".tabs .count", "1");
  await page.getByRole("link", { name: "Changes" }).click();
  await press(page, "Apply");
  await shows(page, "#apply", /Applied to/);
  assert.equal(laptop.sh("cat late"), "theirs\n");
  await press(page, "Undo");
  await shows(page, "#apply", "Not yet applied");
  assert.equal(laptop.sh("ls"), "");
});

test("a page that was left open makes no refusals in the host's audit log", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access");
  const { taskId } = laptop.json("run", ...ON_BOX, "true");
  const page = await scene.console(laptop);
  await go(page, `/tasks/${taskId}`, "completed");
  box.json("access", "laptop", "--project", "scratch");
  await shows(page, "main", "cannot be fetched");
  laptop.sh(
    "for i in $(seq 10); do envlink run --on box --project scratch --provider shell true; done",
  );
  laptop.detach("--provider", "shell", "true");
  await shows(page, ".bar .count", "1");
  assert.deepEqual(
    box.json("audit").entries.filter(({ action }) => action === "refused"),
    [],
  );
});

test("a remote parent shows its child, and the approval that the child waits for", async (t) => {
  const scene = new Scene(t);
  const delegate = [
    "tool",
    "delegate_task",
    { task: "echo ok", title: "the child", target: { providerInstanceId: "shell" } },
  ];
  const script = { lead: [delegate, ["say", "Handed on."]] };
  const [laptop] = await scene.linked("--access approval-required --approvals caller", script);
  const { taskId } = laptop.detach("--on", "box", "--project", "app", "lead");
  const page = await scene.console(laptop);
  await go(page, `/tasks/${taskId}`, "Handed on.");
  await shows(page, "#children", /the child.*waiting/);
  await shows(page, ".approval", /the child.*echo ok/);
  await press(page, "Approve");
  await shows(page, "#children", /the child.*completed/);
});

test("a node that is frozen is said to be, until it answers again", async (t) => {
  const scene = new Scene(t);
  const laptop = await scene.machine("laptop");
  const page = await scene.console(laptop);
  laptop.node.kill("SIGSTOP");
  const notice = page.getByRole("heading", { name: "The node is not answering" });
  await notice.waitFor();
  laptop.node.kill("SIGCONT");
  await notice.waitFor({ state: "hidden" });
});

test("a sixth window says why it waits, and the others go on working", async (t) => {
  const scene = new Scene(t);
  const laptop = await scene.machine("laptop");
  laptop.detach("--provider", "shell", "true");
  const first = await scene.console(laptop);
  let last;
  for (let count = 2; count <= 6; count++) {
    last = await first.context().newPage();
    await last.goto(first.url());
    await last
      .getByRole("heading", { name: count < 6 ? "Approvals" : "Too many windows are open" })
      .waitFor();
  }
  await press(first, "Approve");
  await shows(first, "#approvals", "Nothing waits");
  await first.close();
  await shows(last, "#approvals", "Nothing waits");
});

test("an approval that is answered elsewhere says what became of it", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access approval-required --approvals caller");
  const [own, theirs] = ["echo own", "echo theirs"].map((command) =>
    laptop.detach(...ON_BOX, command),
  );
  const page = await scene.console(laptop);
  await shows(page, "h1 .count", "2");
  laptop.json("deny", own.taskId);
  await shows(page, ".closed", "echo own on box was denied by the owner");
  box.json("approve", theirs.childThreadId);
  await shows(
    page,
    ".closed",
    "echo theirs on box is no longer pending. It was answered on another machine",
  );
});

test("a refusal names fields and not flags, and times are local", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access");
  const page = await scene.console(laptop, { timezoneId: "Asia/Tokyo", locale: "en-GB" });
  await go(page, "/machines/link?back=on", "What they may do here");
  await page
    .getByRole("textbox", { name: "Invite" })
    .fill(box.json("invite", "--access", "auto").invite);
  await press(page, "Link");
  await shows(page, ".outcome", "Untick “Also let that machine in here”");

  await section(page, "Audit");
  const at = new Date(laptop.json("audit").entries.at(-1).at);
  await shows(page, ".audit time", at.toLocaleTimeString("en-GB", { timeZone: "Asia/Tokyo" }));

  await stop(box.node);
  await go(page, `/tasks/${laptop.detach(...ON_BOX, "true").taskId}`, "last reached at");
  assert.doesNotMatch(await page.locator("main").innerText(), /\dT\d|`/);
});
