import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { STAND_IN } from "../../harness/kubelet/stand-in.ts";
import { conditionIn, readyCondition, sliceObject, values } from "../../harness/objects.ts";
import { preflight } from "../../src/cli/commands/preflight/query.ts";
import { status } from "../../src/cli/commands/status/query.ts";
import { verdictOn } from "../../src/cli/commands/wait/query.ts";
import { slimSlice } from "../../src/model/dra.ts";
import { describeRelease } from "../../src/plan/index.ts";
import {
  gpuPod,
  inputFor,
  NOW,
  patched,
  pluginPod,
  pod,
  policy,
  rawNode,
  reconcile,
  SECOND,
  shown,
  stamp,
} from "../support/planning.ts";

const NAMES = ["a.io/x", "a.io/y", "b.io/z"];
const NATIVE = ["cpu", "memory", "kubernetes.io/k"];
const KEYS = ["restock.dev/not-ready", "restock.dev/other"];
const { constantFrom: oneOf } = fc;
const rarely = (arbitrary) => fc.oneof({ weight: 4, arbitrary: fc.constant(undefined) }, { weight: 1, arbitrary });

const entry = oneOf(
  undefined,
  ["advertise", { quantity: 2 }],
  ["advertise", { quantity: 5 }],
  ["advertise", { fromLabel: "count" }],
  ["advertise", { expression: "node.capacity['cpu'] / 4" }],
  ["devicePlugins", {}],
  ["devicePlugins", { allHealthy: true }],
  ["devicePlugins", { minimumFromLabel: "count", pruneAfterSeconds: 600 }],
  ["devicePlugins", { daemonSet: "default/plugin" }],
  ["waitFor", {}],
);

const spec = fc
  .record({
    entries: fc.tuple(...NAMES.map(() => entry)),
    pattern: fc.oneof(
      fc.constant(undefined),
      oneOf({ name: "*" }, { name: "*" }, { name: "a.io/*" }, { name: "a.io/*", minimum: 0, pruneAfterSeconds: 600 }),
    ),
    priority: fc.nat(1),
    releaseAfterSeconds: oneOf(undefined, 0, 0, 100),
    rolloutSeconds: oneOf(0, 0, 600),
    dryRun: rarely(fc.constant(true)),
    nodeSelector: oneOf(...["n", "n", "n", "other", "not valid"].map((pool) => ({ matchLabels: { pool } }))),
    draDrivers: rarely(fc.constant([{ name: "d" }])),
    gate: fc.option(
      fc.record({
        taintKey: oneOf(...KEYS),
        onTimeout: oneOf("Open", "Hold"),
        whileRunning: oneOf(undefined, { afterSeconds: 1 }),
      }),
      {
        nil: undefined,
        freq: 2,
      },
    ),
  })
  .map(({ entries, pattern, ...rest }) => {
    const lists = { advertise: [], devicePlugins: pattern ? [pattern] : [], waitFor: [] };
    for (const [index, each] of entries.entries()) if (each) lists[each[0]].push({ name: NAMES[index], ...each[1] });
    const restartPlugins = lists.devicePlugins.some(({ daemonSet }) => daemonSet);
    return { ...rest, ...lists, ...(restartPlugins && { recovery: { restartPlugins } }) };
  });

const amounts = fc.dictionary(oneOf(...NAMES), oneOf(0, 1, 5));
const forgedNames = fc.subarray([...NAMES, ...NATIVE]).map(String);

