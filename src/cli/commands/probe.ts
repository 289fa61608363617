import type { Command } from "commander";
import type { Policy } from "../../api/policy.ts";
import { pause } from "../../kube/backoff.ts";
import { KubeClient } from "../../kube/client.ts";
import { patchNodeStatus } from "../../kube/nodes.ts";
import { isOutOfService, isPaused, type Node } from "../../model/node.ts";
import { plural, someOf } from "../../model/text.ts";
import { isPositive, showValue, valueOn } from "../../plan/change.ts";
import { noWrites, statusPatch } from "../../plan/patch.ts";
import { resolve } from "../../plan/state/ownership.ts";
import { readRecord } from "../../plan/state/record.ts";
import { isStrippable } from "../../plan/steps/strip.ts";
import type { Change } from "../../plan/types.ts";
import { readNode, readNodes, readServed, requirePolicies } from "../cluster.ts";
import { editNode } from "../edit-node.ts";
import { handle, outputOption, type ReaderOptions, wholeNumber, yesOption } from "../options.ts";
import { confirm, EXIT, type ExitCode, note, paint, printStructured, printTable, progress } from "../terminal.ts";

interface ProbeOptions extends ReaderOptions {
  readonly yes?: boolean;
  readonly timeout: number;
}

const POLL_MS = 500;

function requireProbeable(node: Node): void {
  if (node.ready !== "True" || isOutOfService(node))
    throw new Error(`${node.name} is not Ready, so its kubelet could not put a live value back`);
  if (isPaused(node)) throw new Error(`${node.name} is paused, and restock writes nothing to a paused node`);
}

/** The zeroes that Strip would write at a new boot, for the names that have a value to test. */
function zeroesFor(node: Node, policies: readonly Policy[], served: ReadonlySet<string>): Change[] {
  requireProbeable(node);
  const { plugins } = resolve(
    { node, policies, pods: "off", devices: { served, slices: "unavailable" }, now: Date.now() },
    readRecord(node),
  );
  if (plugins.size === 0)
    throw new Error(
      `no live policy lists a resource of ${node.name} under devicePlugins, so there is nothing to probe`,
    );
  return [...plugins]
    .filter(([name, matches]) => isStrippable(node, name, matches) && isPositive(valueOn(node, name)))
    .map(([name]) => name)
    .sort()
    .map((name) => ({
      action: "strip",
      resource: name,
      declared: name,
      from: valueOn(node, name),
      to: 0,
      cause: "probe",
    }));
}

async function awaitReturn(client: KubeClient, name: string, zeroed: readonly Change[], deadline: number) {
  for (;;) {
    const node = await readNode(client, name);
    const resources = zeroed.map(({ resource, from }) => {
      const value = valueOn(node, resource);
      // The kubelet keeps a plugin that has gone at N/0 for five minutes.
      const result = value.allocatable ? "live" : value.capacity ? "unhealthy" : "stale";
      return { name: resource, before: showValue(resource, from), after: showValue(resource, value), result };
    });
    if (resources.every(({ result }) => result === "live") || performance.now() > deadline) return { name, resources };
    progress(() => `waiting up to ${Math.ceil((deadline - performance.now()) / 1000)} s for the values to come back`);
    await pause(POLL_MS);
  }
}

async function probe(options: ProbeOptions, names: string[]): Promise<ExitCode> {
  const client = new KubeClient(options);
  const [nodes, policies, served] = await Promise.all([
    readNodes(client, names),
    requirePolicies(client),
    readServed(client),
  ]);
  const planned = nodes.map((node) => ({
    node,
    agreed: zeroesFor(node, policies, served).map(({ resource }) => resource),
  }));
  for (const { node, agreed } of planned) {
    if (agreed.length === 0) note(`${node.name} has no plugin value above 0 to probe`);
    for (const name of agreed.filter((each) => node.kubeletWrote?.includes(each) === false)) {
      note(
        `warning: ${name} on ${node.name} was not written by the kubelet; if it was patched in by hand, it will not come back`,
      );
    }
  }
  const targets = planned.flatMap(({ node, agreed }) => agreed.map((name) => `${name} on ${node.name}`));
  if (targets.length > 0)
    await confirm(
      `Set ${someOf(targets, 10)} to 0? A live plugin's value is back in about 10 s; a stale one stays 0.`,
      options.yes,
    );

  const zeroed: [string, Change[]][] = [];
  for (const { node, agreed } of planned) {
    await editNode(client, node, async (current) => {
      const changes = zeroesFor(current, policies, served).filter(({ resource }) => agreed.includes(resource));
      const patch = statusPatch(current, { ...noWrites(current), changes });
      if (patch) await patchNodeStatus(client, node.name, patch);
      for (const { resource, from } of changes)
        note(`zeroed ${resource} on ${node.name}, which was ${showValue(resource, from)}`);
      zeroed.push([node.name, changes]);
    });
  }
  const deadline = performance.now() + options.timeout * 1000;
  const results = await Promise.all(zeroed.map(([name, changes]) => awaitReturn(client, name, changes, deadline)));

  const rows = results.flatMap(({ name: node, resources }) => resources.map((resource) => ({ node, ...resource })));
  const dead = rows.filter(({ result }) => result !== "live").length;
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
  return dead > 0 ? EXIT.found : EXIT.nothing;
}

export function addProbe(program: Command): void {
  const command = program
    .command("probe")
    .description("find out whether device counts are real, by zeroing them and seeing which come back")
    .argument("<node...>", "the nodes to probe")
    .option("--timeout <seconds>", "how long to wait for the kubelet", wholeNumber(1, 3600), 30)
    .addOption(yesOption())
    .addOption(outputOption());
  handle(command, probe);
}
