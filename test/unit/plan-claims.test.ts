import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { conditionIn, DONGLE, GPU, isGated, recordsIn, valueIn, values } from "../../harness/objects.ts";
import { slimNode } from "../../src/model/node.ts";
import { readRecord } from "../../src/plan/index.ts";
import {
  dongles,
  gpus,
  later,
  NOTHING,
  NOW,
  patched,
  pod,
  policy,
  rawNode,
  rebooted,
  reconcile,
  SECOND,
  settled,
  withStatus,
} from "../support/planning.ts";

const SPEC = { ...dongles(4), ...gpus, gate: { onTimeout: "Hold" }, releaseAfterSeconds: 100 };
const TYPO = { nodeSelector: { matchLabels: { pool: "typo" } } };
const right = [policy("p", SPEC)];
const start = settled({ resources: { [GPU]: 2 } }, ...right);
const look = (node) => [valueIn(node, DONGLE), valueIn(node, GPU), isGated(node)];
const after = (node, policies, seconds = 0) => reconcile(node, policies, later(seconds)).node;
const phasesOn = (node) => readRecord(slimNode(node)).claims.map(({ phase }) => phase);
const DAY = 86_400;

for (const [mistake, wrong] of [
  ["a typo in the selector", [policy("p", { ...SPEC, ...TYPO })]],
  ["a deleted policy", []],
  ["a deleted policy, on a node that another selects", [policy("other")]],
  ["dropped names", [policy("p", { releaseAfterSeconds: 100 })]],
]) {
  test(`after ${mistake}, values are restored and boots stripped until the time is up`, () => {
    const first = reconcile(start, wrong);
    assert.deepEqual([look(first.node), first.plan.wakeAt], [["4/4", "2/2", false], NOW + 100 * SECOND]);
    assert.deepEqual(
      ["advertised", "plugins"].map((key) => first.node.metadata.annotations[`restock.dev/${key}`]),
      [DONGLE, GPU],
    );
    const reimaged = after(withStatus(rebooted(first.node), values({ [DONGLE]: 0 })), wrong, 50);
    assert.deepEqual(look(reimaged), ["4/4", "0/0", false]);
    assert.notEqual(
      wrong.some(({ selector }) => selector[0].values[0] === "n") ||
        conditionIn(reimaged, "ExtendedResourcesReady").status,
      "True",
    );
    assert.deepEqual(reconcile(reimaged, wrong, later(99)).patches, NOTHING);
    assert.deepEqual(look(after(reimaged, wrong, 100)), ["absent", "0/0", false]);
  });

  test(`${mistake} that is undone in time leaves no trace`, () => {
    assert.deepEqual(after(after(start, wrong), right, 99), start);
  });
}

test("with no field the wait is an hour, and it does not run out while the CRD is missing", () => {
  const lost = after(settled({}, policy("p", dongles(4))), []);
  const held = reconcile(lost, [], later(DAY, { holdsReleases: true })).node;
  assert.deepEqual(
    [after(lost, [], 3599), after(lost, [], 3600), held].map((node) => valueIn(node, DONGLE)),
    ["4/4", "absent", "4/4"],
  );
});

test("a request to release ends only the named policy's wait, and no later one", () => {
  const asking = (node, name) => patched(node, { metadata: { annotations: { "restock.dev/release-now": name } } });
  assert.deepEqual(
    [after(asking(start, "p"), []), after(asking(start, "q"), []), after(after(asking(start, "p"), right), [])].map(
      (node) => valueIn(node, DONGLE),
    ),
    ["absent", "4/4", "4/4"],
  );
});

test("a closed gate stays closed through the wait, with its clock, and a boot in the wait closes it afterwards", () => {
  const closed = after(rebooted(start), right);
  const lost = after(closed, [], 10);
  assert.ok(isGated(lost));
  assert.equal(reconcile(lost, right, later(20)).plan.results[0].gate.timesOutAt, NOW + 900 * SECOND);
  assert.ok(!isGated(after(lost, [], 110)));
  const booted = after(rebooted(after(start, [])), [], 10);
  assert.deepEqual([isGated(booted), isGated(after(booted, right, 20))], [false, true]);
});

test("a closed gate opens as it would have: on its minimum, or at its timeout", () => {
  const spec = { ...SPEC, devicePlugins: [{ name: GPU, minimum: 2 }], gate: { timeoutSeconds: 50 } };
  const closed = after(rebooted(start), [policy("p", spec)]);
  for (const wrong of [[], [policy("p", { ...spec, devicePlugins: [] })]]) {
    const lost = after(closed, wrong, 10);
    const reporting = (count) => after(withStatus(lost, values({ [GPU]: count })), wrong, 20);
    assert.deepEqual(
      [lost, reporting(1), reporting(2), after(lost, wrong, 49), after(lost, wrong, 50)].map((node) => isGated(node)),
      [true, true, false, true, false],
    );
  }
});

