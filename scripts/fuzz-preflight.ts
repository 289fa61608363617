// npm run fuzz -- [--seed=1] [--rounds=10]
// Binds random pods to a real node, takes preflight's prediction, starts the kubelet and compares. Needs root.
import { parseArgs } from "node:util";
import { NODE_NAME as NODE } from "../harness/kubelet/isolation.ts";
import { startMachine } from "../harness/kubelet/machine.ts";
import { nextSecond, predictAndRestart, shrinkNode, TRIAL_MACHINE } from "../harness/kubelet/trial.ts";
import { container, DONGLE, requiring } from "../harness/objects.ts";
import { seeded } from "../harness/random.ts";

const { values: options } = parseArgs({
  options: { seed: { type: "string", default: "1" }, rounds: { type: "string", default: "10" } },
});
const { chance, between, pick, some } = seeded(Number(options.seed));

const KEYS = ["a", "b", "c"];
const VALUES = ["1", "2", "x"];
const RESOURCES = {
  cpu: () => `${between(1, 30) * 10}m`,
  memory: () => `${between(2, 30) * 10}Mi`,
  "ephemeral-storage": () => `${between(1, 30) * 10}Mi`,
  [DONGLE]: () => between(1, 3),
  "example.com/absent": () => 1,
};

const requests = () =>
  Object.fromEntries(
    Object.entries(RESOURCES)
      .filter(() => chance(0.2))
      .map(([name, amount]) => [name, amount()]),
  );

function requirement() {
  const operator = pick(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
  const values = operator.endsWith("In")
    ? [pick(VALUES), pick(VALUES)]
    : operator.length === 2
      ? [pick(["0", "1", "2"])]
      : undefined;
  return { key: pick(KEYS), operator, values };
}

const term = () =>
  chance(0.15)
    ? { matchFields: [{ key: "metadata.name", operator: pick(["In", "NotIn"]), values: [pick([NODE, "other"])] }] }
    : { matchExpressions: some(1, 2, requirement) };

function randomContainer(name, more = {}) {
  const port = between(9000, 9002);
  const ports = chance(0.15)
    ? [
        {
          containerPort: port,
          hostPort: port,
          protocol: pick(["TCP", "UDP"]),
          hostIP: pick(["", "127.0.0.1", "127.0.0.2"]),
        },
      ]
    : [];
  return container(name, requests(), { ports, ...more });
}

const randomPod = () => ({
  nodeName: NODE,
  containers: [randomContainer("main"), ...some(0, 1, () => container("second", requests()))],
  initContainers: chance(0.3)
    ? some(1, 2, (index) => randomContainer(`init-${index}`, chance(0.5) ? { restartPolicy: "Always" } : {}))
    : [],
  nodeSelector: chance(0.15) ? { [pick(KEYS)]: pick(VALUES) } : {},
  affinity: chance(0.3) ? requiring(...some(1, 2, term)) : {},
  tolerations: [
    pick([
      { operator: "Exists" },
      { operator: "Exists" },
      { key: "t", operator: "Exists" },
      { key: "t", value: pick(VALUES) },
      { operator: "Exists", effect: pick(["NoSchedule", "NoExecute"]) },
    ]),
  ],
});

const machine = await startMachine(TRIAL_MACHINE);
const total = { pods: 0, refused: 0, certain: 0, possible: 0, missed: 0, certainButAlive: 0, otherReason: 0 };
for (let round = 1; round <= Number(options.rounds); round++) {
  await machine.reset();
  await machine.stopKubelet();
  await machine.fleet.label(NODE, Object.fromEntries(KEYS.filter(() => chance(0.7)).map((key) => [key, pick(VALUES)])));
  if (chance(0.5))
    await machine.fleet.taint(NODE, { key: "t", value: pick(VALUES), effect: pick(["NoExecute", "NoSchedule"]) });
  const room = {
    cpuMilli: between(5, 15) * 100,
    memoryMi: between(5, 15) * 100,
    storageMi: between(5, 15) * 100,
    pods: between(12, 30),
    dongles: between(4, 12),
  };
  const settings = await shrinkNode(machine, room);
  for (let second = 0; second < 12; second++) {
    await nextSecond();
    for (const spec of some(1, 4, randomPod)) await machine.addPod(`pod-${++total.pods}`, spec);
  }

  const { predicted, refused } = await predictAndRestart(machine, settings);
  const disagree = (kind, name) => {
    total[kind]++;
    console.log(
      `${kind}: ${name}: the kubelet said ${refused.get(name) ?? "nothing"}, preflight ${JSON.stringify(predicted.get(name))}`,
    );
  };
  total.refused += refused.size;
  for (const name of refused.keys()) if (!predicted.has(name)) disagree("missed", name);
  for (const [name, { certainty, reason }] of predicted) {
    total[certainty]++;
    if (certainty === "certain" && reason !== refused.get(name))
      disagree(refused.has(name) ? "otherReason" : "certainButAlive", name);
  }
  console.log(`round ${round}: ${JSON.stringify(total)}`);
}
await machine.stop();
process.exit(total.missed + total.certainButAlive > 0 ? 1 : 0);
