import { spawn } from "node:child_process";
import { once } from "node:events";
import { homedir } from "node:os";
import { isSea } from "node:sea";
import { text } from "node:stream/consumers";
import { KubeClient } from "../../../kube/client.ts";
import type { ConfigOptions } from "../../../kube/config/index.ts";
import { NODES } from "../../../kube/resources.ts";

/** The hidden command that prints `listNodeNames`. */
export const LIST_NODES = "__nodes";

const PATIENCE_MS = 3000;

/** All that Kubernetes allows. kubectl's scripts would hand anything else to the shell to expand. */
const NODE_NAME = /^[a-z0-9][a-z0-9.-]*$/;

export async function listNodeNames(config: ConfigOptions): Promise<string[]> {
  // As a table, since a large fleet's whole Nodes take too long.
  const { rows } = await new KubeClient(config).json<{ rows: { cells: [string] }[] }>({
    verb: "list",
    resource: NODES,
    query: { includeObject: "None", resourceVersion: "0" },
    accept: "application/json;as=Table;g=meta.k8s.io;v=v1",
  });
  return rows.map(({ cells }) => cells[0]).filter((name) => NODE_NAME.test(name));
}

/**
 * The names, or none after any failure or a short wait. The lookup has a process of its own, with no terminal: Node
 * cannot exit while a DNS query hangs, and a credential plugin may want to prompt.
 */
export async function nodeNamesOrNone({ kubeconfig, context }: ConfigOptions): Promise<string[]> {
  const args = [...(isSea() ? [] : process.argv.slice(1, 2)), LIST_NODES];
  // The shell has not expanded the line yet.
  if (kubeconfig !== undefined) args.push("--kubeconfig", kubeconfig.replace(/^(~|\$HOME)(?=\/)/, homedir));
  if (context !== undefined) args.push("--context", context);
  const lookup = spawn(process.execPath, args, {
    stdio: ["ignore", "pipe", "ignore"],
    detached: true,
    timeout: PATIENCE_MS,
    killSignal: "SIGKILL",
  });
  const [output, [code]] = await Promise.all([text(lookup.stdout), once(lookup, "exit")]);
  return code === 0 ? output.split("\n").filter(Boolean) : [];
}
