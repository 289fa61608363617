// Each line under test/support/records is a node and its policies, as the controller of that format's release left them
// on a real API server: 0.1.0 (d069692) for format 1, and 0.2.0 (26f66b0) for format 2.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { DONGLE, GPU, isGated, valueIn, values } from "../../harness/objects.ts";
import { slimNode } from "../../src/model/node.ts";
import { readRecord, takesBudget } from "../../src/plan/index.ts";
import { NOTHING, pod, policy, readPolicy, reconcile, SECOND, withStatus } from "../support/planning.ts";

/** For each node: its claims' phases and gates, and its GPUs and taint once a plain policy of its name is live. */
const EXPECTED = {
  open: [["active open"], "2/2", false],
  starting: [["active starting"], "0/0", true],
  down: [["active starting"], "0/0", true],
  held: [["active held"], "0/0", true],
  expired: [["active expired"], "0/0", false],
  shrinking: [["active open"], "2/2", false],
  "frozen-starting": [["active starting"], "0/0", true],
  "frozen-missed-boot": [["active open", "active"], "0/0", true],
  lacking: [["active lacking"], "2/1", false],
  "closed-while-running": [["active closed-while-running"], "2/1", false],
  "over-budget": [["active over-budget"], "2/1", false],
  reopened: [["active reopened"], "2/2", false],
  "pending-open": [["releasing open"], "2/2", false],
  "pending-starting": [["releasing starting"], "0/0", true],
  "pending-rebooted": [["releasing due"], "0/0", true],
  "pending-dropped": [["active starting", "releasing starting"], "0/0", true],
  "remembered-missed-boot": [["released"], "0/0", true],
  "remembered-starting": [["released starting"], "0/0", true],
};

const TIME = /\d{4}-\d\d-\d\dT[\d:.]+Z/g;
const stateOf = ({ metadata: { annotations } }) =>
  `${annotations["restock.dev/state"]} ${annotations["restock.dev/released"]}`;
const claimsIn = (node) =>
  readRecord(slimNode(node)).claims.map(({ phase, gate }) => `${phase} ${gate?.state ?? ""}`.trim());

for (const format of [1, 2]) {
  for (const line of readFileSync(`test/support/records/format-${format}.jsonl`, "utf8").trim().split("\n")) {
    const { at, policies: stored, node: raw } = JSON.parse(line);
    const node = withStatus({ ...raw, metadata: { ...raw.metadata, managedFields: [] } }, values({ pods: 110 }));
    const { name } = node.metadata;
    const [claims, gpus, isClosed] = EXPECTED[name];
    const policies = stored.map(readPolicy);
    const now = Date.parse(at);
    const world = { now, pods: name === "shrinking" ? [pod("holder", { requests: { [DONGLE]: 3 } })] : [] };

    test(`format ${format}, ${name}: it is read whole, and the upgrade changes no value and no taint`, () => {
      const record = readRecord(slimNode(node));
      assert.deepEqual([claimsIn(node), record.isUnreadable], [claims, false]);
      const read = JSON.stringify(record);
      for (const time of stateOf(node).match(TIME) ?? []) assert.ok(read.includes(String(Date.parse(time))), time);
      assert.deepEqual(
        [record.advertised.join(), record.plugins.join()],
        ["advertised", "plugins"].map((key) => node.metadata.annotations[`restock.dev/${key}`] ?? ""),
      );
      assert.equal(takesBudget(slimNode(node)), name === "closed-while-running");

      const upgraded = reconcile(node, policies, world);
      assert.deepEqual([upgraded.plan.changes, upgraded.plan.taintChanges, upgraded.plan.events], [[], [], []]);
      assert.deepEqual(reconcile(upgraded.node, policies, world).patches, NOTHING);
      if (name === "frozen-starting") assert.deepEqual(upgraded.patches, NOTHING);
    });

    test(`format ${format}, ${name}: the policy finds what it left`, () => {
      const spec = {
        nodeSelector: { matchLabels: { pool: name } },
        advertise: [{ name: DONGLE, quantity: 4 }],
        devicePlugins: [{ name: GPU, minimum: 2 }],
        gate: {},
      };
      const back = [policy(name, spec)];
      for (const from of [node, reconcile(node, policies, world).node]) {
        const end = reconcile(from, back, world).node;
        assert.deepEqual([valueIn(end, DONGLE), valueIn(end, GPU), isGated(end)], ["4/4", gpus, isClosed]);
        assert.equal(end.metadata.annotations["restock.dev/released"], undefined);
      }
    });

    if (format === 2 && name === "open")
      test("a policy that is deleted as the upgrade comes is served for an hour, though its record has no wait", () => {
        const lost = reconcile(withStatus(node, values({ [DONGLE]: 0 })), [], world).node;
        const after = (seconds) => valueIn(reconcile(lost, [], { now: now + seconds * SECOND }).node, DONGLE);
        assert.deepEqual([after(3599), after(3600)], ["4/4", "absent"]);
      });

    if (name === "pending-open")
      test("a pending release ends when it would have", () => {
        const [{ lostAt }] = JSON.parse(node.metadata.annotations["restock.dev/state"]).policies;
        assert.equal(reconcile(node, [], world).plan.wakeAt, Date.parse(lostAt) + 600 * SECOND);
      });
  }
}
