// npm run bench -- [--nodes=5000] [--pods=50000] [--rounds=3] [--chart=FILE]
// npm run bench -- --reimages=20 [--nodes=5000]      (needs root)
import { writeFileSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { parseArgs } from "node:util";
import { NODES, PODS } from "../harness/api.ts";
import { startControlPlane } from "../harness/control-plane.ts";
import { fleetOf } from "../harness/fleet.ts";
import { addNodes, addPods, range } from "./fleet.ts";
import { median } from "./measure.ts";
import { reimageUnderLoad } from "./reimage.ts";
import { chart, table } from "./report.ts";
import { scenariosOn } from "./scenarios.ts";

const RESTOCK_CONCURRENCY = 16;
const FLOOR_CONCURRENCIES = [8, RESTOCK_CONCURRENCY, 32, 64];

const text = (fallback) => ({ type: "string", default: fallback });
const { values } = parseArgs({
  options: { nodes: text("5000"), pods: text("50000"), rounds: text("3"), reimages: text("0"), chart: text("") },
});
const [nodes, pods, rounds, reimages] = [values.nodes, values.pods, values.rounds, values.reimages].map(Number);
if (!(nodes >= 1000 && nodes % 10 === 0)) throw new Error("--nodes must be a multiple of 10, and at least 1000");

async function step(name, work) {
  const result = await work();
  console.error(
    name,
    JSON.stringify(result, (_, value) => (typeof value === "number" ? Math.round(value * 10) / 10 : value)) ?? "",
  );
  return result;
}

/** Runs the measurements in turn, round after round, so that a drift of the machine falls on all alike. */
async function alternate(measurements) {
  const results = Object.fromEntries(Object.keys(measurements).map((name) => [name, []]));
  for (const _ of range(rounds))
    for (const [name, measure] of Object.entries(measurements)) results[name].push(await step(name, measure));
  return results;
}

async function benchmark() {
  // The baseline's watches name no version. With an etcd this old, they fail unless it reports its progress unasked.
  process.env.ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL = "1s";
  const cluster = await startControlPlane({ audit: false, durable: true });
  const { api } = cluster;
  const scenarios = await scenariosOn(cluster, fleetOf(cluster));
  const kilobytes = async (path) => (JSON.stringify((await api.list(`${path}?limit=1`))[0]).length / 1000).toFixed(1);
  const grow = (from, to) =>
    step(`created ${to} nodes`, async () => {
      await addNodes(api, from, to);
      await scenarios.adopt();
    });

  await grow(0, nodes / 10);
  const { small } = await alternate({ small: async () => (await scenarios.restock(nodes / 10)).ms });
  await grow(nodes / 10, nodes);

  // Every concurrency runs in every round: one trial of each would let the machine's noise pick a slow floor.
  const results = await alternate({
    ...Object.fromEntries(FLOOR_CONCURRENCIES.map((count) => [`floor at ${count}`, () => scenarios.floor(count)])),
    restock: () => scenarios.restock(nodes),
    floorSingle: () => scenarios.floorSingle(),
    baseline: () => scenarios.baseline(nodes),
    boots: () => scenarios.bootsUnderLoad(nodes),
  });
  const floorMs = (count) => median(results[`floor at ${count}`].map(({ ms }) => ms));
  const [concurrency] = FLOOR_CONCURRENCIES.toSorted((a, b) => floorMs(a) - floorMs(b));
  const floors = { floor: results[`floor at ${concurrency}`], sameLoad: results[`floor at ${RESTOCK_CONCURRENCY}`] };
  const heartbeats = await step("heartbeats", () => scenarios.heartbeats(nodes));
  const memory = await alternate({ nodes: () => scenarios.memory(nodes) });
  const policies = {};
  for (const count of [10, 100])
    policies[count] = await step(`${count} policies`, () => scenarios.manyPolicies(nodes, count, rounds));
  await scenarios.adopt();

  await step(`created ${pods} pods`, () => addPods(api, pods, nodes));
  const reads = await alternate({ lists: () => scenarios.fetchLists(), preflight: () => scenarios.preflight(nodes) });
  Object.assign(memory, await alternate({ withPods: () => scenarios.memory(nodes) }));

  console.log(
    `${cpus().length} cores of ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}, Kubernetes ${(await api.get("/version")).gitVersion}.`,
  );
  console.log(
    `Nodes of ${await kilobytes(NODES)} kB, pods of ${await kilobytes(PODS)} kB; ${rounds} rounds; the floor is best at ${concurrency} requests at once.\n`,
  );
  const all = {
    nodes,
    pods,
    small,
    ...results,
    ...floors,
    boots: results.boots.flat(),
    heartbeats,
    policies,
    memory,
    ...reads,
  };
  console.log(table(all));
  if (values.chart) writeFileSync(values.chart, chart(all));
  await cluster.stop();
}

await import("../scripts/build.js");
await (reimages > 0 ? reimageUnderLoad({ nodes, reimages }) : benchmark());
process.exit(0);