/** Something that happens to the node, as a patch. */
const mishap = fc.oneof(
  fc.constant({}),
  amounts.map((each) => ({ status: values(each) })),
  amounts.map((each) => ({ status: { allocatable: values(each).allocatable } })),
  oneOf("first", "second", "").map((bootID) => ({ status: { nodeInfo: { bootID } } })),
  fc
    .tuple(oneOf("0", "1"), oneOf("0", "1"))
    .map(([all, healthy]) => ({ status: { capacity: { [STAND_IN]: all }, allocatable: { [STAND_IN]: healthy } } })),
  oneOf("first", "second")
    .map((bootID) => JSON.stringify({ bootID, registered: [NAMES[0]], leftAt: stamp(NOW) }))
    .map((text) => ({ metadata: { annotations: { [STAND_IN]: text } } })),
  oneOf("True", "False", "Unknown").map((status) => ({ status: { conditions: [readyCondition(status)] } })),
  oneOf("a.io/x=0", "a.io/x=1", "b.io/z=x").map((text) => ({
    metadata: { annotations: { "restock.dev/release-now": text } },
  })),
  oneOf("0", "3", "x", null).map((count) => ({ metadata: { labels: { count } } })),
  fc
    .subarray([...KEYS, "node.kubernetes.io/out-of-service", "theirs"])
    .map((keys) => ({ spec: { taints: keys.map((key) => ({ key, effect: "NoSchedule" })) } })),
  fc
    .record(
      {
        "restock.dev/advertised": forgedNames,
        "restock.dev/plugins": forgedNames,
        "restock.dev/state": fc.json({ maxDepth: 2 }),
      },
      { requiredKeys: [] },
    )
    .map((annotations) => ({ metadata: { annotations } })),
);

const step = fc.record({
  mishap,
  specs: fc.option(fc.array(spec, { maxLength: 3 }), { nil: undefined, freq: 2 }),
  seconds: oneOf(0, 40, 40, 1000, 1000, 4000),
  pods: fc.oneof(oneOf("interrupted", "off"), fc.array(amounts, { maxLength: 2 })),
  slices: oneOf("pending", "unavailable", [], [slimSlice(sliceObject("n", "d", 1))]),
  containerState: oneOf("running", "running", "backoff", "exited"),
  restartCount: fc.nat(2),
  listsDevices: fc.boolean(),
  staleKinds: rarely(fc.constant(["nodes"])),
  writer: oneOf("kubelet", "kubelet", "someone"),
  isConfirmed: fc.boolean(),
  plugin: oneOf(undefined, "first", "first", "second"),
  allowedRestarts: oneOf(undefined, [], ["default/plugin"], ["default/plugin"]),
  queued: oneOf(undefined, [], [pod("queued", { requests: { "a.io/x": 1 } })]),
  draNames: rarely(fc.subarray(NAMES)),
});

const history = fc.tuple(
  fc.record({ ageSeconds: oneOf(1, 86_400), resources: amounts, byHand: fc.subarray(NAMES) }),
  fc.array(step, { minLength: 1, maxLength: 6 }),
);

/** A restart takes so many conditions at once that a history has to lean towards them. */
const restartHistory = fc.tuple(
  fc.record({ ageSeconds: oneOf(1, 86_400) }),
  fc.array(
    fc.tuple(step, rarely(mishap), fc.boolean()).map(([each, mishap = {}, isRandom]) => ({
      ...each,
      mishap,
      pods: isRandom ? each.pods : [],
      specs: [
        {
          nodeSelector: { matchLabels: { pool: "n" } },
          advertise: [],
          devicePlugins: [{ name: NAMES[0], daemonSet: "default/plugin" }],
          gate: each.specs?.[0]?.gate,
          recovery: { restartPlugins: true },
        },
      ],
    })),
    { minLength: 4, maxLength: 8 },
  ),
);

const rules = new Map();
const always = (name, check) => rules.set(name, check);

const written = ([status]) =>
  ["capacity", "allocatable"].flatMap((side) => Object.entries(status?.status?.[side] ?? {}));
const declaredUnder = (policies, list) =>
  policies
    .filter(({ spec }) => spec && !spec.dryRun && spec.nodeSelector.matchLabels.pool === "n")
    .flatMap(({ spec }) => spec[list].map(({ name }) => name));

