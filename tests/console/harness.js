// Real nodes in temporary folders, and their consoles in a real browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { createInterface } from "node:readline";
import axe from "axe-core";
import { chromium } from "playwright-core";

/** Far longer than anything takes. It only keeps a failing test from hanging. */
const PATIENCE = 30_000;
const ENVLINK = process.env.ENVLINK;
const AGENT = join(import.meta.dirname, "agent.js");

export const ON_BOX = ["--on", "box", "--project", "app", "--provider", "shell"];
/** A command that waits until the test makes the file `app/go`, for a minute at most. */
export const UNTIL_GO = "for i in $(seq 1200); do [ -e go ] && break; sleep 0.05; done";

/** Whatever a scene starts, it ends with its test. */
export class Scene {
  #processes = [];
  #folders = [];
  #browser;
  /** What pages threw, and what their content security policy refused. */
  complaints = [];

  constructor(test) {
    test.after(() => this.#end());
  }

  /** A machine with the project "app". With a `script`, its default provider is an agent that plays it. */
  async machine(label, script, tables = "") {
    const folder = mkdtempSync(join(tmpdir(), "envlink-"));
    this.#folders.push(folder);
    const machine = new Machine(label, folder, (process) => this.#processes.push(process));
    if (script) {
      machine.write("script.json", JSON.stringify(script));
      const command = JSON.stringify([process.execPath, AGENT, machine.path("script.json")]);
      const modes = '["approval-required", "auto-accept-edits", "full-access"]';
      const provider = `[providers.agent]\ndriver = "acp"\ncommand = ${command}\nmodes = ${modes}`;
      tables = `default_provider = "agent"\n${provider}\n${tables}`;
    }
    machine.write("home/config.toml", tables);
    await machine.serve();
    machine.json("project", "add", "../app");
    return machine;
  }

  /** Ends the process with the test. */
  adopt(process) {
    this.#processes.push(process);
  }

  /** "laptop", linked to "box" by an invite with these options. */
  async linked(options, script) {
    const machines = await Promise.all(["laptop", "box"].map((name) => this.machine(name, script)));
    machines[0].linkTo(machines[1], options);
    return machines;
  }

  /** A page in a browser profile of its own. */
  async page(options = {}) {
    this.#browser ??= await chromium.launch({ executablePath: browser(), args: ["--disable-gpu"] });
    const context = await this.#browser.newContext({ reducedMotion: "reduce", ...options });
    context.setDefaultTimeout(PATIENCE);
    context.on("weberror", (error) => this.complaints.push(error.error().message));
    context.on("console", (message) => {
      if (/Content Security Policy|Trusted/.test(message.text()))
        this.complaints.push(message.text());
    });
    return context.newPage();
  }

  /** The machine's console, opened by its link. */
  async console(machine, options) {
    const [{ url }, page] = await Promise.all([machine.console(), this.page(options)]);
    await page.goto(url);
    await page.getByRole("heading", { name: "Approvals" }).waitFor();
    return page;
  }

  async #end() {
    await this.#browser?.close();
    await Promise.all(this.#processes.map((process) => stop(process)));
    for (const folder of this.#folders) rmSync(folder, { recursive: true, maxRetries: 5 });
    assert.deepEqual(this.complaints, []);
  }
}

/** Its folder holds the node's `home`, the project `app`, and `work`, where commands are typed. */
class Machine {
  #started;
  #listen = "127.0.0.1:0";

  constructor(label, folder, started) {
    Object.assign(this, { label, folder });
    this.#started = started;
    for (const name of ["home", "app", "work"]) mkdirSync(this.path(name), { mode: 0o700 });
    this.write(".gitconfig", "[user]\nname = test\nemail = test@example.com\n");
    // Nothing of the person who runs the tests, but for where git is.
    const PATH = [dirname(ENVLINK), "/usr/bin", "/bin", dirname(onPath("git"))].join(delimiter);
    this.options = {
      cwd: this.path("work"),
      env: { PATH, HOME: folder, ENVLINK_HOME: this.path("home") },
    };
  }

  path(name) {
    return join(this.folder, name);
  }

  write(name, content) {
    writeFileSync(this.path(name), content);
  }

  /** Starts the node, at the address that it had before. */
  async serve() {
    const node = await this.#start("serve", "--label", this.label, "--listen", this.#listen);
    Object.assign(this, {
      node: node.process,
      id: node.environmentId,
      consoleAddress: node.console,
    });
    this.#listen = node.listen;
  }

  /** With no desktop in its environment, it opens no browser but one that `BROWSER` names. */
  console() {
    return this.#start("console");
  }

  json(...words) {
    const options = { ...this.options, timeout: PATIENCE, stdio: "pipe" };
    return JSON.parse(execFileSync(ENVLINK, ["--json", ...words], options));
  }

  sh(script) {
    return execFileSync("sh", ["-ec", script], { ...this.options, encoding: "utf8" });
  }

  linkTo(other, options) {
    this.json("link", other.json("invite", ...options.split(" ")).invite);
  }

  /** Starts a task, and returns it. */
  detach(...words) {
    return this.json("run", "--detach", ...words);
  }

  /** Starts a command that goes on running, and returns what it prints first. */
  async #start(...words) {
    const process = spawn(ENVLINK, ["--json", ...words], {
      ...this.options,
      stdio: ["ignore", "pipe", "ignore"],
    });
    this.#started(process);
    const signal = AbortSignal.timeout(PATIENCE);
    const [line] = await once(createInterface({ input: process.stdout }), "line", { signal });
    assert.equal(JSON.parse(line).code, undefined, line);
    return { process, ...JSON.parse(line) };
  }
}

export async function stop(process) {
  process.kill("SIGCONT");
  if (process.kill()) await once(process, "exit");
}

/** Goes to a section by the bar at the top. */
export function section(page, name) {
  return page.getByRole("navigation", { name: "Sections" }).getByRole("link", { name }).click();
}

/** Opens the view at `address`, and waits until it holds `words`. */
export async function go(page, address, words) {
  await page.evaluate((hash) => location.assign(hash), `#${address}`);
  await shows(page, "main", words);
}

/** Fails if axe finds a fault in the page, in light or in dark. */
export async function checkAccessibility(page) {
  await page.evaluate(axe.source);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    const { violations, passes } = await page.evaluate(() => window.axe.run({ preload: false }));
    const faults = violations.flatMap(({ id, nodes }) =>
      nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`),
    );
    assert.deepEqual(faults, [], `${page.url()} in ${colorScheme}`);
    assert.ok(passes.length > 0);
  }
}

export function press(within, name) {
  return within.getByRole("button", { name, exact: true }).click();
}

/** Waits until the element that `selector` finds holds `text`. */
export function shows(page, selector, text) {
  return page.locator(selector).filter({ hasText: text }).first().waitFor();
}

function browser() {
  return process.env.CHROMIUM ?? onPath("chromium");
}

function onPath(program) {
  const found = process.env.PATH.split(delimiter)
    .map((folder) => join(folder, program))
    .find(existsSync);
  return found ?? assert.fail(`${program} is not installed`);
}
