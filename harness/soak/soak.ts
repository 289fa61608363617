// Changes a cluster at random while the operator's connection, its credentials and the operator itself are broken.
import { setTimeout } from "node:timers/promises";
import { startControlPlane } from "../control-plane.ts";
import { fleetOf } from "../fleet.ts";
import { BUNDLE, restock, startOperator } from "../operator.ts";
import { startProxy } from "../proxy.ts";
import { seeded } from "../random.ts";
import { eventually } from "../wait.ts";
import { COLLECTING, liveBytes } from "./memory.ts";
import { compactEtcd, rotatingToken } from "./outages.ts";
import { createWorld } from "./world.ts";

const FAULTS = {
  write: [409, 429, 500, "reset", "lost-reply", 409, 500, "reset", "lost-reply", "silence"],
  read: [410, 429, 500, "reset", "half-line"],
};

const KILL = "SIGKILL between two writes";

/** The rate of change. Faster, restock would mostly see the sum of many changes and few of the states between. */
const STEP_MS = 25;

/**
 * The seed fixes what happens to the cluster, and the order of the faults. Which request meets which fault depends on
 * timing, so the soak goes on past `steps` until each kind has been met. With `calm`, there are no faults at all.
 * `story` is played after the steps, with the fleet and a function that makes a chosen thing happen to a chosen node.
 */
export async function soak({
  seed,
  steps,
  nodes = 20,
  calm = false,
  program = BUNDLE,
  settleMs = 150_000,
  story = async () => {},
}) {
  const cluster = await startControlPlane({ audit: false });
  const [random, dice] = [seeded(seed), seeded(`${seed}/faults`)];
  const fleet = fleetOf(cluster);
  const world = await createWorld(cluster.api, fleet, random, nodes);
  const proxy = await startProxy(cluster);
  const token = await rotatingToken(cluster);
  const kubeconfig = cluster.kubeconfigFor("soak", {
    cluster: proxy.address,
    credentials: { tokenFile: token.tokenFile },
  });
  const launch = () =>
    startOperator(cluster, { kubeconfig, program, ready: false, keepLogs: false, nodeFlags: COLLECTING });

  const [counts, memory] = [{}, []];
  const count = (what) => Object.assign(counts, { [what]: (counts[what] ?? 0) + 1 });
  let turn = Promise.resolve();
  /** The notes are only right if one thing happens at a time. */
  const inTurn = (act) => {
    const done = turn.then(act);
    turn = done.catch(() => {});
    return done;
  };
  let operator = await launch();
  await operator.ready();
  let [faulty, killsOwed] = [!calm, 0];
  const turns = { write: 0, read: 0 };

  proxy.decide = async ({ method, path, body }) => {
    const [, name, subresource] = (method === "PATCH" && /^\/api\/v1\/nodes\/([^/]+)(\/status)?$/.exec(path)) || [];
    if (name) await inTurn(() => world.judgePatch(name, JSON.parse(body)));
    if (name && !subresource && killsOwed > 0) {
      killsOwed--;
      await inTurn(async () => {
        await operator.stop("SIGKILL");
        operator = await launch();
      });
      count(KILL);
      return "reset";
    }
    if (name && !subresource && dice.chance(0.3)) await inTurn(() => world.happenings.otherWriter(name));
    const kind = method === "GET" ? "read" : "write";
    if (!faulty || !dice.chance(kind === "read" ? 0.2 : 0.06)) return undefined;
    const fault = FAULTS[kind][turns[kind]++ % FAULTS[kind].length];
    count(fault);
    return fault;
  };

  const outages = {
    "cut watches": () => proxy.watches().map((watch) => watch.cut()),
    "token rotation": token.rotate,
    "etcd compaction": () => compactEtcd(cluster),
    "API server restart": () => cluster.restartServer(),
    "silent watch": () => dice.pick(proxy.watches())?.silence(),
  };
  const outageEvery = Math.min(400, Math.floor(steps / 7));
  const happenings = Object.keys(world.happenings);
  const owesAFault = () => !calm && [...FAULTS.write, ...FAULTS.read, KILL].some((fault) => !counts[fault]);
  for (let step = 1; step <= steps || (owesAFault() && step <= steps * 10); step++) {
    const [happening, name] = [random.pick(happenings), random.pick(world.names)];
    await inTurn(() => world.happenings[happening](name));
    count(happening);
    if (!calm && step % outageEvery === 0) {
      const [outage, cause] = Object.entries(outages)[(step / outageEvery - 1) % Object.keys(outages).length];
      await inTurn(cause);
      count(outage);
    }
    // Kills come early, so that one process lives long enough to show whether its memory grows.
    if (!calm && step < steps / 4 && step % Math.ceil(steps / 20) === 0) killsOwed++;
    if (step > steps / 3 && step % Math.ceil(steps / 60) === 0)
      await inTurn(async () => memory.push([step, await liveBytes(operator)]));
    await setTimeout(STEP_MS);
  }

  [faulty, killsOwed] = [false, 0];
  await story(fleet, (happening, name) => inTurn(() => world.happenings[happening](name))).catch((error) =>
    world.faults.push(`the story broke off: ${error.message}`),
  );
  await inTurn(world.undoMistakes);
  let remaining = [];
  const isSettled = async () => {
    // The controller may still be behind, or cut off, so one request need not be enough.
    await world.release((args) => restock(cluster.kubeconfig, args, { program }));
    remaining = await inTurn(world.remainingFaults);
    return remaining.length === 0;
  };
  await eventually(isSettled, { timeoutMs: settleMs, everyMs: 250 }).catch(({ cause }) =>
    remaining.push(...(cause ? [String(cause)] : [])),
  );
  proxy.decide = () => "reset";
  await inTurn(() => operator.stop("SIGKILL"));
  proxy.close();
  await cluster.stop();
  return { faults: [...world.faults, ...remaining], counts, memory };
}
