// Acts on a cluster's nodes, pods and policies as their usual writers would.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { ignore, NODES, PODS, POLICIES } from "./api.ts";
import {
  conditionIn,
  isGated,
  nodeObject,
  podObject,
  policyObject,
  readyCondition,
  valueIn,
  values,
} from "./objects.ts";
import { becomes, eventually } from "./wait.ts";

export function fleetOf({ api }) {
  function nodesOf({ matchLabels = {}, matchExpressions = [] }) {
    const termOf = ({ key, operator, values }) =>
      values?.length ? `${key} ${operator.toLowerCase()} (${values})` : `${operator === "Exists" ? "" : "!"}${key}`;
    const terms = [...Object.entries(matchLabels).map((pair) => pair.join("=")), ...matchExpressions.map(termOf)];
    return api.list(`${NODES}?labelSelector=${encodeURIComponent(terms.join())}`);
  }

  const fleet = {
    node: (name) => api.get(`${NODES}/${name}`),
    policy: (name) => api.get(`${POLICIES}/${name}`),
    pod: (name) => api.get(`${PODS}/${name}`),
    value: async (name, resource) => valueIn(await fleet.node(name), resource),
    condition: async (name, type = "ExtendedResourcesReady") => conditionIn(await fleet.node(name), type),
    gated: async (name, key = undefined) => isGated(await fleet.node(name), key),
    events: (name, reason) => api.list(`/api/v1/events?fieldSelector=involvedObject.name=${name},reason=${reason}`),

    valueBecomes: (name, resource, expected, options = {}) =>
      becomes(() => fleet.value(name, resource), expected, options),
    conditionBecomes: (name, type, status) =>
      eventually(async () => {
        const condition = await fleet.condition(name, type);
        assert.equal(condition?.status, status, JSON.stringify(condition));
        return condition;
      }),

    addNode: (name, options = {}) => api.create(NODES, nodeObject(name, options), { manager: "kubelet" }),
    deleteNode: (name) => api.delete(`${NODES}/${name}`),
    label: (name, labels) => api.patch(`${NODES}/${name}`, { metadata: { labels } }),
    annotate: (name, annotations) => api.patch(`${NODES}/${name}`, { metadata: { annotations } }),
    kubeletWrites: (name, status) => api.strategicPatch(`${NODES}/${name}/status`, { status }, { manager: "kubelet" }),
    someoneWrites: (name, status) => api.strategicPatch(`${NODES}/${name}/status`, { status }, { manager: "someone" }),
    pluginReports: (name, amounts) => fleet.kubeletWrites(name, values(amounts)),
    reboot: (name) => fleet.kubeletWrites(name, { nodeInfo: { bootID: randomUUID() } }),
    setReady: (name, status) => fleet.kubeletWrites(name, { conditions: [readyCondition(status)] }),

    /** Replaces the taints by what `edit` makes of them, as a well-behaved controller does. */
    async editTaints(name, edit) {
      for (;;) {
        const { metadata, spec } = await fleet.node(name);
        const body = {
          metadata: { resourceVersion: metadata.resourceVersion },
          spec: { taints: edit(spec.taints ?? []) },
        };
        if (await api.patch(`${NODES}/${name}`, body).catch(ignore(409))) return;
      }
    },
    taint: (name, taint) => fleet.editTaints(name, (taints) => [...taints, taint]),
    untaint: (name, key) => fleet.editTaints(name, (taints) => taints.filter((taint) => taint.key !== key)),

    addPolicy: (name, spec = {}) => api.create(POLICIES, policyObject(name, spec)),
    editPolicy: (name, spec) => api.patch(`${POLICIES}/${name}`, { spec }),
    deletePolicy: (name) => api.delete(`${POLICIES}/${name}`),

    /** The policy's status, once it is for the current spec and `check` accepts it, or else counts all its nodes. */
    statusOf: (name, check = undefined, options = {}) =>
      eventually(async () => {
        const policy = await fleet.policy(name);
        assert.equal(policy.status.observedGeneration, policy.metadata.generation);
        const status = {
          ...policy.status,
          ready: conditionIn(policy, "Ready"),
          stalled: conditionIn(policy, "Stalled"),
        };
        assert.notEqual(status.ready.reason, "Progressing");
        // Policies and nodes come over separate watches, so restock may answer a policy before it has seen its nodes.
        if (!check) assert.equal(status.matchedNodes, (await nodesOf(policy.spec.nodeSelector)).length);
        assert.notEqual(check?.(status), false, JSON.stringify(status));
        return status;
      }, options),
    problemOf: async (name, reason) =>
      (
        await fleet.statusOf(name, ({ problems }) => problems.some((problem) => problem.reason === reason))
      ).problems.find((problem) => problem.reason === reason),

    /** A pod that shows as the kubelet would show it, on a node that has none. */
    async addPod(name, nodeName, { status = { phase: "Running" }, ...options } = {}) {
      await api.create(PODS, podObject(name, { nodeName, ...options }));
      return api.patch(`${PODS}/${name}/status`, { status });
    },
    deletePod: (name) => api.delete(`${PODS}/${name}?gracePeriodSeconds=0`),

    /**
     * Returns once restock has dealt with all that happened before. Watches keep order, so when it has answered a new
     * policy and a new node, and published their status, it has seen the rest. That is how a test shows "no write".
     */
    async settle() {
      const name = `marker-${randomUUID().slice(0, 8)}`;
      await fleet.addNode(name);
      await fleet.addPolicy(name);
      await fleet.statusOf(name, ({ readyNodes }) => readyNodes === 1);
      await fleet.deleteNode(name);
      await fleet.deletePolicy(name);
    },
  };
  return fleet;
}
