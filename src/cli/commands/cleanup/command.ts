import type { Command } from "commander";
import PQueue from "p-queue";
import { pause } from "../../../kube/backoff.ts";
import { KubeClient } from "../../../kube/client.ts";
import type { ConfigOptions } from "../../../kube/config/index.ts";
import { tolerate } from "../../../kube/errors.ts";
import { list } from "../../../kube/list.ts";
import { editNode, getNode, patchNode, patchNodeStatus } from "../../../kube/nodes.ts";
import { NODES } from "../../../kube/resources.ts";
import { sortedSet } from "../../../model/collections.ts";
import { isPaused, type Node, PAUSED, type RawNode, slimNode } from "../../../model/node.ts";
import { podId } from "../../../model/pod.ts";
import { messageOf, namesOf, plural, someOf } from "../../../model/text.ts";
import { showValue, statusPatch, taintPatch } from "../../../plan/index.ts";
import { findInstall, liveLeaseHolder, namespacesWithInstall, namespacesWithLease } from "../../install.ts";
import { loadWithoutNodes } from "../../load.ts";
import { handle, namespaceOption, selectorOption, yesOption } from "../../options.ts";
import { confirm, EXIT, type ExitCode, note, print, progress } from "../../terminal.ts";
import { type Cleanup, cleanup, managerPatch, type Scope } from "./query.ts";

interface CleanupOptions extends ConfigOptions, Scope {
  readonly namespace?: string;
  readonly selector?: string;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
}

/** Long enough for a controller that runs elsewhere, or with no lease, to show itself. */
const RECHECK_AFTER_MS = 2000;

async function clean(client: KubeClient, node: Node, writesFor: (node: Node) => Cleanup): Promise<void> {
  if (isPaused(node)) return;
  const writes = writesFor(node);
  const status = statusPatch(node, writes);
  let raw = await (status ? patchNodeStatus(client, node.name, status) : getNode(client, node.name));
  for (const { resource, from } of writes.changes)
    print(`${node.name}: removed ${resource}, which was ${showValue(resource, from)}`);
  const patched = slimNode(raw);
  const taints = taintPatch(patched, writesFor(patched));
  if (taints) raw = await patchNode(client, node.name, taints);
  const managers = managerPatch(raw);
  if (managers) await patchNode(client, node.name, managers);
}

async function namespacesToSearch(client: KubeClient): Promise<string[]> {
  const found = await Promise.all([namespacesWithInstall(client), namespacesWithLease(client)]).catch(tolerate(403));
  if (found) return sortedSet(found.flat());
  throw new Error(
    "you may not list Deployments and Leases everywhere, so a running controller could be missed; give its namespace with -n",
  );
}

/** Says which controller is still at work, if one is. */
async function runningController(client: KubeClient, given: string | undefined): Promise<string | undefined> {
  for (const namespace of given === undefined ? await namespacesToSearch(client) : [given]) {
    const holder = await liveLeaseHolder(client, namespace);
    if (holder) return `the controller ${holder} holds the lease in ${namespace}`;
    const install = await findInstall(client, namespace).catch(tolerate(403));
    if (install && install.replicas > 0)
      return `the Deployment ${install.name} in ${namespace} has ${plural(install.replicas, "replica")}`;
  }
  return undefined;
}

function printDryRun(node: Node, { changes, annotations, droppedConditions, taintChanges }: Cleanup): void {
  const items = [
    ...changes.map(({ resource, from }) => `${resource} (${showValue(resource, from)})`),
    ...taintChanges.map(({ key }) => `the taint ${key}`),
    ...Object.keys(annotations),
    ...droppedConditions,
  ];
  print(
    `${node.name}: ${isPaused(node) ? "is paused, and would be left alone" : `would remove ${items.join(", ") || "restock's entry in managedFields"}`}`,
  );
}

async function runCleanup(options: CleanupOptions): Promise<ExitCode> {
  const client = new KubeClient(options);
  const running = await runningController(client, options.namespace);
  if (running && !options.dryRun) throw new Error(`${running}, and would put everything back; uninstall it first`);
  if (running) note(`warning: ${running}, so cleanup would not run without --dry-run`);

  const { inputOf } = await loadWithoutNodes(client, { pods: !options.keepValues && !options.force });
  const writesFor = (node: Node) => cleanup(inputOf(node), options);
  const ifTraced = (raw: RawNode): Node[] => {
    const node = slimNode(raw);
    const writes = writesFor(node);
    return (statusPatch(node, writes) ?? taintPatch(node, writes) ?? managerPatch(raw)) ? [node] : [];
  };
  const readSelected = async () =>
    (await list(client, { resource: NODES, query: { labelSelector: options.selector } }, ifTraced)).items;
  const selected = await readSelected();
  if (selected.length === 0 && options.selector !== undefined) throw new Error(`no node matches "${options.selector}"`);
  const traced = selected.flat();
  if (traced.length === 0) {
    note("There is nothing to clean up: restock has left nothing on any node.");
    return EXIT.nothing;
  }
  for (const node of traced)
    for (const { resource, pods } of writesFor(node).needed)
      print(`${node.name}: ${resource} stays, for ${someOf(pods.map(podId), 3)}; --force removes it`);
  if (options.dryRun) {
    for (const node of traced) printDryRun(node, writesFor(node));
    note(`${plural(traced.length, "node")} would be cleaned; nothing was changed.`);
    return EXIT.nothing;
  }
  const what = options.keepValues
    ? "annotations, conditions and taints"
    : "resources, annotations, conditions and taints";
  await confirm(`Remove restock's ${what} from ${plural(traced.length, "node")} (${namesOf(traced)})?`, options.yes);

  const errors: Error[] = [];
  const failed = new Set<string>();
  let done = 0;
  await new PQueue({ concurrency: 16 }).addAll(
    traced.map((node) => async () => {
      try {
        await editNode(client, node, (current) => clean(client, current, writesFor)).catch(tolerate(404));
      } catch (error) {
        if (failed.add(node.name).size <= 5) errors.push(new Error(`${node.name}: ${messageOf(error)}`));
      }
      done++;
      progress(() => `cleaned ${done} of ${traced.length} nodes`);
    }),
  );

  await pause(RECHECK_AFTER_MS);
  const left = (await readSelected()).flat().filter(({ name }) => !failed.has(name));
  const [paused, undone] = [left.filter(isPaused), left.filter((node) => !isPaused(node))];
  if (failed.size > 0) errors.push(new Error(`${plural(failed.size, "node")} could not be cleaned`));
  if (paused.length > 0)
    errors.push(
      new Error(
        `did not clean ${namesOf(paused)}, since restock is paused there; remove the annotation ${PAUSED} and run cleanup again`,
      ),
    );
  if (undone.length > 0)
    errors.push(
      new Error(
        `the cleanup was undone on ${namesOf(undone)}: a controller is still running, in another namespace or without leader election`,
      ),
    );
  if (errors.length > 0) throw new AggregateError(errors);
  note(`Cleaned ${plural(traced.length, "node")}.`);
  return EXIT.nothing;
}

export function addCleanup(program: Command): void {
  const command = program
    .command("cleanup")
    .description("remove what restock wrote to nodes, once the controller is gone")
    .option("--keep-values", "leave the resources, and remove only annotations, conditions and taints")
    .option("--force", "also remove a resource that a pod holds or waits for")
    .option("--dry-run", "say what would be removed, and change nothing")
    .addOption(namespaceOption())
    .addOption(selectorOption())
    .addOption(yesOption());
  handle(command, runCleanup);
}
