// A day's work on four machines, which passes through every view.

import { press, Scene, shows, stop } from "./harness.js";
import { behindProxy, PHONE } from "./phone.js";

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
    [
      "plan",
      {
        "Reproduce the failure": "completed",
        "Fix the timer": "in_progress",
        "Run the tests under load": "pending",
      },
    ],
    ["use", "Read tests/upload.rs"],
    [
      "run",
      "cargo test --test upload",
      "test retries_a_slow_start ... FAILED\n\ntest result: 11 passed; 1 failed",
      "failed",
    ],
    ["use", "Read src/upload/retry.rs"],
    delegate(REPRODUCE, "box"),
    [
      "say",
      "The client starts its timeout before the server has bound its port, so a slow start uses up the first retry. I have moved the timer to **after** the handshake:\n\n```rust\n// Not before the server has answered.\nlet deadline = Instant::now() + Duration::from_secs(5);\n```\n\n| Run | Failures |\n|---|---|\n| Before | 7 of 100 |\n| After `retry.rs` | 0 of 100 |",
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

/** Calls `look` with the page and a name, at each view. */
export async function tour(t, look) {
  const scene = new Scene(t);
  const { laptop, origin } = await behindProxy(t, scene, script);
  const labels = ["box", "mac-mini", "old-nuc"];
  const [box, mac, nuc] = await Promise.all(labels.map((name) => scene.machine(name, script)));
  const desk = await scene.console(laptop);
  let page = desk;

  const draw = async (name, address, words) => {
    if (address) await page.evaluate((hash) => location.assign(hash), address);
    await shows(page, "body > :not([hidden])", words);
    await look(page, name);
  };

  await draw("empty", "#/", "has no links yet");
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
  await page.keyboard.press("Escape");
  await draw("command", `#/tasks/${bumped.taskId}`, "echo done");
  await page.locator("#mode summary").click();
  await draw("mode", null, "takes effect at once");
  await draw("changes", `#/threads/${laptop.id}/${bumped.childThreadId}/changes`, "retry(5)");
  const lead = laptop.json("tasks").tasks.find(({ title }) => title === LEAD);
  await draw("parent", `#/tasks/${lead.taskId}`, "Its children");
  const asking = laptop.json("tasks").tasks.find(({ title }) => title === MACOS);
  await draw("question", `#/tasks/${asking.taskId}`, "Which first?");
  await draw("start", `#/threads/new?machine=${box.id}&project=app`, "It will run");

  await page.getByText("More options").click();
  await draw("options", null, "Time limit");

  page = await scene.page(PHONE);
  await page.goto(origin);
  await draw("device-pair", null, "not paired");
  await page.goto(laptop.json("device", "add").url);
  await draw("device-overview", null, "cargo test");
  await draw("device-machine", `#/machines/${box.id}`, "Saved access");
  page = desk;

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
  await shows(page, ".bar .count", "4");
  nuc.node.kill("SIGKILL");
  await draw("approvals", "#/", "last known");
  await draw("threads", "#/threads", "The work on this machine");
  const [stranded, failed] = laptop.json("tasks").tasks;
  await draw("unreachable", `#/tasks/${stranded.taskId}`, "cannot be fetched");
  await draw("failed", `#/tasks/${failed.taskId}`, "failed");
  await draw("machines", "#/machines", "Each arrow shows");
  await draw("machine", `#/machines/${box.id}`, "Saved access");
  await draw("redeem", "#/machines/link", "Call it");
  await draw("mutual", "#/machines/link?back=on", "What they may do here");
  await page.evaluate(() => location.assign("#/machines/invite"));
  await press(page, "Create the invite");
  await draw("invite", null, "Your invite");
  await draw("ended", `#/machines/${nuc.id}`, "Remove from the list");
  laptop.json("unlink", "old-nuc");
  await draw("unlinking", "#/machines", "has not been notified");
  await draw("missing", "#/nowhere", "no such page");
  await draw("audit", "#/audit", "Who did what");
  await stop(laptop.node);
  await draw("down", null, "The node is not running");
}
