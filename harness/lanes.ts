// The Kubernetes that a run uses. RESTOCK_TEST_KUBERNETES names a version, or the lane `next`.
export const DEFAULT_LANE = "1.34.3";
export const LANES = ["1.30.3", "1.31.4", "1.32.3", "1.33.4", DEFAULT_LANE, "next"];

/**
 * Off in 1.34, and on in a later release. conda-forge has no later release, so these stand in for one. Gates for
 * storage, certificates, autoscaling and cgroups are left out: restock sees nothing of them.
 */
const NEXT_GATES = [
  // 1.35
  "ClearingNominatedNodeNameAfterBinding",
  "ContainerRestartRules",
  "DeploymentReplicaSetTerminatingReplicas",
  "EnvFiles",
  "HostnameOverride",
  "KubeletCrashLoopBackOffMax",
  "KubeletEnsureSecretPulledImages",
  "NominatedNodeNameForExpectation",
  "PodTopologyLabelsAdmission",
  // 1.36
  "DRAConsumableCapacity",
  "DRADeviceBindingConditions",
  "DRADeviceTaints",
  "DRAExtendedResource",
  "DRAPartitionableDevices",
  "MutatingAdmissionPolicy",
  "RelaxedServiceNameValidation",
  "ResourceHealthStatus",
  "StrictIPCIDRValidation",
  "WatchCacheInitializationPostStartHook",
  // 1.37
  "ConcurrentWatchObjectDecode",
];

/** On in 1.34. An older lane turns them on where it has them, so that their tests run there too. */
const OLDER_GATES = ["DynamicResourceAllocation", "PodLevelResources"];

const name = process.env.RESTOCK_TEST_KUBERNETES || DEFAULT_LANE;
const version = name === "next" ? DEFAULT_LANE : name;
if (!/^1\.\d+\.\d+$/.test(version)) throw new Error(`RESTOCK_TEST_KUBERNETES is ${name}; try ${LANES.join(", ")}`);
const atLeast = (other) => version.localeCompare(other, "en", { numeric: true }) >= 0;

export const DRA_API = `resource.k8s.io/${atLeast("1.34") ? "v1" : "v1beta1"}`;

/** The gates that a test may ask for: the first release with each in a form that restock reads, and its API. */
const FEATURES = {
  ResourceHealthStatus: { since: "1.31" },
  SupplementalGroupsPolicy: { since: "1.31" },
  DynamicResourceAllocation: { since: "1.32", api: DRA_API },
  KubeletCrashLoopBackOffMax: { since: "1.32" },
  PodLevelResources: { since: "1.32" },
  // Without this API the scheduler waits for it for ever, and schedules nothing.
  DRADeviceTaints: { since: "1.33", api: "resource.k8s.io/v1alpha3" },
  DRAExtendedResource: { since: "1.34" },
  MutatingAdmissionPolicy: { since: "1.34", api: "admissionregistration.k8s.io/v1beta1" },
};

/** Whether this lane's version has the feature, be it on or off. */
export const offers = (gate) => atLeast(FEATURES[gate].since);

const gateFlag = (gate, on) => `--feature-gates=${gate}=${on}`;
const apiFlags = (gate, on) => (FEATURES[gate]?.api ? [`--runtime-config=${FEATURES[gate].api}=${on}`] : []);

/** Flags that turn a feature on or off, whatever the lane does; none where the version lacks it. */
export const kubeletFlagsFor = (gate, on = true) => (offers(gate) ? [gateFlag(gate, on)] : []);
export const serverFlagsFor = (gate, on = true) => (offers(gate) ? [gateFlag(gate, on), ...apiFlags(gate, on)] : []);

const lacking = (gate) => `Kubernetes ${version} has no ${gate} that restock can use`;

/** The options of a test that can do nothing without the feature. */
export const needs = (gate) => ({ skip: !offers(gate) && `WARNING: skipped, as ${lacking(gate)}` });

/** Whether to run the part of a test that needs the feature. Warns if not. */
export function canTest(t, gate) {
  if (!offers(gate)) t.diagnostic(`WARNING: partly skipped, as ${lacking(gate)}`);
  return offers(gate);
}

const gates = name === "next" ? NEXT_GATES : atLeast("1.34") ? [] : OLDER_GATES.filter(offers);

export const lane = {
  name,
  version,
  minor: Number(version.split(".")[1]),
  /** Takes `1.33` or `1.33.6`. */
  atLeast,
  gates,
  /** For the API server, the scheduler, the controller manager and the kubelet alike. */
  flags: gates.map((gate) => gateFlag(gate, true)),
  /** For the API server, besides those. */
  apiFlags: gates.flatMap((gate) => apiFlags(gate, true)),
};
