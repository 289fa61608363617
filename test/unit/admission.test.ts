import assert from "node:assert/strict";
import { test } from "node:test";
import { container, DONGLE, GPU, requiring } from "../../harness/objects.ts";
import { preflight, unchecked } from "../../src/cli/commands/preflight/query.ts";
import { kubeletConfigSchema } from "../../src/kubelet/config.ts";
import { explain } from "../../src/kubelet/explain.ts";
import { reasonOf } from "../../src/kubelet/refusal.ts";
import { rulesOf } from "../../src/kubelet/versions.ts";
import { slimNode } from "../../src/model/node.ts";
import { gpuPod, inputFor, pod, rawNode, shown, withStatus } from "../support/planning.ts";

const DEFAULTS = kubeletConfigSchema.parse({});

function ask(pods, { event = "restart", allocatable = {}, under = [], ...options } = {}) {
  const node = rawNode({ resources: { [GPU]: 2, [DONGLE]: 1 }, byHand: [DONGLE], ...options });
  const conditions = under.map((kind) => ({ type: `${kind}Pressure`, status: "True" }));
  return preflight(inputFor(withStatus(node, { allocatable, conditions }), [], { pods }), event, { running: DEFAULTS });
}
const judge = (pods, options) => ask(pods, options).refusals;
const cores = (name, second, cpu, more = {}) => pod(name, { second, requests: { cpu }, ...more });
const CLUSTER_CRITICAL = { priority: 2e9 };
const NODE_CRITICAL = { priority: 2e9 + 1000 };
const on = (kubeletVersion, more = {}) => ({ kubeletVersion, ...more });
const withInit = (name, init, status = {}) =>
  pod(name, { initContainers: [init], status: { phase: "Running", ...status } });
const sidecar = (requests, more = {}) => container("side", requests, { restartPolicy: "Always", ...more });
const PORT = { ports: [{ containerPort: 80, hostPort: 80 }] };
const sidecarOnPort = [
  pod("a", { second: -1, containers: [container("main", {}, PORT)] }),
  withInit("b", sidecar({}, PORT)),
];
const pluginPod = (more = {}) =>
  pod("plugin", { volumes: [{ hostPath: { path: "/var/lib/kubelet/device-plugins" } }], ...more });
const running = gpuPod("a", shown("main", -3000));
const restarted = (second, restartCount) => gpuPod("a", shown("main", second, { restartCount }));
const draServed = pod("a", {
  requests: { [GPU]: 1 },
  status: { phase: "Running", extendedResourceClaimStatus: { requestMappings: [{ resourceName: GPU }] } },
});
const podLevel = pod("a", {
  resources: { requests: { cpu: "7" } },
  status: { phase: "Running", allocatedResources: { cpu: "1" } },
});
const RACE = "a UnexpectedAdmissionError possible";
const mirror = { metadata: { annotations: { "kubernetes.io/config.mirror": "x" } } };
const BURSTABLE = { status: { phase: "Running", qosClass: "Burstable" } };
const everyKind = [
  pod("best-effort"),
  pod("burstable", BURSTABLE),
  pod("critical", CLUSTER_CRITICAL),
  pod("static", mirror),
  pod("tolerant", { tolerations: [{ operator: "Exists" }] }),
];
const NOT_CRITICAL = ["best-effort", "burstable", "tolerant"].map((name) => `${name} Evicted possible`);
const onPort = (name, second, more = {}) => pod(name, { second, containers: [container("main", {}, PORT)], ...more });
const NEVER = { restartPolicy: "Never" };
const SCHEDULABLE = "kubevirt.io/schedulable";
const listing = (name, second, devices) => gpuPod(name, shown("main", second, { devices }), { second });

