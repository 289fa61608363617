// The commands, each as a process of its own, beside kubectl and an idle leader.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { BUNDLE, NO_CONFIG } from "../../harness/operator.ts";
import { must, scratchFolder, start } from "../../harness/processes.ts";
import { kubernetes, node24 } from "../../harness/tools.ts";
import { nodeName } from "../fleet.ts";
import { alternate } from "../measure.ts";

export const KUBECTL = "get nodes,pods -A -o json";
export const VERSION = "--version";
export const ON_A_FLEET = ["status", "preflight", "plan -f examples/all-plugins.yaml", "discover", "recover --dry-run"];
export const ON_ONE_NODE = ["status", "preflight"].map((name) => `${name} ${nodeName(1)}`);

async function timeProcess(program, args) {
  const startedAt = performance.now();
  const child = start(program, args, { env: NO_CONFIG, stdio: "ignore" });
  let peakMiB = 0;
  const sampling = setInterval(() => {
    peakMiB = /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, "utf8"))?.[1] / 1024 || peakMiB;
  }, 20);
  const [code] = await once(child, "exit");
  clearInterval(sampling);
  if (code !== 0 && code !== 1) throw new Error(`${args.join(" ")} exited with ${code}`);
  return { ms: performance.now() - startedAt, peakMiB };
}

async function newBinary() {
  const folder = scratchFolder();
  await must("npm", ["run", "binary", "--", folder]);
  return join(folder, "restock");
}

/** The commands on one node take so little time that they get more rounds. */
export const timeCommands = (testbed, { rounds, asBinary = false }) =>
  testbed.withRestock(async () => {
    const { cluster, program = BUNDLE } = testbed;
    const [file, ...args] = asBinary ? [await newBinary()] : [node24(), program];
    const words = (command) => [...command.split(" "), `--kubeconfig=${cluster.kubeconfig}`];
    const ours = (commands) =>
      Object.fromEntries(commands.map((each) => [each, () => timeProcess(file, [...args, ...words(each)])]));
    const kubectl = () =>
      timeProcess(kubernetes("kubectl"), [...words(KUBECTL), `--cache-dir=${cluster.folder}/cache`]);
    return {
      onOneNode: await alternate(rounds * 5, ours([VERSION, ...ON_ONE_NODE])),
      onAFleet: await alternate(rounds, { [KUBECTL]: kubectl, ...ours(ON_A_FLEET) }),
    };
  }, ["--leader-elect"]);
