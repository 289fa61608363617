// The one schema of a policy's spec. The types, the CRD and the checks on files all come from it.
// Give a new field no default. The API server would fill it into every stored policy, and the earlier release, which
// goes on running during an upgrade, would then refuse them all.
import * as z from "zod";
import {
  DEFAULT_TAINT_KEY,
  DOMAIN_PATTERN,
  GATE_KEY_PREFIXES,
  isGateKey,
  isPattern,
  LABEL_VALUE_PATTERN,
  NAMESPACED_PATTERN,
  QUALIFIED_PATTERN,
} from "../model/names.ts";
import { OWN_CONDITIONS } from "../model/node.ts";
import {
  extendedName,
  extendedNameOrPattern,
  field,
  keyedList,
  matching,
  namedList,
  nameText,
  notNegative,
  qualifiedName,
  quantity,
  type Rule,
  wholeFrom,
} from "./schema-rules.ts";

export const DEFAULT_TIMEOUT_SECONDS = 900;
export const DEFAULT_RELEASE_SECONDS = 3600;

/** Of one requirement of a selector. */
export const MAX_VALUES = 256;

const labelKey = (description: string) => field(nameText(), description, [qualifiedName("a label key")]);

const driverName = (description: string) =>
  field(z.string().max(63), description, [
    matching(DOMAIN_PATTERN, "must be a driver's name, such as gpu.example.com"),
  ]);

const expression = (description: string) => field(z.string().min(1).max(1024), description);

const labelValue = field(z.string().max(63), "A label's value.", [
  matching(
    LABEL_VALUE_PATTERN,
    "must be a label value: letters, digits, '-', '_' or '.', beginning and ending with a letter or digit",
  ),
]);

const requirement = field(
  z.strictObject({
    key: labelKey("The label's key."),
    operator: field(z.enum(["In", "NotIn", "Exists", "DoesNotExist"]), "How the label is compared with values."),
    values: field(z.array(labelValue).max(MAX_VALUES), "The values for In and NotIn.").optional(),
  }),
  "One requirement on a node's labels.",
  [
    {
      cel: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
      holds: ({ operator, values = [] }) => (operator === "In" || operator === "NotIn") === values.length > 0,
      message: "In and NotIn need values; Exists and DoesNotExist take none",
    },
  ],
);

const QUALIFIED = new RegExp(QUALIFIED_PATTERN);

const nodeSelector = field(
  z.strictObject({
    matchLabels: field(
      z.record(z.string(), labelValue),
      "Labels that a node must have, with these values.",
      [
        {
          cel: "size(self) <= 32",
          holds: (labels) => Object.keys(labels).length <= 32,
          message: "may hold at most 32 labels",
        },
        {
          cel: `self.all(key, key.matches('${QUALIFIED_PATTERN}'))`,
          holds: (labels) => Object.keys(labels).every((key) => QUALIFIED.test(key)),
          message: "each key must be a label key, such as pool or example.com/pool",
        },
      ],
      { maxProperties: 32 },
    ).optional(),
    matchExpressions: field(
      z.array(requirement).max(16),
      "Requirements that a node's labels must all meet.",
    ).optional(),
  }),
  "The nodes this policy applies to. It may not be empty.",
  [
    {
      cel: "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",
      holds: ({ matchLabels = {}, matchExpressions = [] }) =>
        Object.keys(matchLabels).length + matchExpressions.length > 0,
      message: "must not be empty; to select every node, match on the label kubernetes.io/os",
    },
  ],
);

const advertised = field(
  z.strictObject({
    name: field(nameText(), "The extended resource, such as example.com/dongle.", [extendedName]),
    quantity: quantity("The same value on every node: a whole number, at least 1.", wholeFrom(1)).optional(),
    fromLabel: labelKey(
      "A node label that holds the value. A value of 0 removes the resource. While the label is missing, the node keeps its last value.",
    ).optional(),
    expression: expression(
      "A CEL expression that gives the value; 0 removes the resource. It can read node.name, node.labels, node.annotations, and the native resources in node.capacity and node.allocatable, in whole cores or bytes. Comprehensions are not allowed.",
    ).optional(),
  }),
  "A resource and the one source of its value.",
  [
    {
      cel: "(has(self.quantity) ? 1 : 0) + (has(self.fromLabel) ? 1 : 0) + (has(self.expression) ? 1 : 0) == 1",
      holds: (entry) =>
        [entry.quantity, entry.fromLabel, entry.expression].filter((source) => source !== undefined).length === 1,
      message: "needs exactly one of quantity, fromLabel and expression",
    },
  ],
);

