import type { Command } from "commander";
import { KubeClient } from "../../../kube/client.ts";
import { hasStatus } from "../../../kube/errors.ts";
import { aboutNode, aboutPod, sendEvent } from "../../../kube/events.ts";
import { removePod } from "../../../kube/pods.ts";
import type { Node } from "../../../model/node.ts";
import { podId } from "../../../model/pod.ts";
import { messageOf, plural } from "../../../model/text.ts";
import { currentPods, describeRecovery, OBSTACLES, type Recovery, recoveryEvents } from "../../../plan/index.ts";
import { readNodesAndPods, readServed, requirePolicies } from "../../cluster.ts";
import { handle, outputOption, type ReaderOptions, selectorOption, yesOption } from "../../options.ts";
import { confirm, EXIT, type ExitCode, note, type Output, printStructured, printTable } from "../../terminal.ts";
import { recover } from "./query.ts";

interface RecoverOptions extends ReaderOptions {
  readonly yes?: boolean;
  readonly dryRun?: boolean;
  readonly possible?: boolean;
}

interface Found extends Recovery {
  readonly node: Node;
  /** Why it is not removed. */
  readonly whyLeft: string | undefined;
}

interface Outcome {
  readonly result: "deleted" | "evicted" | "gone" | "would-delete" | "would-evict" | "left" | "failed";
  readonly message: string;
}

function whyLeft({ obstacle, certainty }: Recovery, { possible }: RecoverOptions): string | undefined {
  if (obstacle) return OBSTACLES[obstacle];
  return certainty === "certain" || possible
    ? undefined
    : "nothing proves that; look in the container, and pass --possible to evict it";
}

async function find(client: KubeClient, names: readonly string[], options: RecoverOptions): Promise<Found[]> {
  const [{ nodes, pods }, policies, served] = await Promise.all([
    readNodesAndPods(client, names, options.selector, { finished: true }),
    requirePolicies(client),
    readServed(client),
  ]);
  const [devices, now] = [{ served, slices: "unavailable" } as const, client.now()];
  return nodes.flatMap((node) =>
    recover({ node, pods: currentPods(pods.get(node.name)), devices, ...policies, now }).map((each) => ({
      ...each,
      node,
      whyLeft: whyLeft(each, options),
    })),
  );
}

const planned = (each: Found): Outcome =>
  each.whyLeft
    ? { result: "left", message: `${describeRecovery(each)}, but ${each.whyLeft}` }
    : { result: `would-${each.action}`, message: describeRecovery(each) };

async function remove(client: KubeClient, each: Found): Promise<Outcome> {
  try {
    if (!(await removePod(client, each.action, each.pod))) return { result: "gone", message: "it had already gone" };
  } catch (error) {
    // A disruption budget has said no.
    return { result: hasStatus(error, 429) ? "left" : "failed", message: messageOf(error) };
  }
  for (const { pod, ...event } of recoveryEvents(each)) {
    const regarding = pod ? aboutPod(pod) : aboutNode(each.node);
    await sendEvent(client, "restock-recover", { ...event, regarding }).catch((error) =>
      note(`warning: no Event tells of ${podId(each.pod)}: ${messageOf(error)}`),
    );
  }
  return { result: each.action === "delete" ? "deleted" : "evicted", message: describeRecovery(each) };
}

const rowOf = ({ pod, resource, action, certainty }: Found, outcome: Outcome) => ({
  node: pod.nodeName,
  namespace: pod.namespace,
  name: pod.name,
  resource,
  action,
  certainty,
  ...outcome,
});

function report(rows: readonly ReturnType<typeof rowOf>[], output: Output): ExitCode {
  if (!printStructured(output, { pods: rows })) {
    const cells = rows.map((row) => [row.node, podId(row), row.result, row.message]);
    if (rows.length > 0) printTable(["NODE", "POD", "RESULT", "WHY"], cells);
    else note("No pod was refused for a declared resource, and none is known to run without its device.");
  }
  if (rows.some(({ result }) => result === "failed")) return EXIT.error;
  return rows.every(({ result }) => ["deleted", "evicted", "gone"].includes(result)) ? EXIT.nothing : EXIT.found;
}

async function runRecover(options: RecoverOptions, names: string[]): Promise<ExitCode> {
  const client = new KubeClient(options);
  const found = await find(client, names, options);
  const agreed = found.filter(({ whyLeft }) => !whyLeft);
  if (options.dryRun || agreed.length === 0)
    return report(
      found.map((each) => rowOf(each, planned(each))),
      options.output,
    );

  if (!options.yes)
    for (const each of agreed)
      note(`${each.action} ${podId(each.pod)} on ${each.node.name}: ${describeRecovery(each)}`);
  await confirm(`Remove ${plural(agreed.length, "pod")}?`, options.yes);
  // A person may take long to answer, and a container may have restarted with its device meanwhile.
  const current = options.yes ? found : await find(client, names, options);
  const rows = [];
  for (const each of current) {
    const isAgreed =
      !each.whyLeft && agreed.some(({ pod, action }) => pod.uid === each.pod.uid && action === each.action);
    rows.push(rowOf(each, isAgreed ? await remove(client, each) : planned(each)));
  }
  return report(rows, options.output);
}

export function addRecover(program: Command): void {
  const command = program
    .command("recover")
    .description(
      "delete the pods that were refused for a resource, and evict those without their device, once it is back",
    )
    .argument("[node...]", "the nodes to recover (default: all)")
    .option("--possible", "also evict the pods that may be without their device, though nothing proves it")
    .option("--dry-run", "only say what would be removed")
    .addOption(selectorOption())
    .addOption(yesOption())
    .addOption(outputOption());
  handle(command, runRecover);
}
