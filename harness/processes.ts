import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, openSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { constants, tmpdir } from "node:os";
import { join } from "node:path";

const children = new Set();
const folders = [];

// However this process ends, what it started ends with it.
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 10 });
});
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
  process.on(signal, async () => {
    await stopAll();
    process.exit(128 + constants.signals[signal]);
  });
}

export function scratchFolder() {
  const folder = mkdtempSync(join(tmpdir(), "restock-"));
  folders.push(folder);
  return folder;
}

/** Starts a program, with its output appended to the file `log` if one is given. */
export function start(program, args, { log = undefined, ...options } = {}) {
  const output = log ? openSync(log, "a") : "pipe";
  const child = spawn(program, args, { stdio: ["ignore", output, output], ...options });
  children.add(child);
  child.on("exit", () => children.delete(child));
  return child;
}

export const hasExited = (child) => child.exitCode !== null || child.signalCode !== null;

export async function stop(child, signal = "SIGKILL") {
  if (!hasExited(child) && child.kill(signal)) await once(child, "exit");
  return child.exitCode;
}

export const stopAll = () => Promise.all([...children].map((child) => stop(child)));

/** Runs a program to its end. */
export async function run(program, args, { input = "", ...options } = {}) {
  const child = start(program, args, { stdio: "pipe", ...options });
  const result = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"])
    child[stream].setEncoding("utf8").on("data", (text) => (result[stream] += text));
  child.stdin.on("error", () => {}).end(input);
  const [code] = await once(child, "close");
  return { code, ...result };
}

/** As `run`, for a program that must succeed. Gives its standard output. */
export async function must(program, args, options = {}) {
  const { code, stdout, stderr } = await run(program, args, options);
  if (code !== 0) throw new Error(`${program} ${args.join(" ")} exited with ${code}:\n${stderr}${stdout}`);
  return stdout;
}

/** A port that was given out may not be in use yet. */
const givenPorts = new Set();

/** A port from below the range that the kernel hands to outgoing connections, so that none takes it in the meantime. */
export async function freePort() {
  for (;;) {
    const port = 15_000 + Math.floor(Math.random() * 15_000);
    if (givenPorts.has(port)) continue;
    givenPorts.add(port);
    const server = createServer().listen(port, "127.0.0.1");
    try {
      await once(server, "listening");
    } catch (error) {
      if (error.code === "EADDRINUSE") continue;
      throw error;
    }
    await once(server.close(), "close");
    return port;
  }
}
