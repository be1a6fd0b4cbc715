// Makes pi ask envlink before every tool call, gives it envlink's tools, and reports its failures.
// The other half is pi.rs.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import type { ExtensionAPI, ToolDefinition } from "@earendil-works/pi-coding-agent";

interface Tool {
  name: string;
  description: string;
  inputSchema: ToolDefinition["parameters"];
}

const PREFIX = "envlink_";
const READERS = ["read", "grep", "find", "ls"];
const WRITERS = ["write", "edit"];
/** Pi turns each of these in a path into a plain space, except in a URL. */
const ODD_SPACE = /[\u00A0\u2000-\u200A\u202F\u205F\u3000]/;
const UNFINISHED: Record<string, string> = {
  aborted: "its model's answer was aborted",
  error: "the model failed",
  length: "its model ran out of tokens",
};

export default async function envlink(pi: ExtensionAPI): Promise<void> {
  const own = new Set<string>();

  // Without these, every search is a command that a person has to approve.
  pi.on("session_start", () => pi.setActiveTools([...pi.getActiveTools(), ...READERS]));

  // The adapter would wait for ever for a pi that has died.
  pi.on("before_agent_start", (_, context) => context.ui.notify(`envlink:process:${process.pid}`));

  pi.on("tool_call", async ({ toolName: tool, input }, context) => {
    if (own.has(tool)) return undefined;
    let shown: object = input;
    if (READERS.includes(tool) || WRITERS.includes(tool)) {
      const file = input as { path?: string };
      const path = settle(file.path ?? ".", context.cwd);
      // Pi would go on to try other spellings, which nobody has judged.
      if (READERS.includes(tool) && !existsSync(path)) {
        return { block: true, reason: `${path} does not exist` };
      }
      shown = { ...input, path };
      file.path = ODD_SPACE.test(path) ? pathToFileURL(path).href : path;
    }
    const request = JSON.stringify({ tool, input: shown });
    const allowed = await context.ui.confirm("envlink:request", request);
    return allowed ? undefined : { block: true, reason: "This was not permitted." };
  });

  // The adapter ends a turn in the same way whether the model answered or not.
  pi.on("agent_end", ({ messages }, context) => {
    const last = messages.findLast((message) => message.role === "assistant");
    const unfinished = UNFINISHED[last?.stopReason ?? ""];
    context.ui.notify(`envlink:outcome:${unfinished ? last?.errorMessage || unfinished : ""}`);
  });

  const { tools } = JSON.parse(await call([])) as { tools: Tool[] };
  for (const { name, description, inputSchema } of tools) {
    own.add(PREFIX + name);
    pi.registerTool({
      name: PREFIX + name,
      label: name,
      description,
      parameters: inputSchema,
      async execute(_id, input, signal) {
        const text = await call(["--for-agent", name, "-"], JSON.stringify(input), signal);
        return { content: [{ type: "text", text }], details: undefined };
      },
    });
  }
}

/** The whole path, so that what is judged is what pi opens. It would drop a leading `@`. */
function settle(path: string, folder: string): string {
  const expanded = path.replace(/^~(?=$|[/\\])/, () => homedir());
  return resolve(folder, expanded);
}

/** Runs `envlink tool`. A refusal is thrown, which is how pi tells its model of one. */
function call(words: string[], input?: string, signal?: AbortSignal): Promise<string> {
  const program = process.env.ENVLINK_PI_TOOLS ?? "envlink";
  return new Promise((succeed, fail) => {
    const options = { signal, maxBuffer: 16 << 20 };
    const child = execFile(program, ["tool", ...words], options, (error, out, err) =>
      error ? fail(new Error(out || err || error.message)) : succeed(out),
    );
    // A task can be longer than an argument may be.
    child.stdin?.on("error", fail).end(input);
  });
}