always("planning a plan's result writes nothing", ({ node, policies, world }) => {
  assert.deepEqual(reconcile(node, policies, world).patches, [undefined, undefined]);
});

always(
  "planning a plan's result finds the same, so restock's own write needs no plan",
  ({ node, policies, world, plan }) => {
    // A name that is about to be stripped still shows that a kubelet reports it.
    const findings = ({ results, releases, atRisk, withoutDevice, recoveries, wakeAt }) => ({
      results: results.map(({ sighting, ...result }) => [result, sighting.foreign]),
      releases: releases.map((release) => [describeRelease(release), release.hasLeft]),
      atRisk,
      withoutDevice,
      recoveries,
      wakeAt,
    });
    if (plan.isFinal) assert.deepEqual(findings(plan), findings(reconcile(node, policies, world).plan));
  },
);

always("a plan that stopped between its two writes needs only the second", ({ before, patches, policies, world }) => {
  assert.deepEqual(reconcile(patched(before, patches[0]), policies, world).patches, [undefined, patches[1]]);
});

always(
  "a positive value is written only to an advertised name, and never to a plugin's",
  ({ patches, policies, plan }) => {
    const advertised = [
      ...declaredUnder(policies, "advertise"),
      ...plan.releases.flatMap((release) => release.advertised.map(({ name }) => name)),
    ];
    for (const [name, value] of written(patches)) {
      if (Number(value) > 0)
        assert.ok(advertised.includes(name) && !declaredUnder(policies, "devicePlugins").includes(name), name);
    }
  },
);

always("a zero is never written to an advertised name", ({ patches, policies, node }) => {
  for (const [name] of written(patches).filter(([, value]) => value === "0")) {
    assert.ok(
      declaredUnder(policies, "devicePlugins").includes(name) || !declaredUnder(policies, "advertise").includes(name),
      name,
    );
    assert.ok(!node.metadata.annotations["restock.dev/advertised"]?.split(",").includes(name), name);
  }
});

always("no native resource and no foreign taint is touched", ({ patches, before, node }) => {
  assert.deepEqual(
    written(patches).filter(([name]) => ![...NAMES, STAND_IN].includes(name)),
    [],
  );
  const foreign = ({ spec }) => (spec.taints ?? []).filter(({ key }) => !KEYS.includes(key));
  assert.deepEqual(foreign(node), foreign(before));
});

always("a value is never written below what the listed pods hold", ({ patches, world: { pods } }) => {
  for (const [name, value] of written(patches)) {
    if (Number(value) > 0 && Array.isArray(pods))
      assert.ok(Number(value) >= pods.reduce((sum, { requests }) => sum + (requests.get(name) ?? 0), 0));
  }
});

always("the order of the policies does not matter", ({ before, policies, world, plan }) => {
  for (const order of [policies.toReversed(), [...policies.slice(1), ...policies.slice(0, 1)]])
    assert.deepEqual(reconcile(before, order, world).plan, plan);
});

always("a paused node gets no write", ({ before, policies, world }) => {
  assert.deepEqual(
    reconcile(patched(before, { metadata: { annotations: { "restock.dev/paused": "true" } } }), policies, world)
      .patches,
    [undefined, undefined],
  );
});

always("a positive value that another manager wrote is never zeroed", ({ before, patches }) => {
  const { capacity } = before.status;
  const theirs = before.metadata.managedFields[1].fieldsV1["f:status"]["f:capacity"];
  const wasOwn = (name) =>
    name === STAND_IN || before.metadata.annotations["restock.dev/advertised"]?.split(",").includes(name);
  for (const [name] of written(patches).filter(([, value]) => value === "0"))
    assert.ok(!(Number(capacity[name]) > 0 && theirs[`f:${name}`]) || wasOwn(name), name);
});

