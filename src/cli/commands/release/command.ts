import type { Command } from "commander";
import PQueue from "p-queue";
import { pause } from "../../../kube/backoff.ts";
import { KubeClient } from "../../../kube/client.ts";
import type { ConfigOptions } from "../../../kube/config/index.ts";
import { hasStatus } from "../../../kube/errors.ts";
import { patchNode } from "../../../kube/nodes.ts";
import { isPaused, isUp, type Node, PAUSED } from "../../../model/node.ts";
import { formatAmount } from "../../../model/quantity.ts";
import { isStandingIn } from "../../../model/stand-in.ts";
import { messageOf, namesOf, plural } from "../../../model/text.ts";
import {
  type Context,
  contextOf,
  describeRelease,
  planValues,
  RELEASE_NOW,
  readRecord,
  releaseRequestOf,
} from "../../../plan/index.ts";
import { loadFleet, readNodes } from "../../load.ts";
import { handle, wholeNumber, yesOption } from "../../options.ts";
import { confirm, EXIT, type ExitCode, interruption, note, print, progress } from "../../terminal.ts";

interface ReleaseOptions extends ConfigOptions {
  readonly policy?: string;
  readonly timeout: number;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
}

const POLL_MS = 500;
const WITHDRAWALS = 5;

async function findPending(client: KubeClient, names: readonly string[], policy: string | undefined) {
  const { nodes, policies, inputOf } = await loadFleet(client, { names, nodesAreOptional: names.length === 0 });
  const isKnown = (name: string) =>
    policies.some((each) => each.name === name) ||
    nodes.some((node) => readRecord(node).claims.some((claim) => claim.policy === name));
  if (policy !== undefined && !isKnown(policy))
    throw new Error(`there is no policy named "${policy}", and no node that was read has had one`);
  return nodes
    .map((node) => {
      const context = contextOf({ ...inputOf(node), holdsReleases: true });
      const releases = context.claims.releasing.filter((claim) => policy === undefined || claim.policy === policy);
      return {
        node,
        requests: [
          ...releases.map((claim) => ({ request: claim.policy, effect: describeRelease(claim) })),
          ...(policy === undefined ? shortfallsOf(context) : []),
        ],
      };
    })
    .filter(({ requests }) => requests.length > 0);
}

/** The request holds the count that was shown, so that it accepts no less if the node boots meanwhile. */
function shortfallsOf(context: Context) {
  const { node, counts } = planValues(context);
  if (!isUp(node) || isStandingIn(node)) return [];
  return counts.flatMap(({ name, count }) => {
    const present = node.allocatable.get(name) ?? 0;
    const effect = `${name} had ${formatAmount(name, count)}; restock accepts the ${formatAmount(name, present)} that it has now`;
    return present < count ? { request: `${name}=${present}`, effect } : [];
  });
}

/** Sets or removes the request on each node. It tries them all, and gives the nodes for which it failed. */
async function annotate(client: KubeClient, requests: readonly (readonly [Node, string | null])[], stop?: AbortSignal) {
  const failures: { node: Node; error: unknown }[] = [];
  await new PQueue({ concurrency: 16 }).addAll(
    requests.map(([node, request]) => async () => {
      const body = { metadata: { uid: node.uid, annotations: { [RELEASE_NOW]: request } } };
      if (stop?.aborted) return;
      await patchNode(client, node.name, body).catch(
        (error) => hasStatus(error, 404, 409) || failures.push({ node, error }),
      );
    }),
  );
  return failures;
}

/** A request that stayed behind would be answered whenever a controller next runs, and could end the wait for a mistake. */
async function withdraw(client: KubeClient, asked: readonly Node[]): Promise<void> {
  for (let [left, attempt] = [asked, 1]; left.length > 0; attempt++) {
    const failures = await annotate(
      client,
      left.map((node) => [node, null]),
    );
    const [first] = failures;
    left = failures.map(({ node }) => node);
    if (first && attempt === WITHDRAWALS)
      throw new Error(
        `${namesOf(left)} may still be released; remove the annotation ${RELEASE_NOW} by hand: ${messageOf(first.error)}`,
      );
    if (first) await pause(POLL_MS * attempt);
  }
}

/** Returns once the controller has answered every request, and throws once it has answered none for `seconds`. */
async function awaitController(
  client: KubeClient,
  names: readonly string[],
  left: Map<string, Node>,
  seconds: number,
  stop: AbortSignal,
) {
  for (let deadline = performance.now() + seconds * 1000; left.size > 0; ) {
    if (performance.now() > deadline)
      throw new Error(
        `the controller did not release ${namesOf([...left.values()])} within ${seconds} s; run restock check to see whether it is running, or restock cleanup if it is uninstalled`,
      );
    progress(() => `waiting for the controller on ${plural(left.size, "node")}`);
    await pause(POLL_MS, stop);
    stop.throwIfAborted();
    const nodes = await readNodes(client, { names, nodesAreOptional: true });
    const asking = new Set(nodes.filter((node) => releaseRequestOf(node).length > 0).map(({ uid }) => uid));
    for (const uid of left.keys())
      if (!asking.has(uid) && left.delete(uid)) deadline = performance.now() + seconds * 1000;
  }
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
  for (const { node, requests } of pending) for (const { effect } of requests) print(`${node.name}: ${effect}`);
  const paused = pending.map(({ node }) => node).filter(isPaused);
  if (paused.length > 0)
    note(`Skipping ${namesOf(paused)}, since restock is paused there; remove the annotation ${PAUSED} first.`);
  const agreed = pending.filter(({ node }) => !isPaused(node));
  if (options.dryRun || agreed.length === 0) {
    note(`${plural(agreed.length, "node")} would be released; nothing was changed.`);
    return EXIT.found;
  }

  await confirm(`Release ${plural(agreed.length, "node")} now?`, options.yes);
  const stop = interruption();
  const left = new Map(agreed.map(({ node }) => [node.uid, node]));
  try {
    const requests = agreed.map(({ node, requests }) => [node, requests.map(({ request }) => request).join()] as const);
    const [failure] = await annotate(client, requests, stop);
    if (failure) throw failure.error;
    await awaitController(client, names, left, options.timeout, stop);
  } finally {
    await withdraw(client, [...left.values()]);
  }
  note(`Released ${plural(agreed.length, "node")}.`);
  return paused.length > 0 ? EXIT.found : EXIT.nothing;
}

export function addRelease(program: Command): void {
  const command = program
    .command("release")
    .description(
      "accept a node as it is: with fewer devices than it had, and without what its policies no longer declare",
    )
    .argument("[node...]", "the nodes to release")
    .option(
      "--policy <name>",
      "only end the wait for what this policy no longer declares; if no node is named, on all its nodes",
    )
    .option("--timeout <seconds>", "how long to wait for the controller to answer", wholeNumber(1, 3600), 30)
    .option("--dry-run", "only list what would be released")
    .addOption(yesOption());
  handle(command, runRelease);
}
