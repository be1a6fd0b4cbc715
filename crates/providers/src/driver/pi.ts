// Makes pi ask envlink before every tool call, gives it envlink's tools, and reports its failures.
// The other half is pi.rs.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import type { ExtensionAPI, ToolDefinition } from "@earendil-works/pi-coding-agent";

interface Tool {
  name: string;
  description: string;
  inputSchema: ToolDefinition["parameters"];
}

const PREFIX = "envlink_";
const READERS = ["read", "grep", "find", "ls"];
const WRITERS = ["write", "edit"];

export default async function envlink(pi: ExtensionAPI): Promise<void> {
  const own = new Set<string>();

  // Without these, every search is a command that a person has to approve.
  pi.on("session_start", () => pi.setActiveTools([...pi.getActiveTools(), ...READERS]));

  pi.on("tool_call", async ({ toolName: tool, input }, context) => {
    if (own.has(tool)) return undefined;
    if (READERS.includes(tool) || WRITERS.includes(tool)) {
      const file = input as { path?: string };
      file.path = settle(file.path ?? ".", context.cwd);
      // Pi would go on to try other spellings, which nobody has judged.
      if (READERS.includes(tool) && !existsSync(file.path)) {
        return { block: true, reason: `${file.path} does not exist` };
      }
    }
    const allowed = await context.ui.confirm("envlink:request", JSON.stringify({ tool, input }));
    return allowed ? undefined : { block: true, reason: "This was not permitted." };
  });

  // The adapter ends a turn in the same way whether the model answered or not.
  pi.on("agent_end", ({ messages }, context) => {
    const last = messages.findLast((message) => message.role === "assistant");
    const error = last?.stopReason === "error" ? last.errorMessage || "the model failed" : "";
    context.ui.notify(`envlink:outcome:${error}`);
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
        const text = await call([name, "-"], JSON.stringify(input), signal);
        return { content: [{ type: "text", text }], details: undefined };
      },
    });
  }
}

/** A spelling of `path` that pi takes literally, so that what is judged is what it opens. */
function settle(path: string, folder: string): string {
  const plain = path.replace(/^@/, "").replace(/[\u00A0\u2000-\u200A\u202F\u205F\u3000]/g, " ");
  const expanded = plain.replace(/^~(?=$|[/\\])/, () => homedir());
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