always("putting every policy in dryRun causes no write", ({ node, policies, world }) => {
  const dry = policies.map((each) => (each.spec ? { ...each, spec: { ...each.spec, dryRun: true } } : each));
  // What a deleted policy left is served until its release, whatever the others do.
  const { plan, patches } = reconcile(node, dry, world);
  if (plan.releases.length === 0) assert.deepEqual(patches, [undefined, undefined]);
});

always("a plugin that reports after a plan is not stripped again for the same boot", ({ node, policies, world }) => {
  const reported = patched(node, { status: values(Object.fromEntries(NAMES.map((name) => [name, 3]))) }, "kubelet");
  assert.deepEqual(
    reconcile(reported, policies, world).plan.changes.filter(({ cause }) => cause.kind === "new-boot"),
    [],
  );
});

always("the commands say of a plan's result what its conditions and its metrics do", ({ node, policies, world }) => {
  const input = inputFor(node, policies, world);
  const { plan } = reconcile(node, policies, world);
  // A command always has the pods, the slices and the queue, and waits on no cache.
  if (input.pods.freshness !== "current" || world.slices === "pending" || plan.results.length === 0) return;
  const found = status(input);
  if (found.policies.length === 0) return;
  const named = (items) => items.map((each) => (each.pod ?? each).name);
  assert.equal(found.restartSafe, conditionIn(node, "KubeletRestartSafe")?.status ?? "Unknown");
  assert.deepEqual(
    [named(found.podsAtRisk), named(found.podsWithoutDevice)],
    [named(plan.atRisk), named(plan.withoutDevice)],
  );
  const lacks = found.resources.some(({ policy, missing }) => missing && found.policies.includes(policy));
  assert.equal(conditionIn(node, "ExtendedResourcesReady").status, lacks ? "False" : "True");
  if (lacks || found.gates.length + found.heldPods.length > 0) assert.equal(verdictOn(input).ready, false);
  const refused = named(preflight(input, "restart").refusals);
  for (const name of named(plan.atRisk)) assert.ok(refused.includes(name), name);
});

// The records that a reconcile meets are ones that restock wrote, in the life of a random node.
function holdsOver(histories, share) {
  let restarts = 0;
  const property = fc.property(histories, ([options, steps]) => {
    let [node, policies, now] = [rawNode(options), [], NOW];
    for (const {
      mishap,
      specs,
      seconds,
      pods,
      containerState: state,
      restartCount,
      listsDevices,
      writer,
      isConfirmed,
      plugin,
      ...devices
    } of steps) {
      node = patched(node, mishap, writer);
      policies = specs?.map((each, index) => policy(`p${index}`, each)) ?? policies;
      now += seconds * SECOND;
      const podFor = (requests, index) => {
        const devices = listsDevices && index === 0 ? Object.keys(requests) : [];
        return gpuPod(`pod-${index}`, shown("main", (now - NOW) / SECOND - 35, { state, restartCount, devices }), {
          requests,
        });
      };
      const world = {
        ...devices,
        ...(!isConfirmed && { confirmedPlugins: new Map() }),
        now,
        pods: Array.isArray(pods) ? [...pods.map(podFor), ...(plugin ? [pluginPod(plugin)] : [])] : pods,
      };
      const result = reconcile(node, policies, world);
      for (const [name, check] of rules) {
        try {
          check({ before: node, policies, world, ...result });
        } catch (cause) {
          throw new Error(`broken: ${name}`, { cause });
        }
      }
      if (result.node.metadata.annotations["restock.dev/state"]?.includes('"restarting"')) restarts++;
      node = result.node;
    }
  });
  fc.assert(property, {
    seed: Number(process.env.SEED ?? 1),
    numRuns: Math.ceil(Number(process.env.RUNS ?? 400) * share),
  });
  return restarts;
}

test("every reconcile keeps every rule above", () => void holdsOver(history, 1));

test("so does every reconcile around a plugin's restart", () => assert.ok(holdsOver(restartHistory, 0.15) > 0));
