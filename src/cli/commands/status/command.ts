import type { Command } from "commander";
import { KubeClient } from "../../../kube/client.ts";
import { tolerate } from "../../../kube/errors.ts";
import { PODS } from "../../../kube/resources.ts";
import { type Pod, slimPod } from "../../../model/pod.ts";
import type { RawPod } from "../../../model/raw-pod.ts";
import { plural } from "../../../model/text.ts";
import { assess, planAssessed } from "../../../plan/index.ts";
import type { NodeInput } from "../../fleet.ts";
import { liveLeaseHolder, namespacesWithLease } from "../../install.ts";
import { loadFleet } from "../../load.ts";
import { handle, outputOption, type ReaderOptions, selectorOption } from "../../options.ts";
import { EXIT, type ExitCode, note, printStructured } from "../../terminal.ts";
import { isShown, isTroubled, problemNodes, status } from "./query.ts";
import { isPodTroubled, needsAllNodes, podStatus } from "./query-pod.ts";
import { printCoverage, printNodes, printSummary } from "./view.ts";
import { printPod } from "./view-pod.ts";

interface StatusOptions extends ReaderOptions {
  readonly problems?: boolean;
  readonly namespace?: string;
}

/** A leader renews its lease every 2 s. */
const RENEWAL_MS = 5000;

/** Without a leader all may look well, and nothing is repaired. */
async function doubtAboutLeader(client: KubeClient): Promise<string | undefined> {
  const everywhere = await namespacesWithLease(client).catch(tolerate(403));
  const holders = await Promise.all(
    (everywhere ?? [client.namespace]).map((namespace) =>
      liveLeaseHolder(client, namespace, { patienceMs: RENEWAL_MS, trustsStamp: true }),
    ),
  ).catch(tolerate(403));
  if (holders?.some(Boolean)) return undefined;
  if (!everywhere || !holders) return "You may not read Leases, so it is not known whether restock has a leader.";
  const unless = everywhere.length === 0 ? ", unless restock runs without --leader-elect" : "";
  return `warning: no leader is running, so no node is being repaired${unless}. Run restock check.`;
}

const ALL_OF_A_NODE = { pods: true, readiness: true, daemonSets: true };

/** The nodes that bear on a pod. Its own may have gone, and a cluster may have none. */
async function inputsAbout(client: KubeClient, pod: Pod): Promise<NodeInput[]> {
  if (!pod.nodeName && !needsAllNodes(pod)) return [];
  const names = pod.nodeName ? [pod.nodeName] : [];
  const { nodes, inputOf } = await loadFleet(client, { ...ALL_OF_A_NODE, names, nodesAreOptional: true });
  return nodes.map(inputOf);
}

async function runPodStatus(options: StatusOptions, name: string): Promise<ExitCode> {
  if (options.problems || options.selector !== undefined)
    throw new Error("--problems and --selector choose nodes, and do not go with pod/NAME");
  const client = new KubeClient(options);
  const { namespace = client.namespace, output } = options;
  const raw = await client.json<RawPod>({ verb: "get", resource: PODS, namespace, name }).catch(tolerate(404));
  if (!raw) throw new Error(`there is no pod named "${name}" in the namespace "${namespace}"`);
  const pod = podStatus(raw, await inputsAbout(client, slimPod(raw)));
  if (!printStructured(output, { pod })) printPod(pod, output === "wide");
  return isPodTroubled(pod) ? EXIT.found : EXIT.nothing;
}

async function runStatus(options: StatusOptions, names: string[]): Promise<ExitCode> {
  const [, podName] = /^(?:pods?|po)\/(.*)$/s.exec(names[0] ?? "") ?? [];
  if (podName !== undefined) return runPodStatus(options, podName);
  if (options.namespace !== undefined)
    throw new Error("--namespace goes with a pod, as in: status pod/NAME -n NAMESPACE");
  const { output } = options;
  const client = new KubeClient(options);
  const [fleet, doubt] = await Promise.all([
    loadFleet(client, { ...ALL_OF_A_NODE, names, selector: options.selector }),
    // With no leader it takes seconds, which a script is spared.
    output === "json" || output === "yaml" ? undefined : doubtAboutLeader(client),
  ]);
  const judged = fleet.nodes.map(fleet.inputOf).map((input) => {
    const seen = assess(input);
    const plan = planAssessed(seen);
    return { node: status(input, seen, plan), protection: { name: input.node.name, ...plan.protection } };
  });
  const all = judged.map(({ node }) => node);
  const concerned = names.length > 0 ? all : all.filter(isShown);
  const shown = options.problems ? problemNodes(concerned) : concerned;
  const listed =
    options.problems || names.length > 0 ? shown : all.filter((node) => isShown(node) || node.devices.length > 0);

  if (!printStructured(output, { nodes: listed })) {
    if (names.length === 0 && output !== "wide" && !options.problems) printSummary(concerned, all, fleet);
    else if (shown.length > 0) printNodes(shown, output === "wide", fleet.now);
    if (!options.problems) printCoverage(judged.map(({ protection }) => protection));
    if (!fleet.hasPolicies) note("The cluster has no NodeResourcePolicy CRD, so restock is not installed.");
    else if (concerned.length === 0)
      note(`No policy selects any of the ${plural(all.length, "node")}, or those that do are broken or in dryRun.`);
    else if (shown.length === 0) note(`No problem on ${plural(concerned.length, "node")}.`);
  }
  if (doubt) note(doubt);
  return concerned.some(isTroubled) ? EXIT.found : EXIT.nothing;
}

export function addStatus(program: Command): void {
  const command = program
    .command("status")
    .description("show which nodes lack resources and why, or what is wrong with a pod")
    .argument(
      "[node]",
      "the node to show, or pod/NAME for what is wrong with a pod (default: those with problems, then one line for each policy)",
    )
    .option("--problems", "show every node that has a problem, and no others")
    .option("-n, --namespace <name>", "the pod's namespace (default: the context's)")
    .addOption(selectorOption())
    .addOption(outputOption());
  handle(command, runStatus);
}
