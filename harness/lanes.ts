// The Kubernetes that a run uses. RESTOCK_TEST_KUBERNETES names a version, or the lane `next`.
export const DEFAULT_LANE = "1.34.3";
export const LANES = ["1.30.3", "1.31.4", "1.32.3", "1.33.4", DEFAULT_LANE, "next"];

/** Off in 1.34, and on in a later release. conda-forge has no later release, so these stand in for one. */
const NEXT_GATES = ["ResourceHealthStatus", "DRAExtendedResource", "DRADeviceTaints"];

const name = process.env.RESTOCK_TEST_KUBERNETES ?? DEFAULT_LANE;
const version = name === "next" ? DEFAULT_LANE : name;
const gates = name === "next" ? NEXT_GATES : [];

export const lane = {
  name,
  version,
  minor: Number(version.split(".")[1]),
  gates,
  /** For the API server, the scheduler, the controller manager and the kubelet alike. */
  flags: gates.map((gate) => `--feature-gates=${gate}=true`),
};
