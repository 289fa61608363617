import type { Command } from "commander";
import { pause } from "../../kube/backoff.ts";
import { KubeClient } from "../../kube/client.ts";
import { patchNodeStatus } from "../../kube/nodes.ts";
import { isWrittenByAnother, type Node } from "../../model/node.ts";
import { plural, someOf } from "../../model/text.ts";
import { type Change, showValue } from "../../plan/change.ts";
import { noWrites, statusPatch } from "../../plan/patch.ts";
import { probe, probeResult } from "../../queries/probe.ts";
import { readNode, readNodes, readServed, requirePolicies } from "../cluster.ts";
import { editNode } from "../edit-node.ts";
import { handle, outputOption, type ReaderOptions, wholeNumber, yesOption } from "../options.ts";
import { confirm, EXIT, type ExitCode, note, paint, printStructured, printTable, progress } from "../terminal.ts";

interface ProbeOptions extends ReaderOptions {
  readonly yes?: boolean;
  readonly timeout: number;
}

const POLL_MS = 500;

async function awaitReturn(client: KubeClient, name: string, zeroed: readonly Change[], deadline: number) {
  for (;;) {
    const node = await readNode(client, name);
    const resources = zeroed.map((change) => probeResult(node, change));
    if (resources.every(({ result }) => result === "live") || performance.now() > deadline) return { name, resources };
    progress(() => `waiting up to ${Math.ceil((deadline - performance.now()) / 1000)} s for the values to come back`);
    await pause(POLL_MS);
  }
}

async function runProbe(options: ProbeOptions, names: string[]): Promise<ExitCode> {
  const client = new KubeClient(options);
  const [nodes, policies, served] = await Promise.all([
    readNodes(client, names),
    requirePolicies(client),
    readServed(client),
  ]);
  const zeroesFor = (node: Node) =>
    probe({ node, policies, pods: "off", devices: { served, slices: "unavailable" }, now: Date.now() });
  const planned = nodes.map((node) => ({
    node,
    agreed: zeroesFor(node).map(({ resource }) => resource),
  }));
  for (const { node, agreed } of planned) {
    if (agreed.length === 0) note(`${node.name} has no plugin value above 0 to probe`);
    for (const name of agreed.filter((each) => isWrittenByAnother(node, each))) {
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
      const changes = zeroesFor(current).filter(({ resource }) => agreed.includes(resource));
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
    .description("find stale device counts, by zeroing them and seeing which come back")
    .argument("<node...>", "the nodes to probe")
    .option("--timeout <seconds>", "how long to wait for the kubelet", wholeNumber(1, 3600), 30)
    .addOption(yesOption())
    .addOption(outputOption());
  handle(command, runProbe);
}
