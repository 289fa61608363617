import { hostname } from "node:os";
import { isDeepStrictEqual } from "node:util";
import { KubeClient } from "../kube/client.ts";
import type { ConfigOptions } from "../kube/config/index.ts";
import { getNode, patchNode } from "../kube/nodes.ts";
import { resource } from "../kube/resources.ts";
import { STAND_IN } from "../model/names.ts";
import { slimNode } from "../model/node.ts";
import { type BootOutcome, lastStandInReport, type StandInSetup } from "../model/stand-in.ts";
import { readBootId } from "./paths.ts";

export interface ReportOptions extends ConfigOptions {
  readonly nodeName?: string | undefined;
}

/** A kubelet's credentials name its Node. Any others leave only the host's name, as a kubelet would read it. */
async function ownNodeName(client: KubeClient): Promise<string> {
  const review = await client.json<{ status?: { userInfo?: { username?: string } } }>({
    verb: "create",
    resource: resource("SelfSubjectReview", "selfsubjectreviews", "authentication.k8s.io"),
    body: {},
  });
  return /^system:node:(.+)/.exec(review.status?.userInfo?.username ?? "")?.[1] ?? hostname().trim().toLowerCase();
}

/**
 * Gives the name of the Node. A second run in one boot does not erase what the first one did. A run `by-hand` leaves that
 * report as it is, and the chart's pod `yields` to any report of a stand-in that was installed by hand.
 */
export async function writeReport(
  options: ReportOptions,
  setup: StandInSetup,
  outcome: BootOutcome & { readonly leftAt: string },
  writer: "unit" | "by-hand" | "yields",
): Promise<string> {
  const bootID = readBootId();
  // The kubeconfig is read at each try: on a new node, the kubelet has yet to write it.
  const client = new KubeClient(options);
  const name = options.nodeName ?? (await ownNodeName(client));
  const node = slimNode(await getNode(client, name));
  const last = lastStandInReport(node);
  const didNothing = outcome.registered.length + outcome.refusing.length === 0;
  const earlier = didNothing && last?.bootID === bootID ? last : undefined;
  const ofAnotherRun = earlier?.leftAt === outcome.leftAt ? undefined : earlier;
  if (writer === "yields" && last && !last.podUID) return name;
  if (writer === "by-hand" && ofAnotherRun) return name;
  // A unit that is merely restarted comes after the kubelet, which says nothing of the next boot.
  const verdict = outcome.outcome === "after-kubelet" ? {} : { outcome: outcome.outcome, reason: outcome.reason };
  const text = JSON.stringify({
    bootID,
    ...(ofAnotherRun ? { ...ofAnotherRun, ...verdict } : outcome),
    podUID: undefined,
    ...setup,
  });
  if (!isDeepStrictEqual(JSON.parse(JSON.stringify(last ?? null)), JSON.parse(text))) {
    const resourceVersion = writer === "yields" ? node.resourceVersion : undefined;
    await patchNode(client, name, { metadata: { resourceVersion, annotations: { [STAND_IN]: text } } });
  }
  return name;
}
