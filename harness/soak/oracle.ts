// What the cluster should come to, worked out from the soak's own notes. It uses nothing from src/.
import { conditionIn, GPU, isGated, valueIn } from "../objects.ts";

export const POOLS = ["red", "blue", "none"];
/** Its policy has the default wait, so a node that leaves it keeps its values until `restock release`. */
export const PATIENT_POOL = "blue";
/** Declared for every node, and at another quantity by the pools' policies, which outrank that. */
export const SHARED = "soak.io/shared";
/** Always declared for the pool. */
export const steadyName = (pool) => `soak.io/${pool}`;
/** Declared for the red pool some of the time. */
export const FICKLE = "soak.io/fickle";
/** Declared for every node, beside the plugin and the gate, by the policy that people keep getting wrong. */
export const KEPT = "soak.io/kept";
export const ADVERTISED = [KEPT, SHARED, steadyName("red"), steadyName("blue"), FICKLE];

/** A request can wait this long between restock's decision and the proxy: three Retry-Afters and some slack. */
const DECISION_AGE_MS = 5000;

export function declaredFor(pool, quantities) {
  if (pool === "none") return { [SHARED]: quantities.fleet };
  return {
    [SHARED]: quantities[pool],
    [steadyName(pool)]: quantities[pool],
    ...(pool === "red" && quantities.fickle && { [FICKLE]: quantities.fickle }),
  };
}

export function lostFrom(node, notes) {
  const theirs = (items = [], field) =>
    items
      .map((item) => item[field])
      .filter((name) => name.startsWith("other.io/"))
      .sort();
  return [
    ["taints", theirs(node.spec.taints, "key")],
    ["conditions", theirs(node.status.conditions, "type")],
  ].flatMap(([what, found]) =>
    String(found) === String(notes.marks.toSorted())
      ? []
      : `${node.metadata.name}: the other writer's ${what} are [${found}], not [${notes.marks}]`,
  );
}

/** How a node differs from where it should end. */
export function faultsOf(node, notes, quantities) {
  const declared = { ...declaredFor(notes.pool, quantities), [KEPT]: 1 };
  // A pattern knows of no device on a Node whose plugin has never reported.
  const lacks = !notes.pluginIsLive && (notes.hasBooted || !notes.isByPattern);
  const comparisons = [
    ...ADVERTISED.map((name) => [
      name,
      valueIn(node, name),
      name in declared ? `${declared[name]}/${declared[name]}` : "absent",
    ]),
    [GPU, valueIn(node, GPU), notes.pluginIsLive ? "2/2" : lacks ? "0/0" : "absent"],
    ["gated", isGated(node), lacks && (isGated(node) || !notes.mayHaveOpened)],
    ["the condition", conditionIn(node, "ExtendedResourcesReady")?.status, lacks ? "False" : "True"],
    ["cpu", valueIn(node, "cpu"), "8/8"],
  ];
  const wrong = comparisons.filter(([, actual, expected]) => actual !== expected);
  return [
    ...wrong.map(([what, actual, expected]) => `${node.metadata.name}: ${what} is ${actual}, not ${expected}`),
    ...lostFrom(node, notes),
  ];
}

/** What is wrong with a patch that restock tried to send, whether or not it then landed. */
export function faultsOfPatch(name, { metadata, status }, notes, { fickleUndeclaredAt, isReleasing }) {
  const pool = notes.poolHistory.findLast(({ version }) => version <= Number(metadata.resourceVersion))?.pool;
  const isDeclared = (resource) =>
    resource === KEPT ||
    resource === SHARED ||
    resource === steadyName(pool) ||
    (resource === steadyName(PATIENT_POOL) && !isReleasing) ||
    (resource === FICKLE && pool === "red" && performance.now() - fickleUndeclaredAt > DECISION_AGE_MS);
  return Object.entries({ ...status?.capacity, ...status?.allocatable }).flatMap(([resource, value]) => {
    if (resource === GPU) return value === "0" ? [] : `${name}: restock wrote ${value} to the plugin's name`;
    if (value === "0") return `${name}: restock zeroed ${resource}`;
    return value === null && isDeclared(resource) ? `${name}: restock dropped ${resource} while it was declared` : [];
  });
}
