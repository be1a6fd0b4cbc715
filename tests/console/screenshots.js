// Draws every view, wide and narrow, light and dark, into the folder that is its argument.

import { join } from "node:path";
import { test } from "node:test";
import { press, Scene, shows, stop } from "./harness.js";

const SIZES = { wide: { width: 1180, height: 860 }, narrow: { width: 390, height: 800 } };

const LEAD = "Get the 2.4 release ready";
const FLAKY = "Make the flaky upload test pass";
const REPRODUCE = "Reproduce the failure under load";
const MACOS = "Check that the installer works on macOS";
const NOTES = "Draft the release notes";

const delegate = (task, environmentId, more) => [
  "tool",
  "delegate_task",
  { task, target: { environmentId, projectId: "app" }, ...more },
];
const script = {
  [LEAD]: [
    ["say", "Two things block the release. I will hand each to the machine that suits it."],
    delegate(FLAKY, "box"),
    delegate(MACOS, "mac-mini"),
    ["use", "delegate_task"],
    ["hang"],
  ],
  [FLAKY]: [
    ["say", "I will start with the test, and with the retry logic that it covers."],
    ["use", "Read tests/upload.rs"],
    ["use", "Read src/upload/retry.rs"],
    delegate(REPRODUCE, "box"),
    [
      "say",
      "The client starts its timeout before the server has bound its port, so a slow start uses up the first retry. I have moved the timer to after the handshake.",
    ],
    ["use", "Edit src/upload/retry.rs"],
    [
      "tool",
      "thread_report",
      { message: "Found the cause: a timer that starts too early. Checking the fix now." },
    ],
    ["askToRun", "cargo test --test upload -- --test-threads 8"],
  ],
  [REPRODUCE]: [["hang"]],
  [MACOS]: [
    [
      "question",
      "The installer has two builds.",
      { build: { type: "string", title: "Which first?", enum: ["Apple silicon", "Intel"] } },
    ],
  ],
  [NOTES]: [
    [
      "askToEdit",
      "CHANGELOG.md",
      "# Changes\n\n## 2.4 (unreleased)\n",
      "# Changes\n\n## 2.4\n\n- Uploads retry after a slow start.\n",
    ],
  ],
};

test("every view", async (t) => {
  const scene = new Scene(t);
  const labels = ["laptop", "box", "mac-mini", "old-nuc"];
  const [laptop, box, mac, nuc] = await Promise.all(
    labels.map((name) => scene.machine(name, script)),
  );
  const page = await scene.console(laptop);

  const draw = async (name, address, words) => {
    if (address) await page.evaluate((hash) => location.assign(hash), address);
    await shows(page, "body > :not([hidden])", words);
    for (const [size, viewport] of Object.entries(SIZES)) {
      await page.setViewportSize(viewport);
      for (const colorScheme of ["light", "dark"]) {
        await page.emulateMedia({ colorScheme });
        await page.evaluate(() => scrollTo(0, 0));
        const path = join(process.argv[2], `${name}-${size}-${colorScheme}.png`);
        await page.screenshot({ path, fullPage: true });
      }
    }
  };

  await draw("empty", "#/", "on its own");
  laptop.linkTo(box, "--access auto-accept-edits --approvals caller --new-repos");
  laptop.linkTo(mac, "--access full-access");
  box.linkTo(laptop, "--access read-only");
  laptop.sh(
    "git init -q; printf 'fn main() {\\n    retry(3);\\n}\\n' > main.rs; git add .; git commit -qm first",
  );
  const bump = "sed -i s/3/5/ main.rs; echo 'Retries five times.' > NOTES.md; echo done";
  const bumped = laptop.json(
    "run",
    "--worktree",
    "--provider",
    "shell",
    "--mode",
    "full-access",
    "--title",
    "Raise the retry count",
    bump,
  );
  laptop.detach("--project", "app", "--mode", "full-access", LEAD);
  await shows(page, "main", REPRODUCE);
  await draw("overview", "#/", "cargo test");

  const [{ threadId }] = laptop.json("approvals").approvals;
  await draw("thread", `#/threads/${box.id}/${threadId}`, "Found the cause");
  await page.getByText("Stop", { exact: true }).click();
  await draw("stop", null, "on every machine");
  await draw("command", `#/tasks/${bumped.taskId}`, "echo done");
  await draw("changes", `#/threads/${laptop.id}/${bumped.childThreadId}/changes`, "retry(5)");
  const lead = laptop.json("tasks").tasks.find(({ title }) => title === LEAD);
  await draw("parent", `#/tasks/${lead.taskId}`, "Its children");
  const asking = laptop.json("tasks").tasks.find(({ title }) => title === MACOS);
  await draw("question", `#/tasks/${asking.taskId}`, "Which first?");
  await draw("start", `#/threads/new?machine=${box.id}&project=app`, "It will run");

  laptop.linkTo(nuc, "--access approval-required");
  nuc.linkTo(laptop, "--access auto");
  laptop.json("revoke", "old-nuc");
  laptop.detach("--project", "app", NOTES);
  laptop.detach(
    "--on",
    "mac-mini",
    "--project",
    "app",
    "--provider",
    "shell",
    "echo Building; make install",
  );
  laptop.detach("--on", "old-nuc", "--project", "app", "--provider", "shell", "df -h /");
  await shows(page, ".bar .count", "3");
  nuc.node.kill("SIGKILL");
  await draw("approvals", "#/", "last known");
  await draw("threads", "#/threads", "All machines");
  const [stranded, failed] = laptop.json("tasks").tasks;
  await draw("unreachable", `#/tasks/${stranded.taskId}`, "cannot be fetched");
  await draw("failed", `#/tasks/${failed.taskId}`, "failed");
  await draw("machines", "#/machines", "An arrow points");
  await draw("machine", `#/machines/${box.id}`, "Saved access");
  await draw("redeem", "#/machines/link", "Call it");
  await draw("mutual", "#/machines/link?back=on", "What they may do here");
  await page.evaluate(() => location.assign("#/machines/invite"));
  await press(page, "Create the invite");
  await draw("invite", null, "Your invite");
  await draw("audit", "#/audit", "Who did what");
  await stop(laptop.node);
  await draw("down", null, "The node is not running");
});
