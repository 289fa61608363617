import type { Command } from "commander";
import { KubeClient } from "../../../kube/client.ts";
import { tolerate } from "../../../kube/errors.ts";
import { plural } from "../../../model/text.ts";
import { currentPods } from "../../../plan/index.ts";
import { readDaemonSets, readDevices, readNodesAndPods, readQueuedPods, requirePolicies } from "../../cluster.ts";
import { namespacesWithLease } from "../../install.ts";
import { liveLeaseHolder } from "../../lease-holder.ts";
import { handle, outputOption, type ReaderOptions, selectorOption } from "../../options.ts";
import { EXIT, type ExitCode, note, printStructured } from "../../terminal.ts";
import { isServed, isTroubled, problemNodes, status } from "./query.ts";
import { printSummary } from "./view.ts";
import { printNodes } from "./view-nodes.ts";

interface StatusOptions extends ReaderOptions {
  readonly problems?: boolean;
}

/** A leader renews its lease every 2 s. */
const RENEWAL_MS = 5000;

/** Without a leader all may look well, and nothing is repaired. */
async function doubtAboutLeader(client: KubeClient): Promise<string | undefined> {
  const everywhere = await namespacesWithLease(client).catch(tolerate(403));
  const holders = await Promise.all(
    (everywhere ?? [client.namespace]).map((namespace) => liveLeaseHolder(client, namespace, RENEWAL_MS)),
  ).catch(tolerate(403));
  if (holders?.some(Boolean)) return undefined;
  if (!everywhere || !holders) return "You may not read Leases, so it is not known whether restock has a leader.";
  const unless = everywhere.length === 0 ? ", unless restock runs without --leader-elect" : "";
  return `warning: no leader is running, so no node is being repaired${unless}. Run restock check.`;
}

async function runStatus(options: StatusOptions, names: string[]): Promise<ExitCode> {
  const { output } = options;
  const client = new KubeClient(options);
  const [{ nodes, pods }, policies, daemonSets, queued, doubt] = await Promise.all([
    readNodesAndPods(client, names, options.selector, { finished: true }),
    requirePolicies(client),
    readDaemonSets(client),
    readQueuedPods(client),
    // It takes up to 2 s, which a script is spared.
    output === "json" || output === "yaml" ? undefined : doubtAboutLeader(client),
  ]);
  const devicesOf = await readDevices(client, policies.policies);
  const now = client.now();
  const all = nodes.map((node) =>
    status(
      { node, pods: currentPods(pods.get(node.name)), devices: devicesOf(node), ...policies, queued, now },
      daemonSets,
    ),
  );
  const served = names.length > 0 ? all : all.filter(isServed);
  const shown = options.problems ? problemNodes(served) : served;

  if (!printStructured(output, { nodes: shown })) {
    if (names.length === 0 && output !== "wide" && !options.problems) printSummary(served, all, policies, now);
    else if (shown.length > 0) printNodes(shown, output === "wide", now);
    if (served.length === 0) note(`No live policy selects any of the ${plural(nodes.length, "node")}.`);
    else if (shown.length === 0) note(`No problem on ${plural(served.length, "node")}.`);
  }
  if (doubt) note(doubt);
  return served.some(isTroubled) ? EXIT.found : EXIT.nothing;
}

export function addStatus(program: Command): void {
  const command = program
    .command("status")
    .description("show node readiness: what is declared, actual and in use, and why a node waits")
    .argument("[node]", "the node to show (default: those with problems, then one line for each policy)")
    .option("--problems", "show only the nodes with problems, and all of them")
    .addOption(selectorOption())
    .addOption(outputOption());
  handle(command, runStatus);
}
