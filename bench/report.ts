import { median } from "./measure.ts";

const digits = (value) => (value >= 100 ? value.toFixed(0) : value.toPrecision(3));

/** The median, and the least and the most. */
const spread = (samples, unit, scale = 1) => {
  const [middle, least, most] = [median(samples), Math.min(...samples), Math.max(...samples)].map((value) =>
    digits(value * scale),
  );
  return `${middle} ${unit} (${least} to ${most})`;
};
const seconds = (samples) => spread(samples, "s", 1 / 1000);
const of = (rounds, field) => rounds.map((round) => round[field]);

function ratio(measured, reference, most) {
  const times = measured / reference;
  return [`${times.toFixed(2)} times`, `${most} times`, times <= most];
}

/** A Markdown table of everything measured, against its target. */
export function table({
  nodes,
  pods,
  small,
  floor,
  sameLoad,
  floorSingle,
  baseline,
  restock,
  boots,
  heartbeats,
  policies,
  memory,
  lists,
  preflight,
}) {
  const [floorMs, baselineMs, restockMs] = [floor, baseline, restock].map((rounds) => of(rounds, "ms"));
  const [tenMs, hundredMs] = [policies[10], policies[100]].map((rounds) => of(rounds, "ms"));
  const writes = of([...restock, ...policies[10], ...policies[100]], "writes");
  const perRepair = Math.max(...of(writes, "nodes")) / nodes;
  const extra = Math.max(...writes.map(({ events, noderesourcepolicies }) => events + noderesourcepolicies)) / nodes;
  const needless = Math.max(...of(restock, "restartWrites"), heartbeats.writes);
  const perPod = ((median(memory.withPods) - median(memory.nodes)) * 1024) / pods;
  const rows = [
    [
      `Repair ${nodes} nodes`,
      `restock ${seconds(restockMs)}; floor ${seconds(floorMs)}`,
      ...ratio(median(restockMs), median(floorMs), 1.1),
    ],
    [
      "The same, against the baseline",
      `baseline ${seconds(baselineMs)}`,
      ...ratio(median(restockMs), median(baselineMs), 1),
    ],
    [
      "One repair",
      `restock ${spread(of(restock, "singleMs"), "ms")}; bare patch ${spread(floorSingle, "ms")}; baseline ${spread(of(baseline, "singleMs"), "ms")}`,
      ...ratio(median(of(restock, "singleMs")), median(floorSingle), 2.5),
    ],
    [
      `Slowest of ${boots.length} strips in a mass repair`,
      `strips ${spread(boots, "ms")}; floor's 99th percentile ${spread(of(sameLoad, "p99"), "ms")}`,
      ...ratio(Math.max(...boots), median(of(sameLoad, "p99")), 5),
    ],
    ["Node writes per repair", "worst round", perRepair.toFixed(3), "1", perRepair <= 1],
    ["Node writes when idle or after a restart", "worst round", needless, "0", needless === 0],
    [
      "Events and status writes in a mass repair",
      "worst round, up to 100 policies",
      `${(extra * 100).toFixed(1)}%`,
      "5%",
      extra <= 0.05,
    ],
    [
      `Peak memory at ${nodes} nodes`,
      `restock ${spread(memory.nodes, "MiB")}; baseline, with no relist, ${spread(of(baseline, "peakMiB"), "MiB")}`,
      `${digits(median(memory.nodes))} MiB`,
      "128 MiB",
      median(memory.nodes) <= 128,
    ],
    [
      "Peak memory per pod",
      `with ${pods} pods ${spread(memory.withPods, "MiB")}`,
      `${perPod.toFixed(2)} KiB`,
      "1 KiB",
      perPod <= 1,
    ],
    [
      `Time per node, ${nodes / 10} to ${nodes} nodes`,
      `${nodes / 10} nodes ${seconds(small)}`,
      ...ratio(median(restockMs), median(small) * 10, 1.3),
    ],
    [
      "Time per node, 10 to 100 policies",
      `${seconds(tenMs)}, then ${seconds(hundredMs)}`,
      ...ratio(median(hundredMs), median(tenMs), 1.3),
    ],
    [`Plans caused by ${nodes} heartbeats`, "one round", heartbeats.plans, "0", heartbeats.plans === 0],
    [
      `preflight, with ${pods} pods`,
      `preflight ${seconds(preflight)}; the lists alone ${seconds(lists)}`,
      ...ratio(median(preflight), median(lists), 1.3),
    ],
  ];
  const lines = [
    ["Work", "Measured", "Result", "Target, at most", "Met"],
    Array(5).fill("---"),
    ...rows.map((row) => [...row.slice(0, 4), row[4] ? "yes" : "**no**"]),
  ];
  return lines.map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

/** An SVG bar chart of the mass repair. */
export function chart({ nodes, floor, baseline, restock }) {
  const bars = Object.entries({ floor, restock, baseline }).map(([name, rounds]) => [name, of(rounds, "ms")]);
  const x = (ms) => (90 + (ms / Math.max(...bars.flatMap(([, samples]) => samples))) * 430).toFixed(1);
  const marks = bars.map(([name, samples], row) => {
    const y = 48 + row * 34;
    return [
      `<text x="80" y="${y + 16}" text-anchor="end">${name}</text>`,
      `<rect x="90" y="${y}" width="${(x(median(samples)) - 90).toFixed(1)}" height="22" fill="${name === "restock" ? "#2b6cb0" : "#a0aec0"}"/>`,
      `<path d="M${x(Math.min(...samples))} ${y + 11}H${x(Math.max(...samples))}" stroke="#1a202c" stroke-width="2"/>`,
      `<text x="${Number(x(Math.max(...samples))) + 8}" y="${y + 16}">${digits(median(samples) / 1000)} s</text>`,
    ].join("\n");
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" width="600" height="160" font-family="sans-serif" font-size="14" fill="#1a202c">
<title>Time to repair ${nodes} nodes</title>
<rect width="600" height="160" fill="#fff"/>
<text x="16" y="28" font-weight="bold">Time to repair ${nodes} nodes: median and range</text>
${marks.join("\n")}
</svg>
`;
}
