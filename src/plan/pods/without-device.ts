import { sortedSet } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { podId } from "../../model/pod.ts";
import type { Context } from "../context.ts";
import { adding, type PlannedEvent, recording, type Step } from "../draft.ts";
import { type Exposure, type ListedNames, listedNames } from "../record/schema.ts";
import { absentUnderPods, exposuresOf } from "./exposure.ts";
import {
  describeMissingDevice,
  healthReported,
  type MissingDevice,
  missingDevices,
  namedPods,
  warningKeyOf,
  wasExposed,
} from "./missing-devices.ts";

/** An exposure is forgotten once its plugin is back and no pod from that time is left. */
function exposuresToKeep(context: Context, listed: ListedNames): Exposure[] {
  const { pods, record, ownership } = context;
  const isFrozen = ({ name }: Exposure) =>
    !ownership.plugins.has(name) && ownership.frozen.some(({ plugins }) => plugins.includes(name));
  const matters = (exposure: Exposure) =>
    exposure.pluginAt === undefined ||
    typeof pods === "string" ||
    pods.some((pod) => pod.stage !== "finished" && wasExposed(pod, exposure));
  return [...exposuresOf(context, listed).filter(matters), ...record.exposed.filter(isFrozen)];
}

const eventFor = (node: Node, found: MissingDevice): PlannedEvent => ({
  pod: found.pod,
  type: "Warning",
  reason: "StartedWithoutDevice",
  note: `On ${node.name}, ${describeMissingDevice(found)}.`,
});

/** Names the pods that run without their device, and records what it takes to go on naming them. */
export const podsWithoutDevice: Step = (context, draft) => {
  const { node, pods, now, record, ownership } = context;
  if (!ownership.isServed) return draft;
  if (pods === "off")
    return recording(draft, {
      awaited: undefined,
      exposed: [],
      absent: [],
      suspects: [],
      healthReported: undefined,
      warnedWithoutDevice: [],
    });
  const listed = listedNames(draft.state);
  const watched = recording(draft, {
    awaited: undefined,
    exposed: exposuresToKeep(context, listed),
    absent: absentUnderPods(context, draft.node),
  });
  if (pods === "pending") return watched;

  const { missing, suspects, wakes } = missingDevices(context, listed);
  const withoutDevice = namedPods(missing);
  const stillWarned = withoutDevice
    .flatMap(({ pod }) => [warningKeyOf({ pod, certainty: "certain" }), warningKeyOf({ pod, certainty: "possible" })])
    .filter((key) => record.warnedWithoutDevice.includes(key));
  const isNews = (found: MissingDevice) =>
    ![found, { ...found, certainty: "certain" as const }].some((each) => stillWarned.includes(warningKeyOf(each)));
  // A kubelet that is not Ready may not have reported yet that it refused the pod.
  const news = withoutDevice.filter((found) => node.ready === "True" && now >= found.settlesAt && isNews(found));
  const problems = withoutDevice.flatMap(({ pod, resource }) =>
    sortedSet(ownership.plugins.get(resource)?.flatMap(({ policy }) => policy?.name ?? []) ?? []).map((policy) => ({
      policy,
      problem: {
        resource,
        reason: "PodWithoutDevice" as const,
        message: `${podId(pod)} may be running without its ${resource}; see restock status`,
      },
    })),
  );
  return recording(
    adding({ ...watched, withoutDevice }, { wakes, problems, events: news.map((found) => eventFor(node, found)) }),
    {
      suspects,
      healthReported: healthReported(context),
      warnedWithoutDevice: [...stillWarned, ...news.map(warningKeyOf)],
    },
  );
};