const devicePlugin = field(
  z.strictObject({
    name: field(
      nameText(),
      "The plugin's resource, such as nvidia.com/gpu; a pattern that ends in *, such as akri.sh/*; or * for those of every plugin.",
      extendedNameOrPattern,
    ),
    minimum: quantity(
      "How many must be allocatable; for a pattern, in total. The default is what the node had before its boot, name by name.",
      wholeFrom(0),
    ).optional(),
    minimumFromLabel: labelKey(
      "A node label that holds the minimum. A node without the label counts as waiting.",
    ).optional(),
    minimumExpression: expression(
      "A CEL expression, as under advertise, that gives the minimum. A node that lacks one of its inputs counts as waiting.",
    ).optional(),
    allHealthy: field(
      z.boolean(),
      "If true, every device must also be healthy: allocatable must equal capacity.",
    ).optional(),
    draDriver: driverName(
      "The DRA driver that serves this resource on nodes where the plugin does not. Its devices must then meet the minimum.",
    ).optional(),
    daemonSet: field(
      nameText(),
      "The plugin's DaemonSet, as NAMESPACE/NAME. With it, restock can say what the plugin's pod is doing when the resource is missing.",
      [matching(NAMESPACED_PATTERN, "must be a DaemonSet's namespace and name, such as kube-system/my-device-plugin")],
    ).optional(),
    pruneAfterSeconds: field(
      z.int32().min(600),
      "Removes the resource once it has been 0/0 this long on a Ready node where no pod requests it. At least 600. The default is never.",
    ).optional(),
  }),
  "A resource that a device plugin reports.",
  [
    {
      cel: "(has(self.minimum) ? 1 : 0) + (has(self.minimumFromLabel) ? 1 : 0) + (has(self.minimumExpression) ? 1 : 0) <= 1",
      holds: (entry) =>
        [entry.minimum, entry.minimumFromLabel, entry.minimumExpression].filter((source) => source !== undefined)
          .length <= 1,
      message: "takes at most one of minimum, minimumFromLabel and minimumExpression",
    },
    {
      cel: "!(has(self.draDriver) && self.name.endsWith('*'))",
      holds: ({ name, draDriver }) => draDriver === undefined || !isPattern(name),
      message: "draDriver cannot be used with a pattern; give one resource's full name",
    },
  ],
);

const waitForEntry = field(
  z.strictObject({
    name: field(nameText(), "Any resource, native or extended, such as ephemeral-storage.", [
      qualifiedName("a resource's name"),
    ]),
    minimum: quantity("How much must be allocatable. The default is 1.", notNegative).optional(),
  }),
  "A resource that someone else writes.",
);

const draDriver = field(
  z.strictObject({
    name: driverName("The driver's name, as in its ResourceSlices."),
    minimum: field(z.int32().min(0), "How many devices the node's ResourceSlices must list.").default(1),
  }),
  "A DRA driver.",
);

const SHARE_PATTERN = "^(100|[1-9]?[0-9])%$";
const SHARE = new RegExp(SHARE_PATTERN);
const NOT_A_BUDGET = "must be a number of nodes, such as 3, or a percentage up to 100%, such as 10%";

const whileRunning = field(
  z.strictObject({
    afterSeconds: field(
      z.int32().min(1),
      "How long a running node may lack something before its gate closes. Keep it longer than a plugin takes to restart.",
    ).default(120),
    maxNodes: field(
      z.union([z.number(), z.string().max(4)], { error: NOT_A_BUDGET }),
      "How many running nodes may be tainted at once: a number, or a percentage of the matched nodes, rounded up.",
      [
        {
          cel: `type(self) in [int] ? self >= 0 : self.matches('${SHARE_PATTERN}')`,
          holds: (value) => (typeof value === "number" ? Number.isInteger(value) && value >= 0 : SHARE.test(value)),
          message: NOT_A_BUDGET,
        },
      ],
      { "x-kubernetes-int-or-string": true, maxLength: 4 },
    ).default("10%"),
  }),
  "Also closes the gate on a running node that lacks something, until that is back. onTimeout does not apply.",
);

const nodeCondition = field(
  z.strictObject({
    type: field(nameText(), "The condition's type, as in the node's status.conditions.", [
      qualifiedName("a condition's type"),
      {
        cel: OWN_CONDITIONS.map((type) => `self != '${type}'`).join(" && "),
        holds: (type) => !OWN_CONDITIONS.includes(type),
        message: `may not be ${OWN_CONDITIONS.join(" or ")}: restock writes those, and would wait for itself`,
      },
    ]),
    status: field(
      z.enum(["True", "False", "Unknown"], { error: 'must be "True", "False" or "Unknown", in quotes' }),
      "The status that the condition must have, in quotes.",
    ).default("True"),
  }),
  "A node condition that someone else writes. A node without it counts as waiting.",
);

