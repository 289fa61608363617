import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { values } from "../../harness/objects.ts";
import { scratchFolder, stopAll } from "../../harness/processes.ts";
import { growthPerStep, MOST_BYTES_A_STEP } from "../../harness/soak/memory.ts";
import { KEPT } from "../../harness/soak/oracle.ts";
import { soak } from "../../harness/soak/soak.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { bundle } from "../../scripts/bundle.js";

after(stopAll);

test("through every fault, each node ends right, nothing of the other writer's is lost, and no declared value is dropped", async () => {
  const { faults, counts } = await soak({ seed: 1, steps: 700 });
  assert.deepEqual(faults, []);
  const injected = [
    409,
    410,
    429,
    500,
    "reset",
    "half-line",
    "lost-reply",
    "silence",
    "silent watch",
    "API server restart",
    "etcd compaction",
    "token rotation",
    "SIGKILL between two writes",
    "mistake",
    "blink",
  ];
  assert.deepEqual(
    injected.filter((fault) => !counts[fault]),
    [],
  );
});

/** The bundle, with some of its source replaced. */
async function withBugs(bugs) {
  const program = join(scratchFolder(), "restock.mjs");
  const plant = (build) => {
    for (const [file, right, wrong] of bugs) {
      build.onLoad({ filter: new RegExp(`/src/${file}$`) }, ({ path }) => {
        const source = readFileSync(path, "utf8");
        assert.ok(source.includes(right), `${file} no longer holds the text to replace`);
        return { contents: source.replace(right, wrong), loader: "ts" };
      });
    }
  };
  await bundle(program, [{ name: "plant", setup: plant }]);
  return program;
}

test("the oracle catches planted bugs: a missed boot, a blind taint write, and a declared value that is dropped", async () => {
  const program = await withBugs([
    ["plan/claims/boot.ts", "if (recorded === undefined ||", "if (true ||"],
    ["plan/patch.ts", "metadata: { resourceVersion: node.resourceVersion }, spec", "metadata: {}, spec"],
    ["plan/values/advertise.ts", "if (count === 0)", "if (count === 0 || node.capacity.get(name) === 77)"],
  ]);
  const nodes = 20;
  async function story(fleet, happen) {
    // The other writer gets in ahead of some of these taints. The seed alone decides how many.
    // Every other node has the policy that names the plugin, and so is gated as it joins.
    for (let index = 0; index < nodes; index += 2) await becomes(() => fleet.gated(`soak-${index}`), true);
    await happen("startPlugin", "soak-0");
    await becomes(() => fleet.gated("soak-0"), false);
    await happen("reboot", "soak-0");
    await fleet.valueBecomes("soak-1", KEPT, "1/1");
    await fleet.kubeletWrites("soak-1", values({ [KEPT]: 77 }));
    await eventually(async () => (await fleet.value("soak-1", KEPT)) !== "77/77");
  }
  const faults = (await soak({ seed: 2, steps: 0, nodes, calm: true, program, settleMs: 0, story })).faults.join("\n");
  assert.doesNotMatch(faults, /broke off/);
  assert.match(faults, /example.com\/gpu is 2\/2, not 0\/0/);
  assert.match(faults, /the other writer's taints are/);
  assert.match(faults, /restock dropped soak.io\/\w+ while it was declared/);
});

test("the memory check passes a heap that levels off, and fails a planted leak", async () => {
  const warming = Array.from({ length: 40 }, (_, index) => [
    index * 250,
    9e6 * (1 - Math.exp(-index / 6)) + (index % 3) * 1e5,
  ]);
  assert.ok(growthPerStep(warming) < MOST_BYTES_A_STEP);
  const keepsEveryNode = "(globalThis.kept ??= []).push(metadata, status); const conditions =";
  const program = await withBugs([["model/node.ts", "const conditions =", keepsEveryNode]]);
  const { memory } = await soak({ seed: 3, steps: 240, calm: true, program });
  assert.ok(growthPerStep(memory) > 10 * MOST_BYTES_A_STEP, `${growthPerStep(memory)}`);
});