// What the real kubelet can be made to show is in test/kubelet/preflight.test.ts. The node has 8 cores.
for (const [story, pods, expected, options] of [
  [
    "pods of one second may come in either order",
    [cores("a", 0, 5), cores("b", 0, 5)],
    ["a OutOfcpu possible", "b OutOfcpu possible"],
  ],
  ["a doomed pod takes no share from its own second", [cores("a", 0, 9), cores("b", 0, 5)], ["a OutOfcpu certain"]],
  [
    "doubt carries over only where it decides",
    [cores("a", 0, 5), cores("b", 0, 4), cores("c", 1, 9)],
    ["a OutOfcpu possible", "b OutOfcpu possible", "c OutOfcpu certain"],
  ],
  [
    "a pod that is being deleted takes its share and is not named",
    [cores("a", 0, 5, { metadata: { deletionTimestamp: "x" }, nodeSelector: { pool: "n" } }), cores("b", 1, 5)],
    ["b OutOfcpu certain"],
  ],
  [
    "a critical pod evicts another instead of being refused",
    [cores("a", 0, 5), pod("idle"), cores("b", 1, 5, { priority: 2e9 })],
    ["a Preempting possible"],
  ],
  [
    "a finished static pod may take its share again",
    [cores("a", 0, 5), cores("b", 1, 5, { ...mirror, status: { phase: "Succeeded" } })],
    ["a OutOfcpu possible"],
  ],
  ["a static pod goes first", [cores("a", 0, 5), cores("b", 1, 5, mirror)], ["a OutOfcpu certain"]],
  [
    "a static pod is exempt from taints",
    [pod("a"), pod("b", mirror)],
    ["a TaintToleration certain"],
    { taints: [{ key: "t", effect: "NoExecute" }] },
  ],
  [
    "the kubelet may restore its own label in time",
    [pod("a", { nodeSelector: { "kubernetes.io/os": "linux" } })],
    ["a NodeAffinity possible"],
  ],
  ["an empty affinity term matches no node", [pod("a", { affinity: requiring({}) })], ["a NodeAffinity certain"]],
  [
    "a pod that has yet to get its device may not",
    [pod("a", { requests: { [GPU]: 1 }, status: { phase: "Pending" } })],
    [RACE],
  ],
  ["a plain running pod keeps its device", [running], []],
  [
    "a running sidecar keeps its device",
    [withInit("a", sidecar({ [GPU]: 1 }), { initContainerStatuses: [shown("side", 0)] })],
    [],
  ],
  [
    "a finished init container asks for its device again",
    [
      withInit("a", container("init", { [GPU]: 1 }), {
        initContainerStatuses: [shown("init", 0, { state: "exited" })],
      }),
    ],
    [RACE],
  ],
  [
    "a finished init container that held an advertised resource does not",
    [withInit("a", container("init", { [DONGLE]: 1 }))],
    [],
  ],
  ["a container that has exited asks again", [gpuPod("a", shown("main", 0, { state: "exited" }))], [RACE]],
  ["a container in backoff asks again", [gpuPod("a", shown("main", 0, { state: "backoff" }))], [RACE], on("v1.36.0")],
  ["an older kubelet may mistake a restarted container for stopped", [restarted(-3000, 1)], [RACE], on("v1.35.3")],
  ["a newer one does not", [restarted(-10, 1)], [], on("v1.34.7-eks-1")],
  ["a container that keeps stopping is at risk while it runs", [restarted(-10, 2)], [RACE], on("v1.36.0")],
  ["until it has run for two minutes", [restarted(-120, 2)], [], on("v1.36.0")],
  ["a reboot races a plugin on the host", [running], [RACE], { event: "reboot" }],
  ["a reboot races a plugin in a static pod", [running, pluginPod(mirror)], [RACE], { event: "reboot" }],
  [
    "a plugin in an ordinary pod always loses",
    [running, pluginPod()],
    ["a UnexpectedAdmissionError certain"],
    { event: "reboot" },
  ],
  [
    "one plugin pod may be another vendor's",
    [running, pluginPod()],
    [RACE],
    { event: "reboot", resources: { [GPU]: 2, "other.io/nic": 1 } },
  ],
  [
    "1.30 holds an absent name against an init container",
    [withInit("a", container("init", { "gone.io/x": 1 }))],
    ["a OutOfgone.io/x certain"],
    on("v1.30.14"),
  ],
  ...[
    ["v1.30.3", "possible"],
    ["v1.31.0", "certain"],
  ].map(([version, certainty]) => [
    `on ${version} a shortage of storage that only a reservation makes is ${certainty}`,
    [pod("a", { requests: { "ephemeral-storage": "50Gi" } })],
    [`a OutOfephemeral-storage ${certainty}`],
    on(version, { allocatable: { "ephemeral-storage": "1Gi" } }),
  ]),
  ...[
    ["v1.30.3", "reimage", withInit("a", container("init", { [DONGLE]: 1 })), "an init container", true],
    ["v1.30.3", "reimage", withInit("a", sidecar({ [DONGLE]: 1 })), "a sidecar", true],
    ["v1.30.3", "reimage", pod("a", { requests: { [DONGLE]: 1 } }), "a main container", false],
    ["v1.30.3", "reboot", withInit("a", container("init", { [DONGLE]: 1 })), "an init container", false],
    ["v1.31.0", "reimage", withInit("a", container("init", { [DONGLE]: 1 })), "an init container", false],
  ].map(([version, event, holder, where, isNamed]) => [
    `on ${version} a ${event} ${isNamed ? "may cost" : "spares"} a pod with an advertised name in ${where}`,
    [holder],
    isNamed ? [`a OutOf${DONGLE} possible`] : [],
    on(version, { event }),
  ]),
  [
    "1.31 forgives an absent name in an init container",
    [withInit("a", container("init", { "gone.io/x": 1 }))],
    [],
    on("v1.31.0"),
  ],
  ["a sidecar's port does not clash on 1.33.5", sidecarOnPort, [], on("v1.33.5")],
  ["it does on 1.33.6", sidecarOnPort, ["b NodePorts certain"], on("v1.33.6")],
  [
    "a critical pod for which no eviction makes room is refused",
    [pod("a", { requests: { [DONGLE]: 2 }, ...NODE_CRITICAL })],
    ["a UnexpectedAdmissionError certain"],
  ],
  [
    "a critical pod evicts one of lower priority",
    [cores("a", 0, 5, CLUSTER_CRITICAL), cores("b", 1, 5, NODE_CRITICAL)],
    ["a Preempting possible"],
  ],
  [
    "and not one of the same",
    [cores("a", 0, 5, NODE_CRITICAL), cores("b", 1, 5, NODE_CRITICAL)],
    ["b UnexpectedAdmissionError certain"],
  ],
  [
    "a critical pod that is misplaced evicts nobody",
    [cores("a", 0, 5), cores("b", 1, 5, { ...NODE_CRITICAL, nodeSelector: { gone: "x" } })],
    ["b NodeAffinity certain"],
  ],
  [
    "an eviction may make room for a pod of the same second",
    [cores("a", 0, 7), cores("b", 1, 2), cores("c", 1, 2, NODE_CRITICAL)],
    ["a Preempting possible", "b OutOfcpu possible"],
  ],
  [
    "a DeviceClass's implicit name is no shortage",
    [pod("a", { requests: { "deviceclass.resource.kubernetes.io/gpu": 1 } })],
    [],
  ],
  [
    "a name that DRA serves needs no plugin after a reboot",
    [draServed],
    [],
    on("v1.36.0", { event: "reboot", resources: { [GPU]: 0 } }),
  ],
  ["but 1.34 holds a 0 against it", [draServed], [`a OutOf${GPU} certain`], { resources: { [GPU]: 0 } }],
  ["a pod-level resize counts as allocated", [podLevel, cores("b", 1, 2)], []],
  [
    "until a reimage makes the kubelet forget",
    [podLevel, cores("b", 1, 2)],
    ["b OutOfcpu certain"],
    { event: "reimage" },
  ],
  [
    "a shrink that has not been carried out still takes its room",
    [
      cores("a", 0, 1, {
        status: {
          phase: "Running",
          containerStatuses: [
            { name: "main", allocatedResources: { cpu: "1" }, resources: { requests: { cpu: "7" } } },
          ],
        },
      }),
      cores("b", 1, 2),
    ],
    ["b OutOfcpu certain"],
  ],
  [
    "a toleration that compares depends on a feature gate",
    ["4", "5"].map((value) => pod(`gt-${value}`, { tolerations: [{ key: "t", operator: "Gt", value }] })),
    ["gt-4 TaintToleration possible", "gt-5 TaintToleration certain"],
    { taints: [{ key: "t", value: "5", effect: "NoExecute" }] },
  ],
  ["disk pressure refuses all but critical pods", everyKind, NOT_CRITICAL, { under: ["Disk"] }],
  ["so does PID pressure, with memory pressure or without", everyKind, NOT_CRITICAL, { under: ["Memory", "PID"] }],
  [
    "memory pressure alone refuses only BestEffort pods",
    everyKind,
    ["best-effort Evicted possible"],
    { under: ["Memory"] },
  ],
  [
    "a pod that is lost whether or not the pressure lasts is still certain to be",
    [cores("a", 0, 5), cores("b", 1, 5)],
    ["a Evicted possible", "b OutOfcpu certain"],
    { under: ["Disk"] },
  ],
  [
    "a pod that the pressure would make room for is not",
    [onPort("a", 0), onPort("b", 1, BURSTABLE)],
    ["a Evicted possible", "b NodePorts possible"],
    { under: ["Memory"] },
  ],
  ["restartPolicy Never is no risk at a restart", [pod("a", NEVER)], []],
  ...["reboot", "reimage"].map((event) => [
    `a ${event} ends what has started and is never restarted`,
    [
      pod("a-running", NEVER),
      pod("b-starting", { ...NEVER, status: { phase: "Pending", startTime: "2026-01-01T00:00:00Z" } }),
      pod("c-bound", { ...NEVER, status: { phase: "Pending" } }),
      pod("d-done", { ...NEVER, status: { phase: "Succeeded" } }),
      pod("e-retried", { restartPolicy: "OnFailure" }),
      pod("f-one-container", { containers: [container("main"), container("once", {}, NEVER)] }),
      pod("g-overridden", { ...NEVER, containers: [container("main", {}, { restartPolicy: "Always" })] }),
      pod("h-ruled", {
        containers: [container("main", {}, { ...NEVER, restartPolicyRules: [{ action: "Restart" }] })],
      }),
      pod("i-with-device", { ...NEVER, requests: { [GPU]: 1 } }),
      pod("static", { ...NEVER, ...mirror }),
    ],
    [
      ...(event === "reboot" ? ["static Failed certain"] : []),
      "a-running Failed certain",
      "b-starting Failed possible",
      "f-one-container Failed possible",
      "h-ruled Failed possible",
      "i-with-device Failed certain",
    ],
    { event },
  ]),
  [
    "such a pod takes its share first",
    [cores("a", 0, 5, NEVER), cores("b", 1, 5)],
    ["a Failed certain", "b OutOfcpu certain"],
    { event: "reboot" },
  ],
  [
    "a label that flips costs only the pods that need its value",
    [
      pod("exists", { affinity: requiring({ matchExpressions: [{ key: SCHEDULABLE, operator: "Exists" }] }) }),
      pod("not-false", {
        affinity: requiring({ matchExpressions: [{ key: SCHEDULABLE, operator: "NotIn", values: ["false"] }] }),
      }),
      pod("plain"),
      pod("vm", { nodeSelector: { [SCHEDULABLE]: "true" } }),
    ],
    ["not-false NodeAffinity possible", "vm NodeAffinity possible"],
    { labels: { [SCHEDULABLE]: "true" } },
  ],
  [
    "a pod with no device listed, where a later one has, started before the plugin",
    [listing("a", -200, []), listing("b", -100, [GPU])],
    [`a OutOf${GPU} possible`, `b OutOf${GPU} possible`],
  ],
  ["the newest pod may just not be listed yet", [listing("a", -200, [GPU]), listing("b", -100, [])], []],
  ["a kubelet that lists no devices tells nothing", [listing("a", -200, []), listing("b", -100, [])], []],
]) {
  test(story, () => {
    assert.deepEqual(
      judge(pods, options).map(({ pod, cause, certainty }) => `${pod.name} ${reasonOf(cause)} ${certainty}`),
      expected,
    );
  });
}

