// What the benchmark runs, and the rows that each part gives. A ratio is always of two figures from one round.
import { timeCommand } from "./contenders.ts";
import { range } from "./fleet.ts";
import { NODE_LIST, POD_LIST, sweep, timeLists } from "./floor.ts";
import { alternate, step } from "./measure.ts";
import { mebibytes, milliseconds, row, seconds, spread } from "./report.ts";
import {
  bareSingleRepair,
  baselineRepair,
  manyPoliciesRepair,
  massRepair,
  repairInTurns,
  singleRepair,
} from "./scenarios/repair.ts";
import { BATCH_NODES, heartbeats, heartbeatUnder, PODS_A_SECOND, podChurn } from "./scenarios/rest.ts";
import { STRIPS, stripAtStart, stripsInMassRepair } from "./scenarios/strip.ts";
import { median } from "./statistics.ts";
import { withTestbed } from "./testbed.ts";

/** restock's default. */
const CONCURRENCY = 16;
const CONCURRENCIES = [8, CONCURRENCY, 32, 64];
/** What takes a second or two is the noisiest, and cheap to repeat. */
const SHORT_REPEATS = 4;
/** For what takes minutes. */
const fewer = (rounds) => Math.ceil(rounds / 2);

async function repair(testbeds, { rounds }) {
  const [{ nodes }] = testbeds;
  const all = [];
  for (const round of range(rounds)) {
    // Each contender moves on to the next cluster, in case one is slower.
    const moved = testbeds.map((_, index) => testbeds[(index + round) % testbeds.length]);
    all.push({
      ...(await step("repair", () => repairInTurns(moved, CONCURRENCY))),
      sweep: await step("sweep", () => sweep(moved[0], CONCURRENCIES)),
      strips: await step("strips", () => stripsInMassRepair(moved[0])),
    });
  }
  const of = (contender, field = "ms") => all.map((round) => round[contender][field]);
  const over = (tops, bottoms) => tops.map((top, round) => top / bottoms[round]);
  const swept = (concurrency, field) => all.map((round) => round.sweep[concurrency][field]);
  const shares = (concurrency) => over(swept(concurrency, "msPerNode"), swept(CONCURRENCY, "msPerNode"));
  const [bestAt] = CONCURRENCIES.toSorted((a, b) => median(shares(a)) - median(shares(b)));
  const best = of("floor").map((ms, round) => ms * shares(bestAt)[round]);
  const bars = {
    [`floor, ${bestAt} at once`]: best,
    [`floor, ${CONCURRENCY} at once`]: of("floor"),
    "watching loop": of("watching"),
    restock: of("restock"),
  };
  return [
    {
      ...row(
        `Repair ${nodes} nodes, against the floor at ${CONCURRENCY} at once`,
        `restock ${seconds(of("restock"))}; floor ${seconds(of("floor"))}`,
        over(of("restock"), of("floor")),
        "times",
        1.05,
      ),
      chart: { title: `Time to repair ${nodes} nodes`, bars },
    },
    row("Against the floor's best", `${bestAt} at once, ${seconds(best)}`, over(of("restock"), best), "times", 1.15),
    row("Against the watching loop", seconds(of("watching")), over(of("restock"), of("watching")), "times"),
    row(
      "CPU for that, against the watching loop",
      `restock ${seconds(of("restock", "cpuMs"))}; watching loop ${seconds(of("watching", "cpuMs"))}; floor ${seconds(of("floor", "cpuMs"))}`,
      over(of("restock", "cpuMs"), of("watching", "cpuMs")),
      "times",
      1.5,
    ),
    row(
      `Slowest of ${STRIPS} strips in a mass repair, against the floor's 99th percentile`,
      `slowest ${milliseconds(of("strips", "slowest"))}, median ${milliseconds(of("strips", "median"))}; floor's 99th percentile ${milliseconds(swept(CONCURRENCY, "p99"))}`,
      over(of("strips", "slowest"), swept(CONCURRENCY, "p99")),
      "times",
      3,
    ),
  ];
}

