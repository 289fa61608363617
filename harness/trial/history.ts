// A history is plain data that its seed alone decides: a node, its pods, and what happens around each kubelet start.
// It has one policy, about ten pods, and one or two starts. restock is used as installed: the policy sets no
// `releaseAfterSeconds`, and `preflight` is told only the event. A seed does not decide who wins a race.
import { DONGLE, GPU } from "../objects.ts";
import { seeded } from "../random.ts";
import { withHazards } from "./hazards.ts";
import { withMistakes } from "./mistakes.ts";
import { demand, LABEL_KEYS, LABEL_VALUES, randomPod, TAINT_KEY } from "./pods.ts";
import { withStandIn } from "./stand-in.ts";

export const POOL = "gpu";
const FIRST_PORT = 9000;

function randomLabels({ chance, pick }) {
  const labels = LABEL_KEYS.filter(() => chance(0.7)).map((key) => [key, pick(LABEL_VALUES)]);
  return { pool: POOL, ...Object.fromEntries(labels) };
}

/** Only edits that leave the policy true of the node. */
function policyEdit({ between, pick }, { policy, devices }) {
  const advertise = (quantity) => ({ advertise: [{ name: DONGLE, quantity }] });
  const { quantity } = policy.advertise[0];
  return pick([
    advertise(quantity + between(1, 3)),
    advertise(between(1, quantity)),
    advertise(1),
    { advertise: null },
    { devicePlugins: [{ ...policy.devicePlugins[0], minimum: between(1, devices) }] },
    { gate: policy.gate ? null : {} },
  ]);
}

/** What is done to the running node. */
function randomEdits(random, setting) {
  const { chance, pick } = random;
  const holders = setting.pods.filter((pod) => demand([pod], GPU) > 0);
  return {
    ...(chance(0.4) && { labels: { [pick(LABEL_KEYS)]: pick([null, ...LABEL_VALUES]) } }),
    ...(chance(0.05) && { labels: { pool: null } }),
    ...(chance(0.2) && {
      taint: { key: TAINT_KEY, value: pick(LABEL_VALUES), effect: pick(["NoExecute", "NoExecute", "NoSchedule"]) },
    }),
    ...(chance(0.45) && { policy: policyEdit(random, setting) }),
    ...(chance(0.25) && holders.length > 0 && { loseDeviceOf: pick(holders).name }),
  };
}

/** What a running kubelet would undo or refuse at once: less room than its pods hold, and pods that may not fit. */
function whileStopped(random, { pods }, index, recreated) {
  const { between, chance, some } = random;
  const tight = (resource) => (chance(0.5) ? Math.ceil((demand(pods, resource) * between(6, 11)) / 10) + 10 : 1500);
  const ports = pods.flatMap(({ containers }) => containers.flatMap(({ port }) => port?.number ?? []));
  const newcomer = (number) =>
    randomPod(random, `new-${index}-${number}`, {
      labels: randomLabels(random),
      ports: [FIRST_PORT, ...ports],
      // Whether they fit hangs on a value that goes with the Node, and preflight cannot be told that it will.
      mayAskDongles: !recreated,
    });
  return {
    ...(chance(0.6) && {
      room: {
        cpuMilli: tight("cpu"),
        memoryMi: tight("memory"),
        storageMi: tight("ephemeral-storage"),
        pods: pods.length + between(-2, 6),
      },
    }),
    pods: some(0, 4, newcomer),
  };
}

function randomStart(random, setting, index) {
  const { chance, pick } = random;
  const event = pick(["restart", "restart", "restart", "reboot", "reimage", "reimage", "reimage"]);
  const recreated = event !== "reboot" && chance(0.25);
  return {
    event,
    recreated,
    ...(event === "reimage" && { newDisk: chance(0.5) }),
    goesUnknown: chance(0.15),
    plugin: pick(["at-once", "at-once", "after-admission", "after-pods", "after-pods", "never"]),
    restock: pick(["up", "up", "late", "down"]),
    edits: randomEdits(random, setting),
    ...(chance(0.3) && { whileStopped: whileStopped(random, setting, index, recreated) }),
  };
}

export function historyOf(seed) {
  const random = seeded(seed);
  const { between, chance, pick, some } = random;
  const labels = randomLabels(random);
  const pods = some(8, 12, (index) =>
    randomPod(random, `pod-${index}`, { labels, ports: [FIRST_PORT + index], mayBeStatic: true }),
  );
  const devices = Math.max(2, demand(pods, GPU) + between(0, 1));
  const policy = {
    advertise: [{ name: DONGLE, quantity: Math.max(1, demand(pods, DONGLE) + between(0, 2)) }],
    devicePlugins: [{ name: chance(0.15) ? "example.com/*" : GPU, minimum: pick([1, devices]) }],
    ...(chance(0.4) && { gate: {} }),
  };
  const naming = seeded(`${seed}/all-plugins`);
  if (naming.chance(0.45)) policy.devicePlugins = [{ name: "*" }];
  else if (naming.chance(0.3)) delete policy.devicePlugins[0].minimum;
  const setting = { labels, policy, devices, pluginRunsAs: pick(["process", "pod"]), guard: chance(0.35), pods };
  const starts = some(1, chance(0.7) ? 2 : 1, (index) => randomStart(random, setting, index));
  const gateNewNodes = setting.guard && seeded(`${seed}/guard`).chance(0.5);
  const recovery = seeded(`${seed}/recovery`).chance(0.6);
  return withStandIn(withHazards(withMistakes({ seed, ...setting, gateNewNodes, recovery, starts })));
}
