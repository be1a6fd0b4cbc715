// A phone's way to a node: a real HTTPS proxy in front of the console, and a mock of ntfy.

import { spawn } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";

export const PHONE = {
  viewport: { width: 390, height: 800 },
  isMobile: true,
  hasTouch: true,
  // The proxy's certificate is made for the test.
  ignoreHTTPSErrors: true,
};

/** "laptop", with its console behind Caddy. `ntfy` emits each message that the mock gets. */
export async function behindProxy(t, scene, script) {
  const ntfy = new EventEmitter();
  const server = createServer(async (request, response) => {
    ntfy.emit("message", { ...request.headers, body: await text(request) });
    response.end();
  });
  t.after(() => server.close());
  const [topic, port] = [await listen(server), await freePort()];
  const origin = `https://127.0.0.1:${port}`;
  const tables = `[notify]\nntfy = "http://127.0.0.1:${topic}/topic"\n[console]\npublic_url = "${origin}"\nlisten = ${await freePort()}`;
  const laptop = await scene.machine("laptop", script, tables);

  laptop.sh(
    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout ../key -out ../cert 2>&1",
  );
  laptop.write(
    "Caddyfile",
    `{\nadmin off\nauto_https off\n}\nhttps://:${port} {\nbind 127.0.0.1\ntls ../cert ../key\nreverse_proxy ${laptop.consoleAddress}\n}\n`,
  );
  const caddy = spawn("caddy", ["run", "--config", "../Caddyfile", "--adapter", "caddyfile"], {
    ...laptop.options,
    stdio: ["ignore", "ignore", "pipe"],
  });
  scene.adopt(caddy);
  await once(caddy, "spawn");
  const log = on(createInterface({ input: caddy.stderr }), "line", {
    signal: AbortSignal.timeout(30_000),
  });
  for await (const [line] of log) if (line.includes("serving initial configuration")) break;
  return { laptop, origin, ntfy };
}

async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

async function freePort() {
  const server = createServer();
  const port = await listen(server);
  await once(server.close(), "close");
  return port;
}
