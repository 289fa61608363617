import type { Command } from "commander";
import PQueue from "p-queue";
import { pause } from "../../../kube/backoff.ts";
import { KubeClient } from "../../../kube/client.ts";
import type { ConfigOptions } from "../../../kube/config/index.ts";
import { tolerate } from "../../../kube/errors.ts";
import { patchNode } from "../../../kube/nodes.ts";
import { isPaused, type Node, PAUSED } from "../../../model/node.ts";
import { namesOf, plural } from "../../../model/text.ts";
import { contextOf, describeRelease, RELEASE_NOW, releaseRequestOf } from "../../../plan/index.ts";
import { loadFleet, readNodes } from "../../load.ts";
import { handle, wholeNumber, yesOption } from "../../options.ts";
import { confirm, EXIT, type ExitCode, note, print, progress } from "../../terminal.ts";

interface ReleaseOptions extends ConfigOptions {
  readonly policy?: string;
  readonly timeout: number;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
}

const POLL_MS = 500;

async function findPending(client: KubeClient, names: readonly string[], policy: string | undefined) {
  const { nodes, inputOf } = await loadFleet(client, { names, nodesAreOptional: names.length === 0 });
  return nodes
    .map((node) => ({
      node,
      releases: contextOf({ ...inputOf(node), holdsReleases: true }).claims.releasing.filter(
        (claim) => policy === undefined || claim.policy === policy,
      ),
    }))
    .filter(({ releases }) => releases.length > 0);
}

/** Sets or removes the request on each node. */
const annotate = (client: KubeClient, requests: readonly (readonly [Node, string | null])[]) =>
  new PQueue({ concurrency: 16 }).addAll(
    requests.map(([{ name, uid }, request]) => () => {
      const body = { metadata: { uid, annotations: { [RELEASE_NOW]: request } } };
      return patchNode(client, name, body).catch(tolerate(404));
    }),
  );

/** The nodes that still have their request once the controller has answered none for `seconds`. */
async function awaitController(client: KubeClient, names: readonly string[], asked: readonly Node[], seconds: number) {
  const uids = new Set(asked.map(({ uid }) => uid));
  let [left, deadline] = [asked, performance.now() + seconds * 1000];
  while (left.length > 0 && performance.now() < deadline) {
    progress(() => `waiting for the controller on ${plural(left.length, "node")}`);
    await pause(POLL_MS);
    const current = (await readNodes(client, { names, nodesAreOptional: true })).filter(
      (node) => uids.has(node.uid) && releaseRequestOf(node).length > 0,
    );
    if (current.length < left.length) deadline = performance.now() + seconds * 1000;
    left = current;
  }
  return left;
}

async function runRelease(options: ReleaseOptions, names: string[]): Promise<ExitCode> {
  if (names.length === 0 && options.policy === undefined)
    throw new Error("name the nodes to release, or give --policy");
  const client = new KubeClient(options);
  const pending = await findPending(client, names, options.policy);
  if (pending.length === 0) {
    note(`No release is pending${options.policy === undefined ? "" : ` for the policy "${options.policy}"`}.`);
    return EXIT.nothing;
  }
  for (const { node, releases } of pending)
    for (const each of releases) print(`${node.name}: ${describeRelease(each)}`);
  const paused = pending.map(({ node }) => node).filter(isPaused);
  if (paused.length > 0)
    note(`Skipping ${namesOf(paused)}, since restock is paused there; remove the annotation ${PAUSED} first.`);
  const agreed = pending.filter(({ node }) => !isPaused(node));
  if (options.dryRun || agreed.length === 0) {
    note(`${plural(agreed.length, "node")} would be released; nothing was changed.`);
    return EXIT.found;
  }

  await confirm(`Release ${plural(agreed.length, "node")} now?`, options.yes);
  await annotate(
    client,
    agreed.map(({ node, releases }) => [node, releases.map(({ policy }) => policy).join()]),
  );
  const asked = agreed.map(({ node }) => node);
  const left = await awaitController(client, names, asked, options.timeout);
  // A request that stayed behind could end the wait for a later mistake.
  await annotate(
    client,
    left.map((node) => [node, null]),
  );
  if (left.length > 0)
    throw new Error(
      `the controller did not release ${namesOf(left)} within ${options.timeout} s; run restock check to see whether it is running, or restock cleanup if it is uninstalled`,
    );
  note(`Released ${plural(agreed.length, "node")}.`);
  return paused.length > 0 ? EXIT.found : EXIT.nothing;
}

export function addRelease(program: Command): void {
  const command = program
    .command("release")
    .description("remove now what a policy no longer declares for a node, without waiting for releaseAfterSeconds")
    .argument("[node...]", "the nodes to release")
    .option("--policy <name>", "release only from this policy; if no node is named, release all its pending nodes")
    .option("--timeout <seconds>", "how long to wait for the controller to answer", wholeNumber(1, 3600), 30)
    .option("--dry-run", "only list what would be released")
    .addOption(yesOption());
  handle(command, runRelease);
}
