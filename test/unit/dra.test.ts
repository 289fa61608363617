import assert from "node:assert/strict";
import { test } from "node:test";
import { GPU, isGated, sliceObject, valueIn, values } from "../../harness/objects.ts";
import { slimDeviceClass } from "../../src/model/device-class.ts";
import { draNamesOf, slimSlice, slimTaintRule } from "../../src/model/dra.ts";
import { slimNode } from "../../src/model/node.ts";
import { countDevices } from "../../src/plan/dra-devices.ts";
import {
  gpuPod,
  gpus,
  later,
  pod,
  policy,
  rawNode,
  reasonsIn,
  rebooted,
  reconcile,
  SECOND,
  shown,
  stamp,
  withStatus,
} from "../support/planning.ts";

const DRIVER = "gpu.example.com";
const slice = (count, { generation = 1, slices = 1, ...spec } = {}) => {
  const object = sliceObject("n", DRIVER, count, generation);
  return slimSlice({
    ...object,
    spec: { ...object.spec, pool: { name: "pool", generation, resourceSliceCount: slices }, ...spec },
  });
};
const tainted = (...effects) => ({ devices: effects.map((effect) => ({ taints: [{ key: "k", effect }] })) });
const inPool = (pool) => ({
  nodeName: undefined,
  nodeSelector: { nodeSelectorTerms: [{ matchExpressions: [{ key: "pool", operator: "In", values: [pool] }] }] },
});

for (const [story, slices, expected] of [
  [
    "only a pool's newest generation",
    [slice(8), slice(2, { generation: 2, slices: 2 }), slice(1, { generation: 2, slices: 2 })],
    3,
  ],
  ["no pool that lacks a slice", [slice(8), slice(2, { generation: 2, slices: 2 })], 0],
  ["no other driver's", [slice(2, { driver: "other.example.com" })], 0],
  ["no device with a NoSchedule or NoExecute taint", [slice(0, tainted("NoSchedule", "NoExecute", "None"))], 1],
  [
    "none in v1beta1 either",
    [slice(0, { devices: tainted("NoSchedule", "None").devices.map((basic) => ({ basic })) })],
    1,
  ],
  [
    "a slice whose selector suits the node",
    [slice(2, { slices: 2, ...inPool("n") }), slice(5, { slices: 2, ...inPool("other") })],
    2,
  ],
  ["a slice for all nodes", [slice(2, { nodeName: undefined, allNodes: true })], 2],
  [
    "each device by its own selection",
    [
      slice(0, {
        nodeName: undefined,
        perDeviceNodeSelection: true,
        devices: [{ nodeName: "n" }, { nodeName: "m" }, inPool("n"), { allNodes: true }],
      }),
    ],
    3,
  ],
]) {
  test(`the scheduler counts ${story}`, () => {
    assert.equal(countDevices(slices, slimNode(rawNode()), DRIVER), expected);
  });
}

for (const [story, deviceSelector, expected, effect = "NoSchedule"] of [
  ["an empty selector takes every device", {}, 0],
  ["no selector takes none", undefined, 3],
  ["a driver and a pool take theirs", { driver: DRIVER, pool: "pool" }, 0, "NoExecute"],
  ["one device takes that one", { driver: DRIVER, device: "device-1" }, 2],
  ["another driver takes none", { driver: "other.io" }, 3],
  ["another pool takes none", { pool: "other", device: "device-1" }, 3],
  ["the effect None takes none", {}, 3, "None"],
  ["a selector in CEL is not guessed at", { selectors: [{ cel: { expression: "false" } }] }, 3],
]) {
  test(`a DeviceTaintRule with ${story}`, () => {
    const rule = slimTaintRule({ metadata: { name: "r" }, spec: { deviceSelector, taint: { key: "k", effect } } });
    assert.equal(countDevices([slice(3)], slimNode(rawNode()), DRIVER, [rule]), expected);
  });
}

const deviceClass = (name, expressions, creationTimestamp = undefined) =>
  slimDeviceClass({
    metadata: { name, creationTimestamp },
    spec: { extendedResourceName: GPU, selectors: expressions.map((expression) => ({ cel: { expression } })) },
  });

test("a class's driver is read where all of its selector depends on it", () => {
  const one = { kind: "one", name: "d.io" };
  for (const [expressions, expected] of [
    [[], { kind: "any" }],
    [['device.driver == "d.io"'], one],
    [["device.attributes['d.io'].type == 'gpu' && ('d.io' == device.driver)"], one],
    [["true", "device.driver=='d.io'"], one],
    [["device.driver == 'd.io' || device.driver == 'e.io'"], { kind: "unknown" }],
    [["device.driver != 'd.io'"], { kind: "unknown" }],
    [["device.attributes['d.io'].driver == 'x'"], { kind: "unknown" }],
    [["((("], { kind: "unknown" }],
  ]) {
    assert.deepEqual(deviceClass("c", expressions).drivers, expected, String(expressions));
  }
});