test("a node that has moved to another pool is not kept waiting for the plugin that it left, and reports no loss", () => {
  const moved = [policy("p", { ...SPEC, ...TYPO }), policy("cpu", { gate: {} })];
  const unplugged = reconcile(withStatus(after(start, moved), { allocatable: { [GPU]: "0" } }), moved, later(1));
  const booted = after(rebooted(unplugged.node), moved, 2);
  assert.deepEqual(
    [unplugged.plan.events, look(booted), conditionIn(booted, "ExtendedResourcesReady").status],
    [[], ["4/4", "0/0", false], "True"],
  );
});

test("a dropped name is served though a pattern covers it", () => {
  assert.equal(valueIn(after(start, [policy("p", { devicePlugins: [{ name: "example.com/*" }] })]), DONGLE), "4/4");
});

test("a boot that is missed in a typo and a dryRun, beside another policy, is stripped and gated once both are undone", () => {
  const beside = (spec) => [policy("all-nodes"), policy("p", { ...SPEC, ...spec })];
  const booted = after(
    rebooted(after(after(start, beside({})), beside(TYPO), 1)),
    beside({ ...TYPO, dryRun: true }),
    2,
  );
  assert.deepEqual(
    [look(booted), look(after(booted, beside({}), 3))],
    [
      ["4/4", "2/2", false],
      ["4/4", "0/0", true],
    ],
  );
});

test("after any mistakes, once the policy is back, every missed boot is stripped and gated, and no value went early", () => {
  const specs = {
    right: SPEC,
    typo: { ...SPEC, ...TYPO },
    dropped: { ...SPEC, advertise: [], devicePlugins: [] },
    dryRun: { ...SPEC, dryRun: true },
    dryTypo: { ...SPEC, ...TYPO, dryRun: true },
    broken: { ...SPEC, priority: "high" },
  };
  const names = fc.constantFrom("p", "p", "q", "r");
  const step = fc.record({
    event: fc.constantFrom("none", "none", "reboot", "reboot", "plugin", "pause", "unpause"),
    mine: fc.uniqueArray(fc.tuple(names, fc.constantFrom(...Object.keys(specs))), {
      maxLength: 2,
      selector: ([name]) => name,
    }),
    other: fc.constantFrom(undefined, {}, { gate: {} }),
    seconds: fc.constantFrom(0, 1, 60, 200),
    patchesLanded: fc.constantFrom(2, 2, 1, 0),
  });
  const paused = (node, value) => patched(node, { metadata: { annotations: { "restock.dev/paused": value } } });
  const property = fc.property(fc.array(step, { maxLength: 8 }), names, (steps, lastName) => {
    let [node, awaitsPlugin, now, declaredUntil] = [start, false, 0, 0];
    let wasDeclared = true;
    for (const [index, { event, mine, other, seconds, patchesLanded }] of steps.entries()) {
      now += seconds;
      if (event === "reboot") [node, awaitsPlugin] = [rebooted(node, `boot-${index}`), true];
      if (event === "plugin") [node, awaitsPlugin] = [withStatus(node, values({ [GPU]: 2 })), false];
      if (event.endsWith("pause")) node = paused(node, event === "pause" ? "true" : null);
      const policies = [
        ...mine.map(([name, spec]) => policy(name, specs[spec])),
        ...(other ? [policy("all", other)] : []),
      ];
      const { patches } = reconcile(node, policies, later(now));
      const before = node;
      node = patches.slice(0, patchesLanded).reduce((soFar, patch) => patched(soFar, patch), node);
      // The wait runs from the first plan that misses the name, and restock has to have seen it declared.
      if (wasDeclared) declaredUntil = now;
      const wasSeen = patchesLanded > 0 && !node.metadata.annotations?.["restock.dev/paused"];
      if (wasSeen) wasDeclared = mine.some(([, spec]) => spec === "right");
      if (valueIn(node, DONGLE) !== valueIn(before, DONGLE) && valueIn(node, DONGLE) !== "4/4")
        assert.ok(now >= declaredUntil + 100 && !wasDeclared, "a value went early");
    }
    const back = [policy(lastName, SPEC), policy("all")];
    const end = after(paused(node, null), back, now);
    if (awaitsPlugin) assert.deepEqual(look(end), ["4/4", "0/0", true]);
    assert.deepEqual(look(after(withStatus(end, values({ [GPU]: 2 })), back, now + 1)), ["4/4", "2/2", false]);
  });
  fc.assert(property, { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 400) });
});

