// Random pods, as plain descriptions. manifests.ts turns one into a Pod.
import { NODE_NAME as NODE } from "../kubelet/isolation.ts";
import { DONGLE, GPU } from "../objects.ts";

export const LABEL_KEYS = ["a", "b", "c"];
export const LABEL_VALUES = ["1", "2", "x"];
export const TAINT_KEY = "t";

const main = (does = "runs") => ({ name: "main", role: "main", does });
const second = (does) => ({ name: "second", role: "main", does });
const init = (does) => ({ name: "init", role: "init", does });
const sidecar = (does) => ({ name: "sidecar", role: "sidecar", does });
const holding = (container) => ({ ...container, holds: true });

/** A pod's containers in the order in which they start. Those that are `holding` ask for its extended resources. */
const SHAPES = [
  ...Array(6).fill([holding(main())]),
  [holding(main("restarts"))],
  [holding(main("restarts"))],
  [holding(main("crash-loops"))],
  [holding(main("exits-without-device"))],
  [holding(main("finishes"))],
  [main(), holding(second("finishes"))],
  [holding(main()), holding(second("runs"))],
  [holding(main()), second("crash-loops")],
  [holding(init("finishes")), main()],
  [holding(init("finishes")), holding(main())],
  [holding(init("crash-loops")), main()],
  [init("finishes"), holding(main())],
  [holding(sidecar("runs")), main()],
  [holding(sidecar("restarts")), main()],
  [holding(sidecar("crash-loops")), main()],
  [holding(sidecar("runs")), holding(init("finishes")), main()],
];

/** A requirement that these labels meet. */
function requirement({ pick }, labels) {
  const key = pick(LABEL_KEYS);
  const value = labels[key];
  const other = pick(LABEL_VALUES.filter((each) => each !== value));
  const choices = [["NotIn", other]];
  if (value === undefined) choices.push(["DoesNotExist"]);
  else choices.push(["In", value], ["In", value, other], ["Exists"]);
  if (Number(value)) choices.push(["Gt", String(value - 1)], ["Lt", String(Number(value) + 1)]);
  const [operator, ...values] = pick(choices);
  return { key, operator, ...(values.length > 0 && { values }) };
}

function placement(random, labels) {
  const { chance, pick, some } = random;
  const key = pick(Object.keys(labels));
  const term = () =>
    chance(0.15)
      ? { matchFields: [{ key: "metadata.name", operator: "In", values: [NODE] }] }
      : { matchExpressions: some(1, 2, () => requirement(random, labels)) };
  return {
    ...(chance(0.15) && { nodeSelector: { [key]: labels[key] } }),
    ...(chance(0.2) && { terms: some(1, 2, term) }),
    toleration: chance(0.75)
      ? { operator: "Exists" }
      : pick([
          { key: TAINT_KEY, operator: "Exists" },
          { key: TAINT_KEY, value: pick(LABEL_VALUES) },
          { operator: "Exists", effect: pick(["NoSchedule", "NoExecute"]) },
        ]),
  };
}

/** A pod that a node with these labels admits, given room. With `ports`, one of its containers may take one. */
export function randomPod(random, name, { labels, ports, mayBeStatic = false, mayAskDongles = true }) {
  const { between, chance, pick } = random;
  const extended = {
    ...(chance(0.7) && { [GPU]: pick([1, 1, 2]) }),
    ...(chance(0.35) && mayAskDongles && { [DONGLE]: between(1, 2) }),
    ...(chance(0.05) && { "example.com/absent": 1 }),
  };
  const containers = pick(SHAPES).map(({ holds, ...container }) => ({
    ...container,
    requests: {
      ...(chance(0.4) && { cpu: `${between(2, 8) * 10}m` }),
      ...(chance(0.2) && { memory: `${between(3, 8) * 10}Mi` }),
      ...(chance(0.15) && { "ephemeral-storage": `${between(3, 8) * 10}Mi` }),
      ...(holds && extended),
    },
  }));
  if (chance(0.4)) {
    pick(containers).port = {
      number: pick(ports),
      protocol: pick(["TCP", "TCP", "UDP"]),
      hostIP: pick(["", "127.0.0.1", "127.0.0.2"]),
    };
  }
  const rank = chance(0.2) && pick(["system-node-critical", "system-cluster-critical", mayBeStatic && "static"]);
  return { name, ...(rank && { rank }), containers, ...placement(random, labels) };
}

/** How much of a resource the pods need between them, in the unit that `randomPod` writes it in. */
export function demand(pods, resource) {
  let total = 0;
  for (const { containers } of pods) {
    let lasting = 0;
    let peak = 0;
    for (const { role, requests } of containers) {
      const amount = Number.parseInt(requests[resource] ?? 0, 10);
      peak = Math.max(peak, lasting + amount);
      if (role !== "init") lasting += amount;
    }
    total += peak;
  }
  return total;
}
