import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { KubeClient } from "../kube/client.ts";
import type { ConfigOptions } from "../kube/config/index.ts";
import { getNode, patchNode } from "../kube/nodes.ts";
import { resource } from "../kube/resources.ts";
import { STAND_IN } from "../model/names.ts";
import { slimNode } from "../model/node.ts";
import { type BootOutcome, lastStandInReport, type StandInSetup } from "../model/stand-in.ts";

export interface ReportOptions extends ConfigOptions {
  readonly nodeName?: string | undefined;
}

/** The file that the kubelet's `nodeInfo.bootID` comes from. */
const BOOT_ID = "/proc/sys/kernel/random/boot_id";

/** A kubelet's credentials name its Node. Any others leave only the host's name, as a kubelet would read it. */
async function ownNodeName(client: KubeClient): Promise<string> {
  const review = await client.json<{ status?: { userInfo?: { username?: string } } }>({
    verb: "create",
    resource: resource("SelfSubjectReview", "selfsubjectreviews", "authentication.k8s.io"),
    body: {},
  });
  return /^system:node:(.+)/.exec(review.status?.userInfo?.username ?? "")?.[1] ?? hostname().trim().toLowerCase();
}

/** Gives the name of the Node. A second run in one boot does not erase what the first one did. */
export async function writeReport(
  options: ReportOptions,
  setup: StandInSetup,
  outcome: BootOutcome & { readonly leftAt: string },
  isUnit: boolean,
): Promise<string> {
  const bootID = readFileSync(BOOT_ID, "utf8").trim();
  // The kubeconfig is read at each try: on a new node, the kubelet has yet to write it.
  const client = new KubeClient(options);
  const name = options.nodeName ?? (await ownNodeName(client));
  const didNothing = outcome.registered.length + outcome.refusing.length === 0;
  const last = didNothing ? lastStandInReport(slimNode(await getNode(client, name))) : undefined;
  const earlier = last?.bootID === bootID && last.leftAt !== outcome.leftAt ? last : undefined;
  if (earlier && !isUnit) return name;
  // A unit that is merely restarted comes after the kubelet, which says nothing of the next boot.
  const verdict = outcome.outcome === "after-kubelet" ? {} : { outcome: outcome.outcome, reason: outcome.reason };
  const report = { bootID, ...(earlier ? { ...earlier, ...verdict } : outcome), ...setup };
  await patchNode(client, name, { metadata: { annotations: { [STAND_IN]: JSON.stringify(report) } } });
  return name;
}
