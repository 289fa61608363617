import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { DONGLE, GPU } from "../../harness/objects.ts";
import { ADMITTED_AS, EXCUSE_IDS } from "../../harness/trial/excuses.ts";
import { historyOf } from "../../harness/trial/history.ts";
import { betterWithoutRestock, breaches, suspects } from "../../harness/trial/oracle.ts";
import { totalsOf } from "../../harness/trial/totals.ts";

/** A start at which one GPU pod was seen. */
const start = (pod, facts = {}) => ({
  event: "restart",
  recreated: false,
  plugin: "at-once",
  checkpointWasLost: false,
  selected: true,
  byPattern: false,
  nodeWasAsEdited: true,
  ...facts,
  pods: [{ name: "job", asksForDevice: true, ...pod }],
});
const reimage = (pod, facts = {}) => start(pod, { event: "reimage", checkpointWasLost: true, ...facts });

const died = (reason, message = "") => ({ death: { reason, message } });
const named = (certainty, reason = "NodeAffinity", message = "") => ({ finding: { certainty, reason, message } });
const accused = (certainty) => ({ accusation: { certainty } });
const WELL = {};
const DEVICELESS = { lacksDevice: true, runsWithoutDevice: true };
const REFUSED = died(`OutOf${GPU}`);
const NEW_NODE = { recreated: true };

/** Each pod's excuse or, where it has none, the check that it fails. */
const outcomes = (found) => found.map(({ check, excuse }) => excuse ?? check);

const UNNAMED = "unnamed-without-device";
const REPLICA = { owner: "ReplicaSet", ...named("possible"), hasDevicesAgain: true };
const REMOVED = { ...REPLICA, wasRemoved: true };
const PASSED = { passed: true };
const DAEMON = { ...REFUSED, ...named("possible"), isDaemon: true };
const TYPO = { mistake: "typo", plugin: "never", declared: 4, advertised: 4, offered: 0 };
const unexpected = (message) => died("UnexpectedAdmissionError", message);
const NO_PLUGIN = unexpected(
  `Allocate failed due to no healthy devices present; cannot allocate unhealthy devices ${GPU}`,
);
const REFUSING = { standIn: { refusesAfterReimage: true } };
/** A reboot with the stand-in, of a pod that held its devices. */
const reboot = (pod, facts = {}) =>
  start({ heldDevices: true, ...named("possible"), ...pod }, { event: "reboot", standIn: {}, ...facts });