async function admission(testbed, { rounds }) {
  const kinds = ["none", "defaults", "all"];
  const all = await alternate(
    rounds,
    Object.fromEntries(kinds.map((kind) => [kind, () => heartbeatUnder(testbed, kind)])),
  );
  const against = (kind, work) =>
    row(
      work,
      `${milliseconds(all.map((round) => round[kind]))}; with none ${milliseconds(all.map(({ none }) => none))}`,
      all.map((round) => round[kind] / round.none),
      "times",
    );
  return [
    against("defaults", "A heartbeat, under the chart's default admission policy"),
    against("all", "The same, under all of its admission policies"),
  ];
}

async function againstLists(testbed, rounds, work, paths, measure) {
  const all = await alternate(rounds, { lists: () => timeLists(testbed, ...paths), [work]: measure });
  const measured = `${seconds(all.map((round) => round[work]))}; listing ${seconds(all.map(({ lists }) => lists))}`;
  return row(
    work,
    measured,
    all.map((round) => round[work] / round.lists),
    "times",
    1.3,
  );
}

const repairsWithRelist = async (testbed, { rounds }) =>
  (await alternate(fewer(rounds), { memory: () => massRepair(testbed, { relists: true }) })).map(
    ({ memory }) => memory,
  );

/** Memory and requests, of mass repairs without pods and with them. */
function footprint(without, withPods, { nodes, pods }) {
  const [peaks, peaksWithPods] = [without, withPods].map((repairs) => repairs.map(({ peakMiB }) => peakMiB));
  const perPod = peaksWithPods.map((peak, round) => ((peak - peaks[round]) * 1024) / pods);
  const each = (figureOf) => [...without, ...withPods].map(figureOf);
  const otherWrites = ({ writes }) => ((writes.events + writes.noderesourcepolicies) / nodes) * 100;
  return [
    row(`Peak memory at ${nodes} nodes`, "", peaks, "MiB", 128),
    row("Peak memory for each pod", `with ${pods} pods ${mebibytes(peaksWithPods)}`, perPod, "KiB", 1),
    row(
      "Node writes for each repair",
      "",
      each(({ writes }) => writes.nodes / nodes),
      "",
      1,
    ),
    row(
      "Node writes at a restart",
      "",
      without.map(({ restartWrites }) => restartWrites),
      "",
      0,
    ),
    row("Events and status writes in a mass repair", "", each(otherWrites), "%", 5),
  ];
}

async function reads(testbed, { rounds }) {
  const { nodes } = testbed;
  const many = rounds * SHORT_REPEATS;
  const preflight = () => timeCommand(testbed, ["preflight"], `${nodes} of ${nodes} nodes safe`);
  const discover = () =>
    timeCommand(testbed, ["discover"], `Read ${nodes} nodes and changed nothing. Policies to add: 1.`);
  return [
    await againstLists(testbed, many, "From process start to a strip", [NODE_LIST], () => stripAtStart(testbed)),
    await againstLists(testbed, rounds, "`preflight`", [NODE_LIST, POD_LIST], preflight),
    await againstLists(testbed, many, "`discover`", [NODE_LIST], discover),
  ];
}

async function churn(testbed, { rounds }) {
  const [first, ...later] = await step("pod churn", () => podChurn(testbed, fewer(rounds)));
  const pace = spread(
    later.map(({ podsASecond }) => podsASecond),
    "pods a second",
  );
  return [
    row(
      `Node writes for 100 pods, as ${PODS_A_SECOND} a second come and go`,
      `${pace}; before that, ${first.writes} writes as a label came into use on ${BATCH_NODES} nodes`,
      later.map(({ writes, pods }) => (writes / pods) * 100),
      "",
      1,
    ),
  ];
}

