import type { Command } from "commander";
import { KubeClient } from "../../../kube/client.ts";
import { hasStatus } from "../../../kube/errors.ts";
import { aboutNode, aboutPod, sendEvent } from "../../../kube/events.ts";
import { removePod } from "../../../kube/pods.ts";
import { podId } from "../../../model/pod.ts";
import { messageOf, plural } from "../../../model/text.ts";
import { loadFleet } from "../../load.ts";
import { handle, outputOption, type ReaderOptions, selectorOption, yesOption } from "../../options.ts";
import { confirm, EXIT, type ExitCode, note, type Output, printStructured } from "../../terminal.ts";
import { type Leftover, type Leftovers, leftovers } from "./query.ts";
import { type Outcome, printRows, type Row, rowOf } from "./view.ts";

interface RecoverOptions extends ReaderOptions {
  readonly yes?: boolean;
  readonly dryRun?: boolean;
  readonly possible?: boolean;
}

async function find(client: KubeClient, names: readonly string[], options: RecoverOptions): Promise<Leftovers> {
  const { nodes, inputOf } = await loadFleet(client, { names, selector: options.selector, pods: true });
  const byNode = nodes.map((node) => leftovers(inputOf(node), options));
  return { found: byNode.flatMap(({ found }) => found), others: byNode.flatMap(({ others }) => others) };
}

const planned = ({ action, why, whyLeft }: Leftover): Outcome =>
  whyLeft ? { result: "left", message: `${why}, but ${whyLeft}` } : { result: `would-${action}`, message: why };

async function remove(client: KubeClient, each: Leftover): Promise<Outcome> {
  try {
    if (!(await removePod(client, each.action, each.pod))) return { result: "gone", message: "it had already gone" };
  } catch (error) {
    // A disruption budget has said no.
    return { result: hasStatus(error, 429) ? "left" : "failed", message: messageOf(error) };
  }
  for (const { pod, ...event } of each.events) {
    const regarding = pod ? aboutPod(pod) : aboutNode(each.node);
    await sendEvent(client, "restock-recover", { ...event, regarding }).catch((error) =>
      note(`warning: could not create an Event for ${podId(each.pod)}: ${messageOf(error)}`),
    );
  }
  return { result: each.action === "delete" ? "deleted" : "evicted", message: each.why };
}

/** The other Failed pods are no leftovers, so they have no say in the exit code. */
function report(rows: readonly Row[], { others }: Leftovers, output: Output): ExitCode {
  if (!printStructured(output, { pods: rows, otherFailedPods: others })) printRows(rows, others, output === "wide");
  if (rows.some(({ result }) => result === "failed")) return EXIT.error;
  return rows.every(({ result }) => ["deleted", "evicted", "gone"].includes(result)) ? EXIT.nothing : EXIT.found;
}

async function runRecover(options: RecoverOptions, names: string[]): Promise<ExitCode> {
  const client = new KubeClient(options);
  const first = await find(client, names, options);
  const agreed = first.found.filter(({ whyLeft }) => !whyLeft);
  if (options.dryRun || agreed.length === 0) {
    const rows = first.found.map((each) => rowOf(each, planned(each)));
    return report(rows, first, options.output);
  }

  if (!options.yes)
    for (const { action, pod, why } of agreed) note(`${action} ${podId(pod)} on ${pod.nodeName}: ${why}`);
  await confirm(`Remove ${plural(agreed.length, "pod")}?`, options.yes);
  // A person may take long to answer, and a container may have restarted with its device meanwhile.
  const current = options.yes ? first : await find(client, names, options);
  const actions = new Map(agreed.map(({ pod, action }) => [pod.uid, action]));
  const rows = [];
  for (const each of current.found) {
    const isAgreed = !each.whyLeft && actions.get(each.pod.uid) === each.action;
    rows.push(rowOf(each, isAgreed ? await remove(client, each) : planned(each)));
  }
  return report(rows, current, options.output);
}

export function addRecover(program: Command): void {
  const command = program
    .command("recover")
    .description(
      "delete the pods that a kubelet refused or a shutdown ended, and evict pods that run without their device",
    )
    .argument("[node...]", "the nodes to recover (default: all)")
    .option("--possible", "also evict the pods that may be without their device, though nothing proves it")
    .option("--dry-run", "only say what would be removed")
    .addOption(selectorOption())
    .addOption(yesOption())
    .addOption(outputOption());
  handle(command, runRecover);
}
