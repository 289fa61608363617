// What the benchmark runs, and the rows that each part gives. A ratio is always of two figures from one round.
import { timeCommand } from "./contenders.ts";
import { bareRepair, NODE_LIST, POD_LIST, timeLists } from "./floor.ts";
import { alternate, step } from "./measure.ts";
import { mebibytes, milliseconds, row, seconds, spread } from "./report.ts";
import { bareSingleRepair, baselineRepair, manyPoliciesRepair, massRepair, singleRepair } from "./scenarios/repair.ts";
import { BATCH_NODES, heartbeats, heartbeatUnder, PODS_A_SECOND, podChurn } from "./scenarios/rest.ts";
import { STRIPS, stripAtStart, stripsInMassRepair } from "./scenarios/strip.ts";
import { median } from "./statistics.ts";
import { withTestbed } from "./testbed.ts";

/** restock's default. */
const CONCURRENCY = 16;
const OTHER_CONCURRENCIES = [8, 32, 64];
/** What takes a second or two is the noisiest, and cheap to repeat. */
const SHORT_REPEATS = 3;
/** For what takes minutes and varies little. */
const fewer = (rounds) => Math.max(1, rounds - 1);

async function repair(testbed, { rounds }) {
  const { nodes } = testbed;
  const floorAt = (count) => () => bareRepair(testbed, count);
  const [trial] = await alternate(1, Object.fromEntries(OTHER_CONCURRENCIES.map((count) => [count, floorAt(count)])));
  const [other] = OTHER_CONCURRENCIES.toSorted((a, b) => trial[a].ms - trial[b].ms);
  const all = await alternate(rounds, {
    strips: () => stripsInMassRepair(testbed),
    other: floorAt(other),
    floor: floorAt(CONCURRENCY),
    restock: () => massRepair(testbed),
    watching: () => bareRepair(testbed, CONCURRENCY, { watches: true }),
  });
  const of = (contender, field = "ms") => all.map((round) => round[contender][field]);
  const ratios = (contender, field = "ms") => all.map((round) => round.restock[field] / round[contender][field]);
  const best = median(ratios("other")) > median(ratios("floor")) ? "other" : "floor";
  const bestAt = best === "other" ? other : CONCURRENCY;
  const bars = {
    [`floor, ${other} at once`]: of("other"),
    [`floor, ${CONCURRENCY} at once`]: of("floor"),
    "watching loop": of("watching"),
    restock: of("restock"),
  };
  return [
    {
      ...row(
        `Repair ${nodes} nodes`,
        `restock ${seconds(of("restock"))}; floor ${seconds(of("floor"))}`,
        ratios("floor"),
        "times",
        1.05,
      ),
      chart: { title: `Time to repair ${nodes} nodes`, bars },
    },
    row("The same, against the floor's best", `${bestAt} at once, ${seconds(of(best))}`, ratios(best), "times", 1.15),
    row("The same, against the watching loop", seconds(of("watching")), ratios("watching"), "times"),
    row(
      "CPU for that",
      `restock ${seconds(of("restock", "cpuMs"))}; watching loop ${seconds(of("watching", "cpuMs"))}; floor ${seconds(of("floor", "cpuMs"))}`,
      ratios("watching", "cpuMs"),
      "times",
      1.5,
    ),
    row(
      `Slowest of ${STRIPS} strips in a mass repair`,
      `slowest ${milliseconds(of("strips", "slowest"))}, median ${milliseconds(of("strips", "median"))}; floor's 99th percentile ${milliseconds(of("floor", "p99"))}, slowest ${milliseconds(of("floor", "slowest"))}`,
      all.map((round) => round.strips.slowest / round.floor.p99),
      "times",
      3,
    ),
    row(
      "Node writes for each repair",
      "",
      of("restock", "writes").map((writes) => writes.nodes / nodes),
      "",
      1,
    ),
    row("Node writes at a restart", "", of("restock", "restartWrites"), "", 0),
    row(
      "Events and status writes in a mass repair",
      "",
      of("restock", "writes").map((writes) => ((writes.events + writes.noderesourcepolicies) / nodes) * 100),
      "%",
      5,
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

const peaks = async (testbed, { rounds }) =>
  (await alternate(fewer(rounds), { memory: () => massRepair(testbed, { relists: true }) })).map(
    ({ memory }) => memory.peakMiB,
  );

async function memory(options) {
  const { nodes, pods } = options;
  const without = await withTestbed({ ...options, pods: 0 }, (testbed) => peaks(testbed, options));
  const withPods = await withTestbed(options, (testbed) => peaks(testbed, options));
  const perPod = withPods.map((peak, round) => ((peak - without[round]) * 1024) / pods);
  return [
    row(`Peak memory at ${nodes} nodes`, "", without, "MiB", 128),
    row("Peak memory for each pod", `with ${pods} pods ${mebibytes(withPods)}`, perPod, "KiB", 1),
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
  const ofSmall = (field) => all.map(({ before, after }) => (before[field] + after[field]) / 2);
  const growth = (field) =>
    ofSmall(field).map((value, round) => of("large", field)[round] / large.nodes / (value / small.nodes));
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

/** Each part has clusters of its own, so it can run alone. */
export const PARTS = {
  repair: (options) => withNodes(options, 1, (testbed) => repair(testbed, options)),
  memory,
  scale: (options) =>
    withNodes(options, SMALL, (small) => withNodes(options, LARGE, (large) => scale(small, large, options))),
  reads: (options) => withTestbed(options, (testbed) => reads(testbed, options)),
  churn: (options) => withTestbed(options, (testbed) => churn(testbed, options)),
  admission: (options) => withNodes(options, SMALL, (testbed) => admission(testbed, options)),
  others: (options) => withNodes(options, SMALL, (testbed) => others(testbed, options)),
};
