// An ACP agent that plays a script. Its argument is a JSON file, which maps a prompt to its steps.

import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { createInterface } from "node:readline";

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const update = (update) => send({ method: "session/update", params: { sessionId: "s", update } });
const options = ["allow_once", "reject_once"].map((kind) => ({ optionId: kind, name: kind, kind }));
let answered = () => {};
let prompt;

function ask(call) {
  const toolCall = { toolCallId: "asked", ...call };
  return request("session/request_permission", { toolCall, options });
}

function request(method, params) {
  send({ id: "question", method, params: { sessionId: "s", ...params } });
  return new Promise((resolve) => {
    answered = resolve;
  });
}

const steps = {
  say: (text) => update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } }),
  use: (title) =>
    update({ sessionUpdate: "tool_call", toolCallId: title, title, status: "completed" }),
  run(command, rawOutput, status = "completed") {
    const call = { toolCallId: command, title: command, kind: "execute", rawInput: { command } };
    update({ sessionUpdate: "tool_call", ...call });
    if (rawOutput) update({ sessionUpdate: "tool_call_update", ...call, status, rawOutput });
  },
  plan: (steps) =>
    update({
      sessionUpdate: "plan",
      entries: Object.entries(steps).map(([content, status]) => ({ content, status })),
    }),
  askToRun: (command) => ask({ kind: "execute", title: command, rawInput: { command } }),
  askToEdit: (path, oldText, newText) =>
    ask({
      kind: "edit",
      title: "Edit",
      content: [{ type: "diff", path: resolve(path), oldText, newText }],
    }),
  async question(message, properties) {
    const requestedSchema = { type: "object", properties };
    const answer = await request("elicitation/create", { mode: "form", message, requestedSchema });
    steps.say(`You chose ${Object.values(answer.content).join(" and ")}.`);
  },
  tool: (name, input) => spawnSync("envlink", ["tool", name, JSON.stringify(input)]),
  sh: (command) => spawnSync("sh", ["-c", command]),
  hang: () => new Promise(() => {}),
};

async function play(id, text) {
  prompt = id;
  const script = JSON.parse(readFileSync(process.argv[2], "utf8"))[text] ?? [["say", "Noted."]];
  for (const [step, ...given] of script) await steps[step](...given);
  send({
    id,
    result: {
      stopReason: "end_turn",
      usage: { inputTokens: 1200, outputTokens: 34, totalTokens: 1234 },
    },
  });
}

function steer(id, text) {
  send({ id, result: { outcome: "injected" } });
  steps.say(`Turning to ${text}`);
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params, result } = JSON.parse(line);
  const _meta = { steering: { supported: true } };
  if (method === "initialize") send({ id, result: { protocolVersion: 1, _meta } });
  else if (method === "_session/steering") steer(id, params.prompt.at(-1).text);
  else if (method === "session/new") send({ id, result: { sessionId: "s" } });
  else if (method === "session/prompt") play(id, params.prompt.at(-1).text);
  else if (method === "session/cancel") send({ id: prompt, result: { stopReason: "cancelled" } });
  else if (method) send({ id, error: { code: -32601, message: "not found" } });
  else answered(result);
}
