// What the benchmark runs, and the rows that each part gives. A ratio is always of two figures from one round.
//
//   time         From sending an edit of the policy to restock's log line for the last node; a list then verifies every
//                node. restock and the floor each have a cluster, and take turns while the other is stopped. Events are
//                limited by the wall clock, so restock sends more of them here than it would alone.
//   cpu          User and system time over a repair that runs alone. Writes are by the API server's own counters.
//   rest         User and system time of restock and the pod loop, side by side, while 1,000 pods each live for 2 s. A
//                fifth hold a GPU on one pool of 100 nodes, and select a label. A first round warms up, and is not counted.
//   pods, large  VmHWM over a start, a repair of every node and a relist. It includes about 45 MiB of the Node binary.
//   package      The same on the Node that runs the benchmark, with none of the image's flags.
//   admission    The median of 500 status writes as a kubelet, one at a time.
//   commands     Wall time and VmHWM of each command, on one core. `small` is the same with a hundredth of the fleet.
//   binary       As `small`, but from the binary, which is made of the Node that runs the benchmark.
//
// Nodes have 50 images, 30 labels, managed fields and the record of a reboot. Beside all-plugins, a policy advertises a resource that
// the kubelet had written, so every node also has a WrongWriter to report. All contenders act as restock's own user.
import { range } from "./fleet.ts";
import { alternate, step } from "./measure.ts";
import { row, seconds, spread } from "./report.ts";
import { cpuAtRest, PODS_A_SECOND } from "./scenarios/churn.ts";
import { KUBECTL, ON_A_FLEET, ON_ONE_NODE, timeCommands, VERSION } from "./scenarios/commands.ts";
import { timeHeartbeats, timeHeartbeatsUnderChart } from "./scenarios/heartbeat.ts";
import { massRepair, repairInTurns, watchingLoopRepair } from "./scenarios/repair.ts";
import { withTestbed } from "./testbed.ts";

const over = (tops, bottoms) => tops.map((top, round) => top / bottoms[round]);

const column = (rounds, field) => rounds.map((round) => round[field]);

async function time(testbeds, { nodes, rounds }) {
  const all = [];
  // The contenders swap clusters, in case one is slower.
  for (const round of range(rounds))
    all.push(await step("in turns", () => repairInTurns(testbeds[round % 2], testbeds[(round + 1) % 2])));
  const [restock, floor] = [column(all, "restock"), column(all, "floor")];
  return [
    row(`Time to repair ${nodes} nodes, against the floor`, {
      samples: over(restock, floor),
      unit: "times",
      most: 1.1,
      measured: `restock ${seconds(restock)}; floor ${seconds(floor)}`,
    }),
  ];
}

async function cpu(testbed, { nodes, rounds }) {
  const all = await alternate(rounds, { loop: () => watchingLoopRepair(testbed), restock: () => massRepair(testbed) });
  const of = (contender, field) => column(column(all, contender), field);
  return [
    row(`CPU to repair ${nodes} nodes, against the watching loop`, {
      samples: over(of("restock", "cpuMs"), of("loop", "cpuMs")),
      unit: "times",
      most: 1.8,
      measured: `restock ${seconds(of("restock", "cpuMs"))}; loop ${seconds(of("loop", "cpuMs"))}; writes for each node: ${spread(of("restock", "writesPerNode"), "")}`,
    }),
    row(`Peak memory at ${nodes} nodes`, { samples: of("restock", "peakMiB"), unit: "MiB", most: 160 }),
  ];
}

async function rest(testbed, { nodes, pods, rounds }) {
  const all = await cpuAtRest(testbed, rounds);
  const of = (field) => column(all, field);
  const millicores = (field) => spread(over(of(field), of("ms")), "millicores", 1000);
  return [
    row(`CPU at rest with ${PODS_A_SECOND} pods a second coming and going, against the pod loop`, {
      samples: over(of("cpuMs"), of("loopCpuMs")),
      unit: "times",
      most: 2,
      measured: `restock ${millicores("cpuMs")}; loop ${millicores("loopCpuMs")}; ${spread(of("podsASecond"), "pods a second")}, beside ${pods} on ${nodes} nodes; node writes: ${spread(of("writes"), "")}`,
    }),
  ];
}

/** One round, since it takes minutes and does not depend on the machine's speed as a time does. */
async function peakMemory(testbed, { nodes, pods, asPackage }, most = undefined) {
  const { peakMiB } = await step("restock", () => massRepair(testbed));
  const fleet = `${nodes} nodes${pods > 0 ? ` and ${pods} pods` : ""}${asPackage ? `, with no heap flags on Node ${process.version}` : ""}`;
  return [row(`Peak memory at ${fleet}`, { samples: [peakMiB], unit: "MiB", most })];
}

async function admission(testbed, { rounds }) {
  const all = await alternate(rounds, {
    none: () => timeHeartbeats(testbed),
    chart: () => timeHeartbeatsUnderChart(testbed),
  });
  const of = (kind) => column(all, kind);
  return [
    row("A kubelet's status write under the chart's default admission policies, against none", {
      samples: over(of("chart"), of("none")),
      unit: "times",
      measured: `${spread(of("chart"), "ms")}; with none ${spread(of("none"), "ms")}`,
    }),
  ];
}

async function commands(testbed, settings) {
  const { onAFleet, onOneNode } = await timeCommands(testbed, settings);
  const fleet = `${settings.nodes} nodes and ${settings.pods} pods${settings.asBinary ? ", from the binary" : ""}`;
  const rows = (all, names, peer, most) => {
    const of = (name, field) => column(column(all, name), field);
    const cost = (name) => `${seconds(of(name, "ms"))}, ${spread(of(name, "peakMiB"), "MiB")}`;
    return names.map((name) =>
      row(`\`${name}\` at ${fleet}, against \`${peer}\``, {
        samples: over(of(name, "ms"), of(peer, "ms")),
        unit: "times",
        most,
        measured: `${cost(name)}; against ${cost(peer)}`,
      }),
    );
  };
  return [...rows(onAFleet, ON_A_FLEET, KUBECTL, 0.5), ...rows(onOneNode, ON_ONE_NODE, VERSION, 2)];
}

const onOneCluster = (work) => (settings) => withTestbed(settings, (testbed) => work(testbed, settings));

const noPods = () => ({ pods: 0 });
const asGiven = () => ({});
const small = ({ nodes, pods }) => ({ nodes: Math.ceil(nodes / 100), pods: Math.ceil(pods / 100) });

/** Each part has clusters of its own, so it can run alone. `fleet` is how their size differs from the options. */
export const PARTS = {
  time: {
    fleet: noPods,
    run: onOneCluster((first, settings) => withTestbed(settings, (second) => time([first, second], settings))),
  },
  cpu: { fleet: noPods, run: onOneCluster(cpu) },
  rest: { fleet: asGiven, run: onOneCluster(rest) },
  pods: { fleet: asGiven, run: onOneCluster(peakMemory) },
  package: { fleet: () => ({ pods: 0, asPackage: true }), run: onOneCluster(peakMemory) },
  large: {
    fleet: ({ nodes }) => ({ nodes: nodes * 4, pods: 0 }),
    run: onOneCluster((testbed, settings) => peakMemory(testbed, settings, 256)),
  },
  commands: { fleet: asGiven, run: onOneCluster(commands) },
  small: { fleet: small, run: onOneCluster(commands) },
  binary: { fleet: (options) => ({ ...small(options), asBinary: true }), run: onOneCluster(commands) },
  admission: { fleet: noPods, run: onOneCluster(admission) },
};