async function others(testbed, { rounds }) {
  const { nodes } = testbed;
  const singles = await alternate(rounds, {
    bare: () => bareSingleRepair(testbed),
    restock: () => singleRepair(testbed),
  });
  const beats = await step("heartbeats", () => heartbeats(testbed));
  const all = await alternate(fewer(rounds), {
    baseline: () => baselineRepair(testbed),
    ten: () => manyPoliciesRepair(testbed, 10),
    hundred: () => manyPoliciesRepair(testbed, 100),
  });
  const of = (contender, field = "ms") => all.map((round) => round[contender][field]);
  return [
    row(
      "One repair",
      `restock ${milliseconds(singles.map(({ restock }) => restock))}; a bare patch ${milliseconds(singles.map(({ bare }) => bare))}; baseline ${milliseconds(of("baseline", "singleMs"))}`,
      singles.map(({ restock, bare }) => restock / bare),
      "times",
      2.5,
    ),
    row(`Plans and node writes that ${nodes} heartbeats cause`, "one round", [beats.plans + beats.writes], "", 0),
    row(
      `Repair ${nodes} nodes under 10 policies, against the baseline`,
      `${seconds(of("ten"))}; baseline ${seconds(of("baseline"))}, with ${seconds(of("baseline", "cpuMs"))} of CPU and ${mebibytes(of("baseline", "peakMiB"))}`,
      all.map(({ ten, baseline }) => ten.ms / baseline.ms),
      "times",
      1,
    ),
    row(
      "With 100 policies, against 10",
      seconds(of("hundred")),
      all.map(({ ten, hundred }) => hundred.ms / ten.ms),
      "times",
      1.3,
    ),
    row(
      "Status writes for each of those policies",
      "",
      of("hundred", "writes").map((writes) => writes.noderesourcepolicies / 100),
      "",
    ),
  ];
}

/** Two clusters share the servers' core, and one idles while the other is measured. */
async function scale(small, large, { rounds }) {
  const all = await alternate(fewer(rounds), {
    before: () => massRepair(small),
    large: () => massRepair(large, { relists: true }),
    after: () => massRepair(small),
  });
  const of = (size, field = "ms") => all.map((round) => round[size][field]);
  const ofSmall = (field) => all.flatMap(({ before, after }) => [before[field], after[field]]);
  const growth = (field) =>
    all.flatMap((round) =>
      [round.before, round.after].map((each) => round.large[field] / large.nodes / (each[field] / small.nodes)),
    );
  return [
    row(
      `Time for each node at ${large.nodes} nodes, against ${small.nodes}`,
      `${seconds(of("large"))}, against ${seconds(ofSmall("ms"))}; restock's CPU for each ${spread(growth("cpuMs"), "times")}`,
      growth("ms"),
      "times",
      1.2,
    ),
    row(`Peak memory at ${large.nodes} nodes`, "", of("large", "peakMiB"), "MiB", 256),
  ];
}

const withNodes = (options, share, work) => withTestbed({ ...options, nodes: options.nodes * share, pods: 0 }, work);
const SMALL = 2 / 5;
const LARGE = 4;

const withThree = (options, work) =>
  withNodes(options, 1, (a) => withNodes(options, 1, (b) => withNodes(options, 1, (c) => work([a, b, c]))));

async function pods(options) {
  const without = await withNodes(options, 1, (testbed) => repairsWithRelist(testbed, options));
  return withTestbed(options, async (testbed) => [
    ...(await reads(testbed, options)),
    ...footprint(without, await repairsWithRelist(testbed, options), options),
    ...(await churn(testbed, options)),
  ]);
}

/** Each part has clusters of its own, so it can run alone. */
export const PARTS = {
  repair: (options) => withThree(options, (testbeds) => repair(testbeds, options)),
  pods,
  scale: (options) =>
    withNodes(options, SMALL, (small) => withNodes(options, LARGE, (large) => scale(small, large, options))),
  admission: (options) => withNodes(options, SMALL, (testbed) => admission(testbed, options)),
  others: (options) => withNodes(options, SMALL, (testbed) => others(testbed, options)),
};