test("a DaemonSet's pod is listed, and fails the node only at a restart", () => {
  const metadata = { ownerReferences: [{ controller: true, apiVersion: "apps/v1", kind: "DaemonSet", name: "d" }] };
  const daemon = gpuPod("daemon", shown("main", -3000, { state: "backoff" }), { metadata });
  for (const [event, verdict] of Object.entries({ restart: "possible", reboot: "safe", reimage: "safe" })) {
    const result = ask([daemon], { event });
    assert.deepEqual([result.verdict, result.refusals.length], [verdict, 1]);
    assert.equal(explain("n", result.refusals[0]).fix.kind, "advice");
  }
  assert.equal(ask([daemon, running], { event: "reboot" }).verdict, "possible");
});

test("a fix is the smallest command that repairs the node, and is safe to paste", () => {
  const needing = (...terms) =>
    pod("a", { affinity: requiring(...terms.map((matchExpressions) => ({ matchExpressions }))) });
  const exists = (key) => ({ key, operator: "Exists" });
  for (const [doomed, text] of [
    [needing([exists("a"), exists("b")], [exists("c")]), "kubectl label node n c=true"],
    [needing([{ key: "pool", operator: "DoesNotExist" }]), "kubectl label node n pool-"],
    [needing([{ key: "tier", operator: "Gt", values: ["2"] }]), "kubectl label node n tier=3"],
    [needing([{ key: "a", operator: "In", values: ["x'; reboot"] }]), "kubectl label node n 'a=x'\\''; reboot'"],
  ]) {
    assert.deepEqual(explain("n", judge([doomed])[0]).fix, { kind: "command", text });
  }
});

