import type { Command } from "commander";
import { isLive, isValid, type Policy } from "../../api/policy.ts";
import type { PolicyStatus } from "../../api/status.ts";
import { KubeClient } from "../../kube/client.ts";
import { tolerate } from "../../kube/errors.ts";
import { byName } from "../../model/collections.ts";
import { plural } from "../../model/text.ts";
import { currentPods } from "../../plan/index.ts";
import { isServed, isTroubled, type NodeStatus, policyLine, problemNodes, status } from "../../queries/status.ts";
import {
  readDaemonSets,
  readDevices,
  readNodesAndPods,
  readQueuedPods,
  requirePolicies,
  type StoredPolicies,
} from "../cluster.ts";
import { namespacesWithLease } from "../find-install.ts";
import { liveLeaseHolder } from "../lease-holder.ts";
import { handle, outputOption, type ReaderOptions, selectorOption } from "../options.ts";
import { type Cell, EXIT, type ExitCode, note, paint, print, printStructured, printTable } from "../terminal.ts";
import { printNodes } from "../views/node-status.ts";

interface StatusOptions extends ReaderOptions {
  readonly problems?: boolean;
}

/** How many nodes with problems are shown unasked, so that a fleet fits on one screen. */
const SHOWN_NODES = 3;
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

function remarkOn(policy: Policy, stored: PolicyStatus | undefined): Cell {
  if (!isValid(policy)) return paint("red", `broken: ${policy.error}`);
  const stalled = stored?.conditions?.find(({ type }) => type === "Stalled");
  if (stalled) return paint("red", `${stalled.reason}: ${stalled.message}`);
  return policy.spec.dryRun ? "dryRun" : "";
}

function printSummary(
  served: readonly NodeStatus[],
  all: readonly NodeStatus[],
  { policies, statuses }: StoredPolicies,
  now: number,
): void {
  const problems = problemNodes(served);
  if (problems.length > 0) {
    printNodes(problems.slice(0, SHOWN_NODES), false, now);
    print();
  }
  if (problems.length > SHOWN_NODES) {
    print(
      `Problems on ${plural(problems.length - SHOWN_NODES, "more node")}: restock status --problems shows them all.`,
    );
    print();
  }
  if (policies.length === 0) return;
  printTable(
    ["POLICY", "NODES", "READY", "WAITING", "DEGRADED", "DOWN", "NOTE"],
    policies.toSorted(byName).map((policy) => {
      const { nodes: selected, ready, waiting, degraded, maybeDegraded, down } = policyLine(policy, all);
      const ailing = maybeDegraded > 0 ? `${degraded - maybeDegraded} (+${maybeDegraded} maybe)` : degraded;
      const states = [ready, waiting, ailing, down].map((count) => (isLive(policy) ? String(count) : "-"));
      return [policy.name, String(selected), ...states, remarkOn(policy, statuses.get(policy.name))];
    }),
  );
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
