// What the trial prints.
import { lane } from "../lanes.ts";
import { historyOf } from "./history.ts";
import { isPlainAlarm, sum } from "./totals.ts";

export const hasFailed = ({ error, failures }) => error !== undefined || failures.length > 0;

const describeStart = ({ event, recreated, plugin, restock, mistake, pressure, deletesCheckpoint, startsTwice }) =>
  [
    recreated ? `${event} with a new Node` : event,
    pressure && "under pressure",
    deletesCheckpoint && "checkpoint deleted",
    startsTwice && "kubelet starts twice",
    `plugin ${plugin}`,
    `restock ${restock}`,
    mistake && `mistake: ${mistake}`,
  ]
    .filter(Boolean)
    .join(", ");

function describePod({ name, finding, death, lacksDevice, isHeld, accusation, owner, wasRemoved }) {
  const fate = lacksDevice ? "lacks its device" : isHeld ? "is held" : "lived";
  return [
    `${name} ${death ? `died, ${death.reason} (${death.message})` : fate}`,
    `preflight: ${finding ? `${finding.certainty}, ${finding.reason} (${finding.message})` : "not named"}`,
    ...(accusation ? [`status: ${accusation.certainty}, without a device`] : []),
    ...(wasRemoved === undefined
      ? []
      : [`owned by ${owner ?? "nothing"}, ${wasRemoved ? "removed" : "left"} by recovery`]),
  ].join("; ");
}

/** Whole, with a line for each pod and each start. */
function describeHistory({ pods, starts, ...setting }) {
  return [setting, ...pods, ...starts].map((part) => `    ${JSON.stringify(part)}`);
}

/** For a history that passed, one line and its plain pods that were named. With `verbose`, the history and each pod's fate are given for those too. */
export function describeResult(result, { program, verbose = false }) {
  const { seed, seconds, error, failures = [], starts = [] } = result;
  const history = historyOf(seed);
  const passed = result.panic ? `void (${result.panic})` : "ok";
  const failed = error ? "BROKE OFF" : "FAILED";
  const outcome = hasFailed(result) ? failed : passed;
  const standIn = history.standIn ? ", with the stand-in" : "";
  const head = `seed ${seed}: ${outcome} in ${seconds.toFixed(0)} s${standIn}: ${history.starts.map(describeStart).join("; then ")}`;
  const alarms = starts.flatMap(({ pods, event }) => pods.filter((pod) => isPlainAlarm(pod, event)));
  if (!hasFailed(result) && !verbose)
    return [head, ...alarms.map((pod) => `  plain, and named: ${describePod(pod)}`)].join("\n");
  const fates = starts.flatMap(({ pods }, at) => pods.map((pod) => `  start ${at + 1}: ${describePod(pod)}`));
  return [
    head,
    ...(error ? [error] : []),
    ...failures.map(({ check, at, pod, cost }) => `  ${check}, start ${at + 1}: ${cost ?? describePod(pod)}`),
    ...(verbose ? fates : []),
    result.log ?? "",
    "  History:",
    ...describeHistory(history),
    `  Replay: RESTOCK_TEST_KUBERNETES=${lane.name} npm run trial -- --seed=${seed} --histories=1 --program=${program}`,
  ].join("\n");
}

export function describeTotals(results) {
  const totals = sum(results.map(({ totals = {} }) => totals));
  const failed = results.flatMap(({ seed, error, failures }) =>
    error ? [{ check: "broke-off", seed }] : failures.map(({ check }) => ({ check, seed })),
  );
  const failures = [...new Set(failed.map(({ check }) => check))].map((check) => {
    const seeds = failed.filter((each) => each.check === check).map(({ seed }) => seed);
    return [`FAILED: ${check} (seeds ${[...new Set(seeds)].join(", ")})`, seeds.length];
  });
  const rows = [...Object.entries(totals), ...(failures.length > 0 ? failures : [["failures", 0]])];
  return [`Kubernetes ${lane.name}`, ...rows.map(([name, count]) => `${String(count).padStart(6)}  ${name}`)].join(
    "\n",
  );
}
