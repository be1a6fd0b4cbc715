// A transcript, a list and a diff can be read, however long they are.

import assert from "node:assert/strict";
import { test } from "node:test";
import { go, ON_BOX, press, Scene, section, shows, UNTIL_GO } from "./harness.js";

const font = (locator) => locator.evaluate((element) => getComputedStyle(element).fontFamily);

/** The number on the line that is at the top of the transcript's view. */
function topLine(page) {
  return page.evaluate(() => {
    const { left, top } = document.getElementById("transcript").getBoundingClientRect();
    const { offsetNode, offset } = document.caretPositionFromPoint(left + 25, top + 100);
    const text = offsetNode.textContent;
    return Number.parseInt(text.slice(text.lastIndexOf("\n", offset - 1) + 1), 10);
  });
}

/** Scrolls to near an edge of the window, and waits until that has turned. Returns the top line before and after. */
async function turn(page, edge) {
  const list = page.locator("#transcript");
  const shape = () => list.evaluate(({ dataset }) => `${dataset.first} ${dataset.last}`);
  const [was, release] = [await shape(), {}];
  const gate = new Promise((resolve) => Object.assign(release, { resolve }));
  await page.route("**/live/**", (route) => gate.then(() => route.continue()), { times: 1 });
  await list.evaluate(
    (own, edge) =>
      own.scrollTo(0, edge === "top" ? 200 : own.scrollHeight - own.clientHeight - 200),
    edge,
  );
  const before = await topLine(page);
  release.resolve();
  await page.waitForFunction((was) => {
    const { first, last } = document.getElementById("transcript").dataset;
    return `${first} ${last}` !== was;
  }, was);
  return [before, await topLine(page)];
}

test("a long transcript reads on in both directions, and holds still for a reader", async (t) => {
  const scene = new Scene(t);
  const [laptop, box] = await scene.linked("--access full-access");
  const print = (from) =>
    `for i in $(seq ${from} 2000 ${from + 49_999}); do seq $i $((i + 1999)); sleep 0.03; done`;
  laptop.detach(...ON_BOX, "--title", "long", `${print(100_000)}; ${UNTIL_GO}; ${print(150_000)}`);
  const page = await scene.console(laptop);
  await page.locator(".threads a").click();
  await shows(page, ".is-reply", /\b149999\b/);
  assert.ok((await topLine(page)) > 149_900, "it follows the end");

  await page.locator("#transcript").evaluate((list) => list.scrollBy(0, -2000));
  const place = await topLine(page);
  box.write("app/go", "");
  await shows(page, "#thread .badge", "completed");
  await page.getByRole("button", { name: "Newer output" }).waitFor();
  assert.equal(await topLine(page), place);

  for (const edge of ["bottom", "bottom", "top", "top", "top", "bottom"]) {
    const [before, after] = await turn(page, edge);
    assert.ok(Math.abs(before - after) <= 1, `from ${before} to ${after} at the ${edge}`);
  }
  await press(page, "Newer output");
  await shows(page, ".is-reply", /\b199999\b/);
  assert.ok((await topLine(page)) > 199_900);
  await page.locator("#newest").waitFor({ state: "hidden" });
});

test("an agent's Markdown, tool calls, plan and usage are rendered", async (t) => {
  const scene = new Scene(t);
  const work = [
    ["plan", { Look: "in_progress", Fix: "pending" }],
    ["run", "cargo build", "Finished in 3s"],
    ["run", "cargo test", "assertion failed", "failed"],
    ["askToEdit", "notes", "one\n", "two\n"],
    ["plan", { Look: "completed", Fix: "in_progress" }],
    [
      "say",
      "## Found\n\n| Test | Time |\n|:--|--:|\n| `upload` | 3 s |\n\n```rust\nlet x = 1;\n```",
    ],
  ];
  const laptop = await scene.machine("laptop", { work });
  const { taskId } = laptop.detach("--project", "app", "work");
  const page = await scene.console(laptop);
  await press(page, "Approve");
  await go(page, `/tasks/${taskId}`, "1200 tokens in, 34 out");

  assert.deepEqual(await page.getByRole("cell").allTextContents(), ["upload", "3 s"]);
  assert.equal(await page.locator(".is-reply pre .keyword").textContent(), "let");
  assert.match(await font(page.locator(".is-reply pre")), /monospace/);
  assert.deepEqual(await page.locator(".is-tool .badge").allTextContents(), [
    "completed",
    "failed",
  ]);
  assert.ok(await page.getByText("assertion failed").isVisible());
  assert.ok(await page.getByText("Finished in 3s").isHidden());
  await page.locator(".is-tool summary").first().click();
  await page.getByText("Finished in 3s").waitFor();
  assert.deepEqual(await page.locator(".plan li:visible").allTextContents(), [
    "Done: Look",
    "Under way: Fix",
  ]);
  await page.getByText("Asked to make an edit").click();
  assert.match(await font(page.locator(".is-approval .diff .added")), /monospace/);
});

test("what runs or waits comes first, and the list can be searched and filtered", async (t) => {
  const scene = new Scene(t);
  const [laptop] = await scene.linked("--access full-access");
  laptop.detach("--provider", "shell", "--title", "the asking one", "true");
  laptop.detach(...ON_BOX, "--title", "the long one", UNTIL_GO);
  laptop.sh(
    `for i in $(seq 110); do envlink run ${ON_BOX.join(" ")} --title "short $i" "test $i != 7" || true; done >/dev/null 2>&1`,
  );
  const page = await scene.console(laptop);
  const titles = page.locator(".threads .what b");
  const lists = async (...expected) => {
    // In this order, since the list for the filter before may still be on its way.
    await shows(page, ".threads", expected.at(-1));
    await titles.nth(expected.length).waitFor({ state: "detached" });
    assert.deepEqual(await titles.allTextContents(), expected);
  };
  for (const name of ["Overview", "Threads"]) {
    await section(page, name);
    await shows(page, "h1", name === "Threads" ? name : "Approvals");
    assert.deepEqual((await titles.allTextContents()).slice(0, 3), [
      "the asking one",
      "the long one",
      "short 110",
    ]);
  }
  await page.getByLabel("Status").selectOption("failed");
  await lists("short 7");
  await page.getByLabel("Status").selectOption("Any status");
  await page.getByRole("searchbox").fill("ONE the");
  await lists("the asking one", "the long one");
  await page.getByLabel("Project").selectOption("app");
  await lists("the long one");
  await page.getByLabel("Machine").selectOption("laptop");
  await shows(page, ".empty", "Nothing matches");
});

test("a name in any script, a rename and a very large edit are readable", async (t) => {
  const scene = new Scene(t);
  const long = Array.from({ length: 20_000 }, (_, line) => `line ${line}\n`).join("");
  const laptop = await scene.machine("laptop", { big: [["askToEdit", "big", "", long]] });
  laptop.sh("git init -q; seq 50 > old; git add .; git commit -qm first");
  const command = "mv old 'new name'; echo x > 'résumé 日本.md'";
  const task = laptop.json(
    "run",
    "--worktree",
    "--provider",
    "shell",
    "--mode",
    "full-access",
    command,
  );
  laptop.detach("--project", "app", "big");
  const page = await scene.console(laptop);
  await page.getByText(/Show the other \d+ lines/).click();
  await page.locator(".approval .added:last-child", { hasText: "line 19999" }).waitFor();

  await go(page, `/threads/${laptop.id}/${task.childThreadId}/changes`, "Not yet applied");
  assert.deepEqual(await page.locator(".file summary b").allTextContents(), [
    "old → new name",
    "résumé 日本.md",
  ]);
});
