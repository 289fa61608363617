import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { conditionIn, DONGLE, GPU, isGated, recordsIn, valueIn, values } from "../../harness/objects.ts";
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

test("a gate goes on waiting for a plugin that its policy has dropped, until that is back or released", () => {
  const dropped = [policy("p", { ...SPEC, devicePlugins: [] })];
  for (const node of [after(after(rebooted(start), right), dropped), after(rebooted(after(start, dropped)), dropped)]) {
    assert.deepEqual(
      [
        node,
        after(node, right, 1),
        after(withStatus(node, values({ [GPU]: 2 })), dropped, 1),
        after(node, dropped, 100),
      ].map((each) => isGated(each)),
      [true, true, false, false],
    );
  }
});

test("a gate waits for the plugin of a lost policy with its key, but not for another gate's, or a live policy's", () => {
  const other = (gate) => policy("q", { gate });
  const isGatedAtBoot = (before, policies) =>
    after(rebooted(after(after(start, before), policies, 1)), policies, 2).spec.taints?.length > 0;
  const gateOff = policy("p", { releaseAfterSeconds: 100 });
  assert.deepEqual(
    [
      isGatedAtBoot(right, [other({})]),
      isGatedAtBoot([...right, other({})], [other({})]),
      isGatedAtBoot(right, [other({ taintKey: "restock.dev/other" })]),
      isGatedAtBoot(right, [other({}), gateOff]),
    ],
    [true, true, false, false],
  );
});

test("whatever mistakes restock sees or misses within the wait, a starting node is gated until its plugin is back", () => {
  const specs = { right: SPEC, typo: { ...SPEC, ...TYPO }, dropped: { ...SPEC, devicePlugins: [] } };
  const step = fc.record({
    event: fc.constantFrom("none", "reboot", "recreate", "plugin"),
    name: fc.constantFrom("p", "q", "r"),
    spec: fc.constantFrom(...Object.keys(specs), "deleted"),
    isConfirmed: fc.boolean(),
    patchesLanded: fc.constantFrom(2, 1, 0),
  });
  const property = fc.property(fc.array(step, { maxLength: 6 }), (steps) => {
    let [node, mustWait] = [start, false];
    for (const [index, { event, name, spec, isConfirmed, patchesLanded }] of steps.entries()) {
      const isOnRecord = event !== "recreate" && node.metadata.annotations?.["restock.dev/plugins"];
      if (event === "reboot" && isOnRecord) [node, mustWait] = [rebooted(node, `boot-${index}`), true];
      if (event === "recreate") [node, mustWait] = [rawNode({ ageSeconds: 0 }), true];
      if (event === "plugin") [node, mustWait] = [withStatus(node, values({ [GPU]: 2 })), false];
      // A new Node that has no plugin on record yet has nothing to wait for.
      if (spec === "dropped" && !isOnRecord) mustWait = false;
      const options = later(index, isConfirmed ? {} : { confirmedPlugins: new Map() });
      const { patches } = reconcile(node, spec === "deleted" ? [] : [policy(name, specs[spec])], options);
      node = patches.slice(0, patchesLanded).reduce((soFar, patch) => patched(soFar, patch), node);
    }
    const end = after(node, right, 10);
    if (mustWait) assert.deepEqual(look(end), ["4/4", "0/0", true]);
    assert.deepEqual(look(after(withStatus(end, values({ [GPU]: 2 })), right, 11)), ["4/4", "2/2", false]);
  });
  fc.assert(property, { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 500) });
});

test("a policy that takes the names ends the wait, as does lowering the field", () => {
  const renamed = reconcile(after(start, []), [policy("q", SPEC)], later(1));
  assert.deepEqual(
    [renamed.plan.releases, renamed.plan.changes, recordsIn(renamed.node).includes("restock.dev/released")],
    [[], [], false],
  );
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
      assert.deepEqual(
        [look(back), back.metadata.annotations["restock.dev/released"]],
        [["4/4", "0/0", true], undefined],
      );
    }
    assert.equal(after(alone, others, DAY).metadata.annotations["restock.dev/released"], undefined);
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
  assert.deepEqual([recordsIn(released), released.status.conditions.length], [["restock.dev/released"], 1]);
  assert.deepEqual(look(after(released, atOnce(), 5)), ["4/4", "2/2", false]);
  assert.deepEqual(recordsIn(after(settled({}, policy("p", { ...dongles(1), releaseAfterSeconds: 0 })), [])), []);
});

test("a gate that was held when its label blinked is held again", () => {
  const held = after(after(rebooted(plain), atOnce()), atOnce(), 900);
  const released = after(held, [], 901);
  assert.deepEqual(
    [isGated(released), reconcile(released, atOnce(), later(902)).plan.results[0].gate.held],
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
