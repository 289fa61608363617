// Runs the planner on plain objects, and applies its patches as the API server would.

import {
  DONGLE,
  GPU,
  MOUNTS_PLUGIN_FOLDER,
  nodeObject,
  ownedBy,
  podObject,
  readyCondition,
} from "../../harness/objects.ts";
import { withExpressions } from "../../src/api/expression.ts";
import { parsePolicy } from "../../src/api/policy.ts";
import { slimNode } from "../../src/model/node.ts";
import { slimPod } from "../../src/model/pod.ts";
import { statusPatch, taintPatch } from "../../src/plan/patch.ts";
import { planNode } from "../../src/plan/plan-node.ts";

export const NOW = Date.parse("2026-06-01T12:00:00Z");
export const SECOND = 1000;

export const stamp = (at) => new Date(at).toISOString();

/** A node that is a day old, on which the kubelet wrote every resource but those in `byHand`. */
export function rawNode({ ageSeconds = 86_400, byHand = [], kubeletVersion = "v1.34.3", ...options } = {}) {
  const node = nodeObject("n", { bootID: "first", ...options });
  const owning = (manager, names) => ({
    manager,
    subresource: "status",
    fieldsV1: { "f:status": { "f:capacity": Object.fromEntries(names.map((name) => [`f:${name}`, {}])) } },
  });
  const names = Object.keys(node.status.capacity);
  const managedFields = [
    owning(
      "kubelet",
      names.filter((name) => !byHand.includes(name)),
    ),
    owning(
      "someone",
      names.filter((name) => byHand.includes(name)),
    ),
  ];
  return {
    ...node,
    status: { ...node.status, nodeInfo: { ...node.status.nodeInfo, kubeletVersion } },
    metadata: { ...node.metadata, creationTimestamp: stamp(NOW - ageSeconds * SECOND), managedFields },
  };
}

export function pod(name, { second = 0, status = { phase: "Running" }, metadata = {}, ...spec } = {}) {
  return slimPod({
    ...podObject(name, {
      nodeName: "n",
      metadata: { uid: name, creationTimestamp: stamp(NOW + second * SECOND), ...metadata },
      ...spec,
    }),
    status,
  });
}

export const readPolicy = (raw) => withExpressions(parsePolicy(raw));

export const policy = (name, spec = {}) =>
  readPolicy({ metadata: { name }, spec: { nodeSelector: { matchLabels: { pool: "n" } }, ...spec } });

/** `pods` is a list, or a freshness that has none. */
function podsOf(pods, kinds) {
  const items = Array.isArray(pods) ? pods : undefined;
  if (kinds && pods !== "off") return { freshness: "stale", kinds, items };
  return items ? { freshness: "current", items } : { freshness: pods };
}

/** Every exact plugin name is confirmed, unless `confirmedPlugins` says otherwise. */
export const inputFor = (
  raw,
  policies,
  {
    pods = [],
    slices = [],
    draNames = [],
    drivers = { kind: "any" },
    staleKinds,
    confirmedPlugins,
    edits,
    now = NOW,
    ...more
  } = {},
) => ({
  node: slimNode(raw),
  pods: podsOf(pods, staleKinds),
  devices: { draNames: new Map(draNames.map((name) => [name, drivers])), slices },
  policies,
  statuses: new Map(
    policies.map(({ name, spec }) => [
      name,
      {
        confirmedPlugins: confirmedPlugins
          ? confirmedPlugins.get(name)
          : spec?.devicePlugins?.map((entry) => entry.name),
        edits: edits?.get(name),
      },
    ]),
  ),
  now,
  ...more,
});

function merge(target, patch) {
  const merged = { ...target };
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete merged[key];
    else if (key === "conditions")
      merged[key] = [
        ...(target[key] ?? []).filter(({ type }) => value.every((each) => each.type !== type)),
        ...value.filter((each) => !each.$patch),
      ];
    else merged[key] = typeof value === "object" && !Array.isArray(value) ? merge(target?.[key], value) : value;
  }
  return merged;
}

/** The node after a patch by the kubelet or someone, who takes the capacity fields that it changes. */
export function patched(raw, patch, writer = "someone") {
  if (!patch) return raw;
  const next = structuredClone(merge(raw, JSON.parse(JSON.stringify(patch))));
  for (const name of Object.keys(patch.status?.capacity ?? {}))
    for (const { manager, fieldsV1 } of next.metadata.managedFields) {
      if (manager === writer) fieldsV1["f:status"]["f:capacity"][`f:${name}`] = {};
      else delete fieldsV1["f:status"]["f:capacity"][`f:${name}`];
    }
  return next;
}

/** Plans once, and gives the plan and the node after both of its patches. */
export function reconcile(raw, policies, options = {}) {
  const input = inputFor(raw, policies, options);
  const plan = planNode(input);
  const patches = [statusPatch(input.node, plan), taintPatch(input.node, plan)];
  return { plan, patches, node: patches.reduce((node, patch) => patched(node, patch), raw) };
}

export const dongles = (quantity) => ({ advertise: [{ name: DONGLE, quantity }] });
export const gpus = { devicePlugins: [{ name: GPU }] };
export const later = (seconds, more = {}) => ({ now: NOW + seconds * SECOND, ...more });
/** A write by the kubelet. */
export const withStatus = (node, status) => patched(node, { status }, "kubelet");
export const rebooted = (node, bootID = "second") => withStatus(node, { nodeInfo: { bootID } });
export const withReady = (node, status) => withStatus(node, { conditions: [readyCondition(status)] });
export const settled = (options, ...policies) => reconcile(rawNode(options), policies).node;
export const NOTHING = [undefined, undefined];

/** A container's status. It started `second` seconds after NOW; `state` is running, exited or backoff. */
export function shown(name, second, { state = "running", restartCount = 0, devices = [], exitCode = 0 } = {}) {
  const run = { startedAt: stamp(NOW + second * SECOND) };
  const states = {
    running: { state: { running: run } },
    exited: { state: { terminated: { ...run, exitCode } } },
    backoff: { state: { waiting: {} }, lastState: { terminated: { ...run, exitCode: 1 } } },
  };
  return { name, restartCount, allocatedResourcesStatus: devices.map((each) => ({ name: each })), ...states[state] };
}

/** A running pod, an hour old, whose one container asks for a GPU. */
export const gpuPod = (name, status, { second = -3600, ...more } = {}) =>
  pod(name, {
    second,
    requests: { [GPU]: 1 },
    status: { phase: "Running", startTime: stamp(NOW + second * SECOND), containerStatuses: [status] },
    ...more,
  });

export const reasonsIn = ({ plan }) => plan.results.flatMap(({ problems }) => problems.map(({ reason }) => reason));

/** A pod of the DaemonSet `default/plugin`, which has been running for an hour unless its `status` says otherwise. */
export const pluginPod = (name, { metadata = {}, ...more } = {}) =>
  pod(name, {
    second: -3600,
    metadata: { ...ownedBy("DaemonSet", "plugin"), ...metadata },
    ...MOUNTS_PLUGIN_FOLDER,
    status: { phase: "Running", containerStatuses: [shown("main", -3600)] },
    ...more,
  });
