// What the benchmark runs, and the rows that each part gives. A ratio is always of two figures from one round.
import { timeCommand } from "./contenders.ts";
import { range } from "./fleet.ts";
import { bareRepair, NODE_LIST, POD_LIST, timeLists } from "./floor.ts";
import { alternate, step } from "./measure.ts";
import { mebibytes, milliseconds, row, seconds, spread } from "./report.ts";
import {
  bareSingleRepair,
  baselineRepair,
  loopsInTurns,
  manyPoliciesRepair,
  massRepair,
  repairInTurns,
  singleRepair,
} from "./scenarios/repair.ts";
import { BATCH_NODES, heartbeats, heartbeatUnder, PODS_A_SECOND, podChurn } from "./scenarios/rest.ts";
import { STRIPS, stripAtStart, stripsInMassRepair } from "./scenarios/strip.ts";
import { median } from "./statistics.ts";
import { withTestbed } from "./testbed.ts";
import { whileStopped } from "./turns.ts";

/** restock's default. */
const CONCURRENCY = 16;
const FLOORS = { floor: { concurrency: CONCURRENCY }, wider: { concurrency: 32 }, widest: { concurrency: 64 } };
const LOOPS = { ...FLOORS, watching: { concurrency: CONCURRENCY, watches: true } };
/** What takes a second or two is the noisiest, and cheap to repeat. */
const SHORT_REPEATS = 4;
/** For what takes minutes. */
const fewer = (rounds) => Math.ceil(rounds / 2);

async function repairRound(testbeds, round) {
  // Each contender moves on to the next cluster, in case one is slower.
  const moved = testbeds.map((_, index) => testbeds[(index + round) % testbeds.length]);
  const [first] = moved;
  const pair = await whileStopped(moved.slice(2), () => step("in turns", () => repairInTurns(moved, LOOPS.floor)));
  const loops = await step("loops in turns", () => loopsInTurns(moved, LOOPS));
  const alone = await whileStopped(moved.slice(1), async () => ({
    restock: await step("restock", () => massRepair(first)),
    watching: await step("watching loop", () => bareRepair(first, LOOPS.watching)),
    floor: await step("floor", () => bareRepair(first, LOOPS.floor)),
    strips: await step("strips", () => stripsInMassRepair(first)),
  }));
  // The floor ran in both sets of turns, and so brings the other loops' times to the pace of restock's.
  const paced = Object.entries(loops).map(([name, ms]) => [name, (ms / loops.floor) * pair.floor]);
  return { ms: { ...Object.fromEntries(paced), ...pair }, ...alone };
}

async function repair(testbeds, { rounds }) {
  const [{ nodes }] = testbeds;
  const all = [];
  for (const round of range(rounds)) all.push(await repairRound(testbeds, round));
  const of = (contender, field) => all.map((round) => round[contender][field]);
  const time = (contender) => of("ms", contender);
  const cpu = (contender) => of(contender, "cpuMs");
  const over = (tops, bottoms) => tops.map((top, round) => top / bottoms[round]);
  const share = (floor) => median(over(time(floor), time("floor")));
  const [fastest] = Object.keys(FLOORS).toSorted((a, b) => share(a) - share(b));
  const [best, bestAt] = [time(fastest), FLOORS[fastest].concurrency];
  const bars = {
    [`floor, ${bestAt} at once`]: best,
    [`floor, ${CONCURRENCY} at once`]: time("floor"),
    "watching loop": time("watching"),
    restock: time("restock"),
  };
  return [
    {
      ...row(
        `Repair ${nodes} nodes, against the floor at ${CONCURRENCY} at once`,
        `restock ${seconds(time("restock"))}; floor ${seconds(time("floor"))}`,
        over(time("restock"), time("floor")),
        "times",
        1.05,
      ),
      chart: { title: `Time to repair ${nodes} nodes`, bars },
    },
    row("Against the floor's best", `${bestAt} at once, ${seconds(best)}`, over(time("restock"), best), "times", 1.15),
    row("Against the watching loop", seconds(time("watching")), over(time("restock"), time("watching")), "times"),
    row(
      "CPU for that, against the watching loop",
      `restock ${seconds(cpu("restock"))}; watching loop ${seconds(cpu("watching"))}; floor ${seconds(cpu("floor"))}`,
      over(cpu("restock"), cpu("watching")),
      "times",
      1.5,
    ),
    row(
      `Slowest of ${STRIPS} strips in a mass repair, against the floor's 99th percentile`,
      `slowest ${milliseconds(of("strips", "slowest"))}, median ${milliseconds(of("strips", "median"))}; floor's 99th percentile ${milliseconds(of("floor", "p99"))}`,
      over(of("strips", "slowest"), of("floor", "p99")),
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

const withNodes = (options, share, work) =>
  withTestbed({ ...options, nodes: Math.round(options.nodes * share), pods: 0 }, work);
const SMALL = 2 / 5;
const LARGE = 4;

const withMany = (options, count, work, testbeds = []) =>
  testbeds.length === count
    ? work(testbeds)
    : withNodes(options, 1, (testbed) => withMany(options, count, work, [...testbeds, testbed]));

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
  repair: (options) => withMany(options, Object.keys(LOOPS).length, (testbeds) => repair(testbeds, options)),
  pods,
  scale: (options) =>
    withNodes(options, SMALL, (small) => withNodes(options, LARGE, (large) => scale(small, large, options))),
  admission: (options) => withNodes(options, SMALL, (testbed) => admission(testbed, options)),
  others: (options) => withNodes(options, SMALL, (testbed) => others(testbed, options)),
};
