// Makes OpenCode ask about every command, and report an answer that was cut short.
// The other half is opencode.rs.

const LEAD_IN = "true # envlink\n";

interface Event {
  type: string;
  properties: { info?: { role?: string; sessionID?: string; finish?: string } };
}

export const envlink = async () => ({
  // OpenCode asks about a command only if it finds a program in it, so `> file` would run unasked.
  "tool.execute.before": async (
    { tool }: { tool: string },
    { args }: { args: { command?: string } },
  ): Promise<void> => {
    const asks = process.env.ENVLINK_OPENCODE_ASKS === "1";
    if (asks && tool === "bash" && !args.command?.startsWith(LEAD_IN)) {
      args.command = LEAD_IN + args.command;
    }
  },

  // Over ACP a turn ends in the same way, whatever made the model stop.
  event: async ({ event }: { event: Event }): Promise<void> => {
    const message = event.type === "message.updated" ? event.properties.info : undefined;
    if (message?.role !== "assistant" || !message.finish) return;
    const update = {
      sessionUpdate: "session_info_update",
      _meta: { envlinkFinish: message.finish },
    };
    const params = { sessionId: message.sessionID, update };
    const notification = { jsonrpc: "2.0", method: "session/update", params };
    process.stdout.write(`${JSON.stringify(notification)}\n`);
  },
});