const gate = field(
  z.strictObject({
    taintKey: field(nameText(), "The key of the NoSchedule startup taint.", [
      qualifiedName("a taint key"),
      {
        cel: GATE_KEY_PREFIXES.map((prefix) => `self.startsWith('${prefix}')`).join(" || "),
        holds: isGateKey,
        message: `must begin with ${GATE_KEY_PREFIXES.join(" or ")}, so that a policy cannot remove your other taints`,
      },
    ]).default(DEFAULT_TAINT_KEY),
    timeoutSeconds: field(
      z.int32().min(1),
      "How long a starting node may wait for its resources. Time spent down does not count.",
    ).default(DEFAULT_TIMEOUT_SECONDS),
    onTimeout: field(
      z.enum(["Open", "Hold"]),
      "What happens at the timeout: Open removes the taint anyway; Hold keeps it and marks the policy Stalled.",
    ).default("Open"),
    whileRunning: whileRunning.optional(),
  }),
  "A taint that keeps new pods off a starting node until it has everything in this policy. The default is no gate.",
);

const recovery = field(
  z.strictObject({
    deleteRefusedPods: field(
      z.boolean(),
      "Deletes the pods that the kubelet failed for lack of one of this policy's resources, once the node has it again.",
    ).default(false),
    evictPodsWithoutDevice: field(
      z.boolean(),
      "Evicts the pods that are certain to be running without their device, once the plugin is back.",
    ).default(false),
    restartPlugins: field(
      z.boolean(),
      "Deletes a plugin's pod if it has run for five minutes with its resource absent or 0/0. It needs daemonSet. It tries only once until the resource returns or the node boots, and on at most a tenth of the policy's nodes, and of the DaemonSet's, in any hour.",
    ).optional(),
  }),
  "Removes broken pods so that their ReplicaSet, ReplicationController, StatefulSet or DaemonSet replaces them. Other pods are left alone. It needs the chart's recovery.enabled too.",
);

type Lists = Partial<Record<"advertise" | "devicePlugins" | "waitFor", { name: string }[] | undefined>>;

const disjoint = (a: keyof Lists, b: keyof Lists): Rule<Lists> => {
  const shared = (spec: Lists) => spec[a]?.find(({ name }) => spec[b]?.some((other) => other.name === name));
  return {
    cel: `!has(self.${a}) || !has(self.${b}) || self.${a}.all(a, self.${b}.all(b, a.name != b.name))`,
    holds: (spec) => !shared(spec),
    message: `a resource is listed twice, under ${a} and ${b}; keep it in only one list`,
    explain: (spec) => `"${shared(spec)?.name}" is listed twice, under ${a} and ${b}; keep it in only one list`,
  };
};

const restartsNamedPlugins: Rule<{ recovery?: z.output<typeof recovery>; devicePlugins?: PluginEntry[] }> = {
  cel: "!has(self.recovery) || !has(self.recovery.restartPlugins) || !self.recovery.restartPlugins || (has(self.devicePlugins) && self.devicePlugins.exists(p, has(p.daemonSet)))",
  holds: ({ recovery, devicePlugins = [] }) =>
    !recovery?.restartPlugins || devicePlugins.some(({ daemonSet }) => daemonSet !== undefined),
  message: "recovery.restartPlugins needs an entry under devicePlugins that names its daemonSet",
};

export const specSchema = field(
  z.strictObject({
    nodeSelector,
    priority: field(
      z.int32(),
      "If two policies advertise the same resource on a node, the one with the higher priority wins.",
    ).default(0),
    dryRun: field(
      z.boolean(),
      "Changes no node, and only reports in status what would change. What the policy wrote before stays as it is.",
    ).default(false),
    releaseAfterSeconds: field(
      z.int32().min(0),
      "How long a node keeps its resources after it leaves this policy, or the policy drops them, so that a mistake can be undone.",
    ).default(DEFAULT_RELEASE_SECONDS),
    rolloutSeconds: field(
      z.int32().min(0),
      "Spreads a change of an advertised value over this many seconds, node by node. Undoing the change is immediate, until a day after it has ended. Without it, all nodes change at once.",
    ).optional(),
    advertise: namedList(advertised, "Resources that restock writes to capacity and allocatable, and keeps there."),
    devicePlugins: namedList(
      devicePlugin,
      "Resources that a device plugin writes. restock sets them to 0 when the node boots or stops responding, until the plugin reports again.",
    ),
    waitFor: namedList(waitForEntry, "Resources that someone else writes. restock only waits for them."),
    draDrivers: namedList(draDriver, "DRA drivers whose devices must be in the node's ResourceSlices."),
    nodeConditions: keyedList(
      "type",
      nodeCondition,
      "Node conditions that someone else writes. restock only waits for them.",
    ),
    gate: gate.optional(),
    recovery: recovery.optional(),
  }),
  "What the selected nodes must have.",
  [
    disjoint("advertise", "devicePlugins"),
    disjoint("advertise", "waitFor"),
    disjoint("devicePlugins", "waitFor"),
    restartsNamedPlugins,
  ],
);

export type Spec = z.output<typeof specSchema>;
export type AdvertiseEntry = z.output<typeof advertised>;
export type PluginEntry = z.output<typeof devicePlugin>;
export type GateSpec = z.output<typeof gate>;
export type WhileRunning = z.output<typeof whileRunning>;