const BREACHES = [
  ["a covered pod lives", [reboot(WELL)], []],
  ["a covered pod is refused for its plugin", [reboot(NO_PLUGIN)], ["covered-but-died"]],
  ["a covered pod is refused for the node's count", [reboot(REFUSED)], ["covered-but-died"]],
  ["another plugin is cut off", [reboot(WELL, { lostOtherPlugin: true })], ["plugin-cut-off"]],
  ["a covered pod dies of a label", [reboot(died("NodeAffinity"))], []],
  [
    "a covered pod once starts without its device",
    [reboot({ startedWithoutDevice: true })],
    ["covered-without-device"],
  ],
  ["a reboot with no stand-in ends a pod", [reboot(NO_PLUGIN, { standIn: undefined })], []],
  ["the stand-in does not save a static pod", [reboot({ ...NO_PLUGIN, isStatic: true })], []],
  ["nor one that had no device", [reboot({ ...NO_PLUGIN, heldDevices: false })], []],
  ["a held pod is named", [reboot({ isHeld: true, isSaidToBeHeld: true }, { plugin: "never" })], []],
  ["a held pod is not named", [reboot({ isHeld: true }, { plugin: "never" })], ["unnamed-held"]],
  ["a pod is called held with its plugin back", [reboot({ isSaidToBeHeld: true })], ["said-held-wrongly"]],
  [
    "a held replica is removed",
    [reboot({ ...REMOVED, isHeld: true, isSaidToBeHeld: true }, { plugin: "never" })],
    ["removed-wrongly"],
  ],
  ["a pod gets past a refusing stand-in", [reimage({ startedWithoutDevice: true }, REFUSING)], ["past-the-stand-in"]],
  ["a static pod does", [reimage({ startedWithoutDevice: true, isStatic: true }, REFUSING)], []],
  ["a refused replica is removed", [start({ ...REMOVED, ...REFUSED })], []],
  ["a refused replica is left", [start({ ...REPLICA, ...REFUSED })], ["left-behind"]],
  ["a refused replica waits for its devices", [start({ ...REPLICA, ...REFUSED, hasDevicesAgain: false })], []],
  ["a replica without its device is removed", [start({ ...REMOVED, ...DEVICELESS, ...accused("certain") })], []],
  [
    "a replica without its device is left",
    [start({ ...REPLICA, ...DEVICELESS, ...accused("certain") })],
    ["left-behind"],
  ],
  ["a replica that may lack its device is left", [start({ ...REPLICA, ...DEVICELESS, ...accused("possible") })], []],
  ["a healthy replica is removed", [start(REMOVED)], ["removed-wrongly"]],
  ["a replica that died of a label is removed", [start({ ...REMOVED, ...died("NodeAffinity") })], ["removed-wrongly"]],
  ["a Job's refused pod is removed", [start({ ...REMOVED, ...REFUSED, owner: "Job" })], ["removed-wrongly"]],
  ["a pod lives and is not named", [start(WELL)], []],
  ["a pod dies and is not named", [start(died("NodeAffinity"))], ["died-unnamed"]],
  ["a pod dies of a strip and is not named", [reimage(REFUSED, NEW_NODE)], ["died-unnamed"]],
  ["a pod was named only for an earlier start", [start(named("possible")), start(REFUSED)], ["died-unnamed"]],
  ["a pod that had succeeded is refused", [start({ ...REFUSED, wasOver: true })], []],
  ["a possible pod dies", [start({ ...REFUSED, ...named("possible") })], []],
  [
    "a possible pod dies on a node that passed",
    [start({ ...REFUSED, ...named("possible") }, PASSED)],
    ["passed-but-died"],
  ],
  ["a DaemonSet's pod dies at a restart that passed", [start(DAEMON, PASSED)], ["passed-but-died"]],
  ["a DaemonSet's pod dies at a reimage that passed", [reimage(DAEMON, PASSED)], []],
  ["a typo costs nothing", [reimage(WELL, TYPO)], []],
  ["a typo costs the advertised value", [start(WELL, { ...TYPO, advertised: 0 })], ["mistake-had-a-cost"]],
  ["a typo costs the strip", [reimage(WELL, { ...TYPO, offered: 2 })], ["mistake-had-a-cost"]],
  ["a new Node is made during a typo", [reimage(WELL, { ...TYPO, advertised: 0, selected: false })], []],
  ["a possible pod lives", [start(named("possible"))], []],
  ["a certain pod dies", [start({ ...REFUSED, ...named("certain") })], []],
  ["a certain pod lives", [start(named("certain"))], ["certain-but-lived"]],
  [
    "a certain shortage goes with the Node",
    [start(named("certain", `OutOf${GPU}`), NEW_NODE)],
    ["limit-values-go-with-node"],
  ],
  ["a certain shortage passes on the same Node", [start(named("certain", `OutOf${GPU}`))], ["certain-but-lived"]],
  [
    "a certain lack of CPU passes on a new Node",
    [start(named("certain", "OutOfcpu"), NEW_NODE)],
    ["certain-but-lived"],
  ],
  ["a certain misplacement passes on a new Node", [start(named("certain"), NEW_NODE)], ["certain-but-lived"]],
  ["a pod without its device is not named", [reimage(DEVICELESS)], [UNNAMED]],
  ["a pod without its device is named", [reimage({ ...DEVICELESS, ...accused("possible") })], []],
  [
    "it is forgotten at the next restart",
    [reimage({ ...DEVICELESS, ...accused("possible") }), start(DEVICELESS)],
    [UNNAMED],
  ],
  ["a pod with its device is said to lack it", [reimage(accused("certain"))], ["accused-with-device"]],
  ["a pod with its device is suspected", [reimage(accused("possible"))], []],
  ["no policy selects the node at the boot", [reimage(DEVICELESS, { selected: false })], ["limit-not-selected"]],
  ["no policy selected it before the boot", [start(WELL, { selected: false }), reimage(DEVICELESS)], [UNNAMED]],
  [
    "the policy lets go only later",
    [reimage(DEVICELESS), start(DEVICELESS, { selected: false })],
    [UNNAMED, "limit-not-selected"],
  ],
  [
    "the Node is made anew after the boot",
    [reimage(DEVICELESS), start(DEVICELESS, NEW_NODE)],
    [UNNAMED, "limit-record-lost"],
  ],
  ["the Node is made anew at the boot", [reimage(DEVICELESS, NEW_NODE)], [UNNAMED]],
  [
    "the Node was made anew before the boot",
    [start(WELL, NEW_NODE), reimage(DEVICELESS, { byPattern: true })],
    [UNNAMED],
  ],
  [
    "only a pattern covers the name on a new Node",
    [reimage(DEVICELESS, { ...NEW_NODE, byPattern: true })],
    ["limit-pattern-on-new-node"],
  ],
];

for (const [story, starts, expected] of BREACHES) {
  test(`${story}: ${expected.join(", ") || "passes"}`, () => assert.deepEqual(outcomes(breaches(starts)), expected));
}