test("a label edit that would cost other pods is not offered as a command, and they are named", () => {
  const needs = (name, zone) => pod(name, { nodeSelector: { zone } });
  const [refusal] = judge([needs("one", "a"), needs("two", "b"), needs("three", "b"), pod("idle")], {
    labels: { zone: "b" },
  });
  assert.deepEqual(explain("n", refusal).fix, {
    kind: "advice",
    text: "move the pod first; changing the labels (zone=a) would kill default/two, default/three",
  });
});

test("a backport holds for its own minor version only", () => {
  const versions = ["v1.33.13", "v1.34.6", "v1.34.7+k3s1", "v1.35.0", "v1.35.4-gke.100", "v1.36.0-rc.1", "v1.40.0", ""];
  assert.deepEqual(
    versions.map((version) => rulesOf(version).sparesRestartedContainers),
    [false, false, true, false, true, true, true, false],
  );
});

test("a kubelet that is newer or older than the rules is named as unchecked", () => {
  const nodes = ["v1.29.1", "v1.30.0", "v1.37.9", "v1.38.0", "v1.38.0"].map((version) =>
    slimNode(rawNode(on(version))),
  );
  assert.deepEqual(
    unchecked(nodes)
      .join()
      .match(/v1[.\d]+/g),
    ["v1.29.1", "v1.38.0"],
  );
});

test("no label edit is offered that would leave the pod's affinity unmet", () => {
  const zone = (operator, values) => ({ key: "zone", operator, values });
  const fixFor = (...matchExpressions) =>
    explain("n", judge([pod("a", { affinity: requiring({ matchExpressions }) })], { labels: { zone: "bad" } })[0]).fix;
  assert.equal(fixFor(zone("NotIn", ["bad"])).text, "kubectl label node n zone-");
  assert.equal(fixFor(zone("Exists"), zone("NotIn", ["bad"])).kind, "advice");
});
