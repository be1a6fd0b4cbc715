// An echo agent on the A2A SDK, with its tasks in SQLite. It prints its port once it listens.
// Usage: node echo.js DATABASE

import { AgentCard, Task, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler } from "@a2a-js/sdk/server";
import { DatabaseTaskStore } from "@a2a-js/sdk/server/database";
import { jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import Database from "better-sqlite3";
import express from "express";
import { Kysely, SqliteDialect } from "kysely";

/** @type {import("@a2a-js/sdk/server").AgentExecutor} */
const echo = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const accepted = { id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } };
    bus.publish(AgentEvent.task(Task.fromJSON(accepted)));
    // A text that begins with a number above zero asks for a reply of that many bytes instead.
    const text = String(userMessage.parts[0]?.content?.value);
    const parts = [{ text: "x".repeat(Number.parseInt(text, 10) || 0) || text }];
    const message = { messageId: `${taskId}-reply`, role: "ROLE_AGENT", parts };
    const status = { state: "TASK_STATE_COMPLETED", message };
    const ended = TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status });
    bus.publish(AgentEvent.statusUpdate(ended));
    bus.finished();
  },
  async cancelTask() {},
};

const database = new Database(process.argv[2]);
database.pragma("journal_mode = WAL");
database.pragma("synchronous = FULL");
const store = new DatabaseTaskStore(new Kysely({ dialect: new SqliteDialect({ database }) }));

const card = AgentCard.fromJSON({
  name: "echo",
  supportedInterfaces: [{ protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  capabilities: {},
});
const requestHandler = new DefaultRequestHandler(card, store, echo);
const app = express();
app.use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
const server = app.listen(0, "127.0.0.1", () => {
  console.log(/** @type {import("node:net").AddressInfo} */ (server.address()).port);
});
// The benchmark's connections wait while the other system has its turn.
server.keepAliveTimeout = 0;