test("of two classes for a name, the newer counts, and then the first by name", () => {
  const classes = [
    ["old", 1],
    ["b", 2],
    ["a", 2],
  ].map(([name, second]) => deviceClass(name, [`device.driver == '${name}'`], stamp(second * SECOND)));
  assert.equal(draNamesOf(classes).get(GPU).name, "a");
});

const byDriver = { draNames: [GPU], drivers: { kind: "one", name: DRIVER } };
const unreadable = { draNames: [GPU], drivers: { kind: "unknown" } };

for (const [story, entry, resources, world, expected] of [
  ["with no slices is stripped and gated", {}, { [GPU]: 8 }, byDriver, ["0/0", true]],
  [
    "with another driver's slices too",
    {},
    { [GPU]: 8 },
    { ...byDriver, slices: [slice(2, { driver: "other.io" })] },
    ["0/0", true],
  ],
  [
    "with the driver's slices loses its stale value, and is ready",
    {},
    { [GPU]: 8 },
    { ...byDriver, slices: [slice(2)] },
    ["0/0", false],
  ],
  ["keeps an absent name absent", {}, {}, { ...byDriver, slices: [slice(2)] }, ["absent", false]],
  ["keeps it absent with no slices too", {}, {}, byDriver, ["absent", true]],
  [
    "with only tainted devices is gated",
    {},
    {},
    { ...byDriver, slices: [slice(0, tainted("NoSchedule"))] },
    ["absent", true],
  ],
  ["takes any slices for a class with no selector", {}, {}, { draNames: [GPU], slices: [slice(1)] }, ["absent", false]],
  ["is gated if the class's driver cannot be read", {}, {}, { ...unreadable, slices: [slice(8)] }, ["absent", true]],
  [
    "is ready if the policy names it",
    { draDriver: DRIVER },
    {},
    { ...unreadable, slices: [slice(8)] },
    ["absent", false],
  ],
  ["must then have the minimum", { draDriver: DRIVER }, {}, { ...byDriver, slices: [slice(7)] }, ["absent", true]],
]) {
  test(`where a DeviceClass serves the name, a rebooted node ${story}`, () => {
    const policies = [policy("p", { devicePlugins: [{ name: GPU, minimum: 8, ...entry }], gate: {} })];
    const unconfirmed = { ...world, confirmedPlugins: new Map() };
    const start = reconcile(rawNode({ resources, kubeletVersion: "v1.36.0" }), policies, unconfirmed).node;
    const { node } = reconcile(rebooted(start), policies, unconfirmed);
    assert.deepEqual([valueIn(node, GPU), isGated(node)], expected);
  });
}

test("before 1.35 a zero hides DRA, so it is deleted once the driver is there and no pod needs the plugin", () => {
  const valueWith = (kubeletVersion, world) =>
    valueIn(
      reconcile(rawNode({ resources: { [GPU]: 0 }, kubeletVersion }), [policy("p", gpus)], {
        ...byDriver,
        slices: [slice(2)],
        ...world,
      }).node,
      GPU,
    );
  assert.deepEqual(
    [
      valueWith("v1.34.3", {}),
      valueWith("v1.35.0", {}),
      valueWith("v1.34.3", { slices: [] }),
      valueWith("v1.34.3", { pods: [pod("a", { requests: { [GPU]: 1 } })] }),
    ],
    ["absent", "0/0", "0/0", "0/0"],
  );
});

test("a recreated Node gets a zero for a confirmed name that a DeviceClass serves, from kubelet 1.36", () => {
  const valueWith = (kubeletVersion) =>
    valueIn(reconcile(rawNode({ ageSeconds: 1, kubeletVersion }), [policy("p", gpus)], byDriver).node, GPU);
  assert.deepEqual(["v1.34.3", "v1.35.6", "v1.36.0", "v1.37.1-eks-1"].map(valueWith), [
    "absent",
    "absent",
    "0/0",
    "0/0",
  ]);
});

test("where a 1.35 kubelet admits pods at 0, the policy says so, and a pod that started at 0 is named", () => {
  const policies = [policy("p", gpus)];
  const foundWith = (kubeletVersion, draNames) => {
    const start = reconcile(rawNode({ resources: { [GPU]: 4 }, kubeletVersion }), policies, later(-600)).node;
    const guarded = withStatus(rebooted(start), values({ [GPU]: 0 }));
    const seen = reconcile(guarded, policies, { draNames, pods: "interrupted" }).node;
    const pods = [gpuPod("a", shown("main", 5, { restartCount: 1 }))];
    return reasonsIn(reconcile(withStatus(seen, values({ [GPU]: 4 })), policies, later(10, { draNames, pods })));
  };
  assert.deepEqual(foundWith("v1.35.6", ["other.io/x"]), ["Unprotected", "PodWithoutDevice"]);
  assert.deepEqual(foundWith("v1.35.6", []), []);
  assert.deepEqual(foundWith("v1.36.0", ["other.io/x"]), []);
});