test("a recreated Node is gated until its plugin is back, whichever writes landed during a mistake", () => {
  for (const [wrong, patchesLanded] of [0, 1, 2].flatMap((count) => [
    [[], count],
    [[policy("p", { ...SPEC, ...TYPO })], count],
  ])) {
    const recreated = rawNode({ ageSeconds: 0 });
    const node = reconcile(recreated, right)
      .patches.slice(0, patchesLanded)
      .reduce((soFar, patch) => patched(soFar, patch), recreated);
    assert.deepEqual(look(after(after(node, wrong, 1), right, 2)), ["4/4", "0/0", true]);
  }
});

test("a policy that takes the names ends the wait, as does lowering the field", () => {
  const renamed = reconcile(after(start, []), [policy("q", SPEC)], later(1));
  assert.deepEqual([renamed.plan.releases, renamed.plan.changes, phasesOn(renamed.node)], [[], [], ["active"]]);
  const hurried = [policy("p", { ...SPEC, ...TYPO, releaseAfterSeconds: 0 })];
  assert.equal(valueIn(after(after(start, []), hurried, 1), DONGLE), "absent");
});

test("a wait stands still while its policy is in dryRun", () => {
  const waiting = after(start, []);
  assert.deepEqual(reconcile(waiting, [policy("p", { ...SPEC, ...TYPO, dryRun: true })], later(1000)).patches, NOTHING);
});

test("a forged time in the future does not make the wait endless", () => {
  const waiting = after(start, [], 1e6);
  assert.equal(valueIn(after(after(waiting, []), [], 100), DONGLE), "absent");
});

const atOnce = (name = "p") => [policy(name, { ...SPEC, releaseAfterSeconds: 0 })];
const plain = settled({ resources: { [GPU]: 2 } }, ...atOnce());

for (const [meanwhile, others] of [
  ["no policy", []],
  ["another policy", [policy("other")]],
]) {
  test(`a released node under ${meanwhile} is left alone, and a boot that it missed is stripped and gated for a day`, () => {
    const released = rebooted(after(plain, others));
    const alone = after(released, others, DAY - 1);
    assert.deepEqual(look(alone), ["absent", "2/2", false]);
    assert.equal(alone.metadata.annotations["restock.dev/plugins"], undefined);
    for (const name of ["p", "renamed"]) {
      const back = after(alone, [...others, ...atOnce(name)], DAY - 1);
      assert.deepEqual([look(back), phasesOn(back).includes("released")], [["4/4", "0/0", true], false]);
    }
    assert.deepEqual(
      [alone, after(alone, others, DAY)].map((node) => phasesOn(node).includes("released")),
      [true, false],
    );
    assert.deepEqual(look(after(alone, [...others, ...atOnce()], DAY)), ["4/4", "2/2", false]);
  });
}

test("a name that one policy has released and another still serves is stripped once at a boot", () => {
  const lost = after(
    settled({ resources: { [GPU]: 2 } }, ...right, policy("hasty", { ...gpus, releaseAfterSeconds: 0 })),
    [],
  );
  const reported = withStatus(after(rebooted(lost), [], 1), values({ [GPU]: 2 }));
  assert.equal(valueIn(after(reported, [], 2), GPU), "2/2");
});

test("a boot that a frozen policy missed is stripped when that policy is deleted", () => {
  const missed = after(rebooted(start), [policy("p", { ...SPEC, dryRun: true }), policy("other")]);
  assert.deepEqual([valueIn(missed, GPU), valueIn(after(missed, [policy("other")]), GPU)], ["2/2", "0/0"]);
});

test("a released node that missed no boot is not stripped, and only its memory is left on it meanwhile", () => {
  const released = after(plain, []);
  assert.deepEqual([recordsIn(released), released.status.conditions.length], [["restock.dev/state"], 1]);
  assert.deepEqual(look(after(released, atOnce(), 5)), ["4/4", "2/2", false]);
  assert.deepEqual(recordsIn(after(settled({}, policy("p", { ...dongles(1), releaseAfterSeconds: 0 })), [])), []);
});

test("a gate that was held when its label blinked is held again", () => {
  const held = after(after(rebooted(plain), atOnce()), atOnce(), 900);
  const released = after(held, [], 901);
  assert.deepEqual(
    [isGated(released), reconcile(released, atOnce(), later(902)).plan.results[0].gate.isStuck],
    [false, true],
  );
});

test("the pods that need the very label whose loss releases the node are warned", () => {
  const pods = [pod("needy", { nodeSelector: { pool: "n" } })];
  const released = reconcile(patched(plain, { metadata: { labels: { pool: null } } }), atOnce(), { pods });
  assert.deepEqual(
    released.plan.events.map(({ pod, reason }) => `${pod.name} ${reason}`),
    ["needy KubeletRestartUnsafe"],
  );
  assert.deepEqual(reconcile(released.node, atOnce(), { pods }).plan.events, []);
});
