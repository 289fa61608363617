// restock as the trial knows it: a program with commands, that takes a policy and leaves Events.
import { resolve } from "node:path";
import { NODE_NAME as NODE } from "../kubelet/isolation.ts";
import { DONGLE, values } from "../objects.ts";
import { NO_CONFIG, restock, startOperator } from "../operator.ts";
import { POOL } from "./history.ts";

const SHIFT_CLOCK = resolve("harness/shift-clock.js");

const byName = (pods) => new Map(pods.map((pod) => [pod.name, pod]));

export function withRestock({ cluster, fleet }, program) {
  let operator = null;
  let minutes = 0;

  async function run(...args) {
    const clock = { NODE_OPTIONS: `--import=${SHIFT_CLOCK}`, CLOCK_SHIFT_SECONDS: minutes * 60, CLOCK_SKEW_SECONDS: 0 };
    const env = { ...NO_CONFIG, ...(minutes > 0 && clock) };
    const { code, stdout, stderr } = await restock(cluster.kubeconfig, args, { program, env });
    if (code !== 0 && code !== 1) throw new Error(`restock ${args.join(" ")} exited with ${code}: ${stderr}`);
    return { code, stdout };
  }

  async function ask(...args) {
    const { code, stdout } = await run(...args, "-o", "json");
    return { code, ...JSON.parse(stdout).nodes[0] };
  }

  const product = {
    install: (policy) => fleet.addPolicy(POOL, policy),
    edit: (policy) => fleet.editPolicy(POOL, policy),
    /** Makes a mistake, if one is named, and gives the function that undoes it. */
    async err(mistake, policy, pool) {
      const edits = {
        typo: { nodeSelector: { matchLabels: { pool: "gup" } } },
        dropped: { advertise: null, devicePlugins: null },
      };
      if (mistake === "blink") {
        await fleet.label(NODE, { pool: null });
        await product.settle();
        await fleet.label(NODE, { pool });
      }
      if (mistake === "deleted") await fleet.deletePolicy(POOL);
      if (mistake in edits) await product.edit(edits[mistake]);
      return async () => {
        if (mistake === "deleted") await product.install(policy);
        if (mistake in edits) await product.edit({ ...policy, nodeSelector: { matchLabels: { pool: POOL } } });
      };
    },
    async start() {
      operator ??= await startOperator(cluster, { program, clockShiftSeconds: 0 });
    },
    async stop() {
      await operator?.stop("SIGKILL");
      operator = null;
    },
    settle: () => operator && fleet.settle(),
    /** Moves the clocks of the controller and the commands on. Only a change to the node makes the controller notice. */
    async passMinute() {
      await product.settle();
      await operator.passMinute();
      await fleet.label(NODE, { minutes: String(++minutes) });
      await product.settle();
    },
    /** Ends the wait for a name that was dropped on purpose, which only a running controller can. */
    release: () => operator && run("release", NODE, "--yes"),

    async preflight(event) {
      // Nothing in a history evicts a pod or shuts down gracefully, so those findings must not excuse a death.
      const { code, safe, pods } = await ask("preflight", NODE, "--event", event, "--downtime=0");
      return { passed: code === 0 || safe, findings: byName(pods.filter(({ reason }) => reason !== "Terminated")) };
    },

    /** The pods that are said to have no device or to be held, and how long restock may take to add one. */
    async accused() {
      const { podsWithoutDevice, heldPods = [] } = await ask("status", NODE);
      return { pods: byName(podsWithoutDevice), held: byName(heldPods), patienceMs: 40_000 };
    },
  };
  return product;
}

/** In restock's place, someone patches the advertised value in once and never touches it again. */
export function withoutRestock({ fleet }) {
  const nothing = async () => {};
  return {
    install: ({ advertise: [entry] }) => entry && fleet.someoneWrites(NODE, values({ [DONGLE]: entry.quantity })),
    err: async () => nothing,
    edit: nothing,
    start: nothing,
    stop: nothing,
    settle: nothing,
    release: nothing,
    preflight: async () => ({ passed: false, findings: new Map() }),
    accused: async () => ({ pods: new Map(), held: new Map(), patienceMs: 0 }),
  };
}