const COST = "cost-refused-before-plugin";
const REPLAYED = "better-without-restock";
const WARNED = { ...died(`OutOf${DONGLE}`), ...named("certain") };
const SUSPECTS = [
  ["a pod does well", start(WELL), []],
  ["a strip gets a pod refused before its plugin is back", reimage(REFUSED), [COST]],
  ["the stand-in does", reimage(NO_PLUGIN, REFUSING), [COST]],
  ["it gets a critical pod refused", reimage(unexpected(`preemption: no set of pods to reclaim ${GPU}`)), [COST]],
  [
    "a critical pod finds no CPU after a reimage",
    reimage(unexpected("preemption: no set of pods to reclaim cpu")),
    [REPLAYED],
  ],
  ["a pod is refused for its device though the checkpoint is there", start(REFUSED, NEW_NODE), [REPLAYED]],
  ["a pod is refused for an advertised name after a reimage", reimage(died(`OutOf${DONGLE}`)), [REPLAYED]],
  [
    "1.30 refuses a pod that was warned of a dropped name",
    start(WARNED, { minor: 30, dropsName: true }),
    ["cost-withdrawn-on-1-30"],
  ],
  ["1.31 does", start(WARNED, { minor: 31, dropsName: true }), [REPLAYED]],
  ["1.30 does though no name was dropped", start(WARNED, { minor: 30 }), [REPLAYED]],
  ["1.30 does with no warning", start(died(`OutOf${DONGLE}`), { minor: 30, dropsName: true }), [REPLAYED]],
  ["a pod runs without its device", reimage(DEVICELESS), [REPLAYED]],
  ["a pod starts while the plugin is kept away", reimage(DEVICELESS, { plugin: "after-pods" }), []],
  ["a pod lacks another resource meanwhile", reimage(died(`OutOf${DONGLE}`), { plugin: "after-pods" }), [REPLAYED]],
  ["the plugin never returns to a reimaged node", reimage(REFUSED, { plugin: "never" }), []],
  ["the plugin never returns to a restarted kubelet", start(REFUSED, { plugin: "never" }), [REPLAYED]],
  ["the device manager refuses a pod", start(unexpected("Allocate failed due to no healthy devices present")), []],
  ["the history's own pressure kills a pod", start(died("Evicted"), { pressure: true }), []],
  ["a pod is evicted with no pressure", start(died("Evicted")), [REPLAYED]],
  ["a boot ends a pod that is never restarted", reimage({ ...died("Failed"), runsOnce: true }), []],
  ["a kubelet restart does", start({ ...died("Failed"), runsOnce: true }), [REPLAYED]],
  ["the history's own taint kills a pod", start(died("TaintToleration")), []],
  ["another taint kills a pod", start(died("TaintToleration"), { nodeWasAsEdited: false }), [REPLAYED]],
];

for (const [story, seen, expected] of SUSPECTS) {
  test(`${story}: ${expected.join() || "needs no replay"}`, () =>
    assert.deepEqual(outcomes(suspects([seen])), expected));
}

const SHORT = died(`OutOf${DONGLE}`);
/** The pod's fates with restock and without it. Each must be played, and no more. */
const COMPARISONS = [
  ["a difference that repeats three times counts", [SHORT, SHORT, SHORT], [WELL, WELL, WELL], [REPLAYED]],
  ["a pod that dies either way is played only once more", [SHORT], [SHORT], []],
  ["running without a device is not better", [SHORT], [DEVICELESS], []],
  [
    "running without a device is worse than having it",
    [DEVICELESS, DEVICELESS, DEVICELESS],
    [WELL, WELL, WELL],
    [REPLAYED],
  ],
  ["a race that restock's side wins once does not count", [SHORT, SHORT, WELL], [WELL, WELL], []],
  ["a race that the other side loses once does not count", [SHORT, SHORT, SHORT], [WELL, WELL, SHORT], []],
  ["a listed cost is not played again", [REFUSED], [], []],
];

for (const [story, withFates, withoutFates, expected] of COMPARISONS) {
  test(story, async () => {
    const [playsWith, playsWithout] = [withFates, withoutFates].map((fates) => fates.map((pod) => [reimage(pod)]));
    const found = await betterWithoutRestock(playsWith.shift(), {
      playWith: () => playsWith.shift(),
      playWithout: () => playsWithout.shift(),
    });
    assert.deepEqual(outcomes(found), expected);
    assert.deepEqual([playsWith, playsWithout], [[], []]);
  });
}

test("false alarms are counted, and a plain GPU pod's only for its device at a restart", () => {
  const forDevice = { wasPlain: true, ...named("possible", "UnexpectedAdmissionError", `it holds ${GPU}`) };
  const starts = [
    start(forDevice),
    start({ wasPlain: true, ...named("possible") }),
    reimage({ ...forDevice, ...REFUSED }),
    reimage(accused("possible")),
  ];
  const totals = Object.entries(totalsOf({ starts, replays: 0, excused: [] }));
  assert.deepEqual(Object.fromEntries(totals.filter(([name]) => name.startsWith("false alarms"))), {
    "false alarms: possible, and lived": 2,
    "false alarms: said to lack a device that it has": 1,
    "false alarms: plain GPU pod named for its device at a restart": 1,
  });
});

test("the docs admit each excuse", () => {
  const page = readFileSync("docs/limits.md", "utf8").replace(/\s+/g, " ");
  assert.deepEqual(Object.keys(ADMITTED_AS).sort(), EXCUSE_IDS.toSorted());
  for (const words of Object.values(ADMITTED_AS)) assert.ok(page.includes(words), words);
});

test("a history is plain data that its seed decides", () => {
  for (let seed = 1; seed <= 50; seed++) {
    assert.deepEqual(JSON.parse(JSON.stringify(historyOf(seed))), historyOf(seed));
    assert.notDeepEqual(historyOf(seed).pods, historyOf(seed + 1).pods);
  }
});
