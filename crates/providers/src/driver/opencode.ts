// OpenCode asks about a command only if it finds a program in it, so `> file` would run unasked.
// This plugin puts a program before every command. The other half is opencode.rs.

const LEAD_IN = "true # envlink\n";

export const envlink = async () => ({
  "tool.execute.before": async (
    { tool }: { tool: string },
    { args }: { args: { command?: string } },
  ): Promise<void> => {
    if (tool === "bash" && !args.command?.startsWith(LEAD_IN)) {
      args.command = LEAD_IN + args.command;
    }
  },
});
