import type { Command } from "commander";
import { pause } from "../../../kube/backoff.ts";
import { KubeClient } from "../../../kube/client.ts";
import { editNode, getNode, patchNodeStatus } from "../../../kube/nodes.ts";
import type { Node } from "../../../model/node.ts";
import { slimNode } from "../../../model/node.ts";
import { messageOf, plural, someOf } from "../../../model/text.ts";
import { type Change, noWrites, showValue, statusPatch } from "../../../plan/index.ts";
import { loadFleet, requireCrd } from "../../load.ts";
import { handle, outputOption, type ReaderOptions, wholeNumber, yesOption } from "../../options.ts";
import {
  confirm,
  EXIT,
  type ExitCode,
  interruption,
  note,
  paint,
  printStructured,
  printTable,
  progress,
} from "../../terminal.ts";
import { isInDoubt, notProbed, probe, probeResult, putBack } from "./query.ts";

interface ProbeOptions extends ReaderOptions {
  readonly yes?: boolean;
  readonly timeout: number;
}

const POLL_MS = 500;

interface Zeroed {
  /** As it was before. */
  readonly node: Node;
  readonly changes: readonly Change[];
}

async function awaitReturn(client: KubeClient, { node: before, changes }: Zeroed, deadline: number, stop: AbortSignal) {
  for (;;) {
    stop.throwIfAborted();
    const node = slimNode(await getNode(client, before.name));
    const resources = changes.map((change) => probeResult(node, change, isInDoubt(before, change.resource)));
    if (resources.every(({ result }) => result === "live") || performance.now() > deadline)
      return { name: node.name, resources };
    progress(() => `waiting up to ${Math.ceil((deadline - performance.now()) / 1000)} s for the values to come back`);
    await pause(POLL_MS, stop);
  }
}

/** A hand-patched value that is left at 0 kills its pods at the next kubelet start. So every node is tried. */
async function putAllBack(client: KubeClient, zeroed: readonly Zeroed[]): Promise<void> {
  const errors: Error[] = [];
  for (const { node, changes } of zeroed) {
    const inDoubt = changes.filter(({ resource }) => isInDoubt(node, resource));
    if (inDoubt.length === 0) continue;
    const restore = async (current: Node) => {
      const patch = putBack(current, inDoubt);
      if (patch) await patchNodeStatus(client, node.name, patch);
    };
    await getNode(client, node.name)
      .then((current) => editNode(client, slimNode(current), restore))
      .catch((error) => {
        const values = inDoubt.map(({ resource, from }) => `${resource} (${showValue(resource, from)})`).join(", ");
        errors.push(
          new Error(`${node.name}: patch ${values} back in by hand, before its kubelet restarts: ${messageOf(error)}`),
        );
      });
  }
  if (errors.length > 0) throw new AggregateError(errors);
}

async function runProbe(options: ProbeOptions, names: string[]): Promise<ExitCode> {
  const client = new KubeClient(options);
  const { nodes, inputOf } = requireCrd(await loadFleet(client, { names }));
  const zeroesFor = (node: Node) => probe(inputOf(node));
  const planned = nodes.map((node) => ({
    node,
    agreed: zeroesFor(node).map(({ resource }) => resource),
  }));
  for (const { node, agreed } of planned) {
    for (const why of notProbed(inputOf(node))) note(why);
    if (agreed.length === 0) note(`${node.name} has nothing to probe: no device plugin's resource is above 0`);
    for (const name of agreed.filter((each) => isInDoubt(node, each))) {
      note(
        `warning: ${name} on ${node.name} was not written by the kubelet; if no plugin reports it, it is put back. Do not restart that kubelet meanwhile`,
      );
    }
  }
  const targets = planned.flatMap(({ node, agreed }) => agreed.map((name) => `${name} on ${node.name}`));
  if (targets.length > 0)
    await confirm(
      `Set ${someOf(targets, 10)} to 0? A working plugin restores its value in about 10 s; a stale value stays 0.`,
      options.yes,
    );

  const stop = interruption();
  const zeroed = new Map<string, Zeroed>();
  const zeroAndWait = async () => {
    for (const { node, agreed } of planned) {
      await editNode(client, node, async (current) => {
        stop.throwIfAborted();
        const changes = zeroesFor(current).filter(({ resource }) => agreed.includes(resource));
        // Noted first, since a patch whose reply is lost may still have landed.
        zeroed.set(node.name, { node: current, changes });
        const patch = statusPatch(current, { ...noWrites(current), changes });
        if (patch) await patchNodeStatus(client, node.name, patch);
        for (const { resource, from } of changes)
          note(`zeroed ${resource} on ${node.name}, which was ${showValue(resource, from)}`);
      });
    }
    const deadline = performance.now() + options.timeout * 1000;
    return Promise.all([...zeroed.values()].map((each) => awaitReturn(client, each, deadline, stop)));
  };
  const results = await zeroAndWait().finally(() => putAllBack(client, [...zeroed.values()]));

  const rows = results.flatMap(({ name: node, resources }) => resources.map((resource) => ({ node, ...resource })));
  const handPatched = rows.filter(({ result }) => result === "hand-patched").length;
  const dead = rows.filter(({ result }) => result !== "live").length - handPatched;
  if (!printStructured(options.output, { nodes: results }) && rows.length > 0) {
    printTable(
      ["NODE", "RESOURCE", "BEFORE", "AFTER", "RESULT"],
      rows.map(({ node, name, before, after, result }) => [
        node,
        name,
        before,
        after,
        paint(result === "live" ? "green" : "red", result),
      ]),
    );
  }
  if (dead > 0) note(`${plural(dead, "value")} did not come back; none is allocatable until its plugin reports.`);
  if (handPatched > 0)
    note(
      `Put back ${plural(handPatched, "value")} that no plugin reports; list such a resource under advertise or waitFor.`,
    );
  return dead + handPatched > 0 ? EXIT.found : EXIT.nothing;
}

export function addProbe(program: Command): void {
  const command = program
    .command("probe")
    .description("find stale device counts, by setting them to 0 and seeing which come back")
    .argument("<node...>", "the nodes to probe")
    .option("--timeout <seconds>", "how long to wait for the kubelet", wholeNumber(1, 3600), 30)
    .addOption(yesOption())
    .addOption(outputOption());
  handle(command, runProbe);
}
