import assert from "node:assert/strict";
import { test } from "node:test";
import { DONGLE, GPU, values } from "../../harness/objects.ts";
import {
  dongles,
  gpus,
  later,
  NOTHING,
  policy,
  reasonsIn,
  rebooted,
  reconcile,
  settled,
  withReady,
  withStatus,
} from "../support/planning.ts";

const EIGHT = { devicePlugins: [{ name: GPU, minimum: 8 }] };

/** Plays `[second, "capacity/allocatable" or an edit]` on a node that has 8 GPUs. */
function play(specs, steps) {
  const policies = [specs].flat().map((spec, index) => policy(`p${index}`, spec));
  let last = { node: settled({ resources: { [GPU]: 8 } }, ...policies) };
  const [told, losses] = [[], []];
  for (const [second, step] of steps) {
    const [capacity, allocatable] = String(step).split("/");
    const node =
      typeof step === "function"
        ? step(last.node)
        : withStatus(last.node, { capacity: { [GPU]: capacity }, allocatable: { [GPU]: allocatable } });
    last = reconcile(node, policies, later(second));
    told.push(
      ...last.plan.events
        .filter(({ reason }) => reason !== "BootFinished")
        .map(({ reason, note }) => `${second} ${reason}: ${note.replace(`${GPU} `, "")}`),
    );
    losses.push(...last.plan.losses);
  }
  return { told, losses, last };
}

const FELL = "1 ResourceLost: fell from 8 to 7, of a capacity of 8";
const BACK = "9 ResourceRecovered: rose again from 7 to 8";
const down = (node) => withReady(node, "Unknown");
const up = (node) => withReady(node, "True");

for (const [name, spec, steps, told] of [
  [
    "an unhealthy device",
    EIGHT,
    [
      [1, "8/7"],
      [5, "8/7"],
      [9, "8/8"],
    ],
    [FELL, BACK],
  ],
  [
    "an unhealthy device above the minimum",
    gpus,
    [
      [1, "8/7"],
      [9, "8/8"],
    ],
    [FELL, BACK],
  ],
  ["a device that vanishes", EIGHT, [[1, "7/7"]], ["1 ResourceLost: fell from 8 to 7"]],
  [
    "a new layout that meets the minimum",
    { devicePlugins: [{ name: GPU, minimum: 1 }] },
    [
      [1, "4/4"],
      [9, "8/8"],
    ],
    [],
  ],
  [
    "a kubelet's restart",
    EIGHT,
    [
      [1, "0/0"],
      [60, "0/0"],
      [61, "8/8"],
    ],
    [],
  ],
  [
    "a kubelet's restart on a node that is one short",
    EIGHT,
    [
      [1, "8/7"],
      [2, "0/0"],
      [9, "8/7"],
    ],
    [FELL],
  ],
  [
    "a plugin that never follows its kubelet",
    EIGHT,
    [
      [1, "0/0"],
      [61, "0/0"],
    ],
    ["61 ResourceLost: fell from 8 to 0"],
  ],
  [
    "a reboot",
    EIGHT,
    [
      [1, rebooted],
      [500, "0/0"],
      [501, "8/8"],
    ],
    [],
  ],
  [
    "a reboot that repairs it",
    EIGHT,
    [
      [1, "8/7"],
      [2, rebooted],
      [9, "8/8"],
    ],
    [FELL, "9 ResourceRecovered: rose again from 0 to 8"],
  ],
  [
    "an outage",
    EIGHT,
    [
      [1, down],
      [500, down],
      [501, up],
      [511, "8/8"],
    ],
    [],
  ],
  [
    "what someone else writes",
    { waitFor: [{ name: GPU, minimum: 8 }] },
    [[1, "7/7"]],
    ["1 ResourceLost: fell from 8 to 7"],
  ],
  ["an advertised value", dongles(4), [[1, (node) => withStatus(node, values({ [DONGLE]: 1 }))]], []],
  [
    "a name beside its pattern",
    {
      devicePlugins: [
        { name: "example.com/*", minimum: 8 },
        { name: GPU, minimum: 0 },
      ],
    },
    [
      [1, "7/7"],
      [9, "8/8"],
    ],
    ["1 ResourceLost: fell from 8 to 7", BACK],
  ],
  ["a policy in dryRun", { ...EIGHT, dryRun: true }, [[1, "8/7"]], []],
]) {
  test(`the history of ${name}`, () => assert.deepEqual(play(spec, steps).told, told));
}

test("a raised minimum is no loss", () => {
  const node = settled({ resources: { [GPU]: 4 } }, policy("p", gpus));
  assert.deepEqual(reconcile(node, [policy("p", EIGHT)]).plan.events, []);
});

test("two policies share the Event, and each counts the loss", () => {
  const { told, losses } = play([EIGHT, gpus], [[1, "8/7"]]);
  assert.deepEqual(told, [FELL]);
  assert.deepEqual(losses, [
    { policy: "p0", resource: GPU },
    { policy: "p1", resource: GPU },
  ]);
});

test("three losses in half an hour are Flapping, for as long as that holds", () => {
  const flaps = (...seconds) =>
    seconds.flatMap((second) => [
      [second, "8/0"],
      [second + 1, "8/8"],
    ]);
  assert.deepEqual(reasonsIn(play(gpus, flaps(10, 20)).last), []);
  assert.deepEqual(reasonsIn(play(gpus, flaps(10, 20, 30)).last), ["Flapping"]);
  assert.deepEqual(reasonsIn(play(gpus, flaps(10, 20, 1810)).last), []);
});

test("a kubelet's restart is no loss though the plugins under a pattern come back one by one", () => {
  const spec = { devicePlugins: [{ name: "example.com/*", minimum: 10 }] };
  const having = (gpus, dongles) => (node) => withStatus(node, values({ [GPU]: gpus, [DONGLE]: dongles }));
  const restart = [
    [0, having(8, 2)],
    [10, having(8, 0)],
  ];
  assert.deepEqual(play(spec, [...restart, [20, having(8, 2)]]).told, []);
  assert.deepEqual(play(spec, [...restart, [70, having(8, 0)]]).told, [
    "70 ResourceLost: example.com/* fell from 10 to 8",
  ]);
});

test("a short value that a boot leaves as it is has not recovered", () => {
  const policies = [policy("p", { waitFor: [{ name: GPU, minimum: 8 }] })];
  const short = reconcile(
    withStatus(settled({ resources: { [GPU]: 8 } }, ...policies), values({ [GPU]: 7 })),
    policies,
  );
  const booted = reconcile(rebooted(short.node), policies);
  assert.deepEqual([booted.plan.events, reconcile(booted.node, policies).patches], [[], NOTHING]);
});
