// Turns a pod's description into a Pod whose containers write down, at each start, which devices they were given.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { NODE_NAME as NODE } from "../kubelet/isolation.ts";
import { container, GPU, podObject, requiring } from "../objects.ts";

/** Not the containers' logs, which the kubelet deletes along with old containers. */
const RECORDS = "/var/lib/trial";
const SLEEP = "exec /bin/busybox sleep 86400";

export const asksForDevice = ({ requests }) => GPU in requests;

/** The kubelet puts the node's name after a static pod's. */
export const nameInCluster = ({ name, rank }) => (rank === "static" ? `${name}-${NODE}` : name);

function script(pod, each) {
  const file = (name, kind) => `/records/${pod.name}.${name}.${kind}`;
  const crashed = file(each.name, "crashed");
  // A sidecar that ends before the kubelet has seen it run keeps the main container from ever starting.
  const crash =
    each.role === "sidecar"
      ? `until [ -e ${file("main", "starts")} ]; do /bin/busybox sleep 0.3; done; exit 1`
      : "exit 1";
  const rest = {
    runs: SLEEP,
    finishes: "exit 0",
    restarts: `[ -e ${crashed} ] && echo > ${file(each.name, "recovered")} && ${SLEEP}; echo > ${crashed}; ${crash}`,
    "crash-loops": crash,
    "exits-without-device": asksForDevice(each) ? `[ -n "$TEST_DEVICE" ] && ${SLEEP}; exit 1` : SLEEP,
  };
  return `echo "$TEST_DEVICE_IDS" >> ${file(each.name, "starts")}; ${rest[each.does]}`;
}

function containerOf(pod, each) {
  const { name, role, requests, port } = each;
  return container(name, requests, {
    command: ["/bin/busybox", "sh", "-c", script(pod, each)],
    volumeMounts: [{ name: "records", mountPath: "/records" }],
    ...(role === "sidecar" && { restartPolicy: "Always" }),
    ...(port && {
      ports: [{ containerPort: port.number, hostPort: port.number, protocol: port.protocol, hostIP: port.hostIP }],
    }),
  });
}

function restartPolicyOf({ runsOnce, containers }) {
  if (runsOnce) return "Never";
  return containers.some(({ role, does }) => role === "main" && does === "finishes") ? "OnFailure" : "Always";
}

export function manifestOf(pod) {
  const { name, rank, containers, nodeSelector, terms, toleration } = pod;
  const built = (isWanted) => containers.filter(isWanted).map((each) => containerOf(pod, each));
  return podObject(name, {
    nodeName: NODE,
    hostNetwork: true,
    restartPolicy: restartPolicyOf(pod),
    initContainers: built(({ role }) => role !== "main"),
    containers: built(({ role }) => role === "main"),
    volumes: [{ name: "records", hostPath: { path: RECORDS } }],
    nodeSelector,
    affinity: terms && requiring(...terms),
    tolerations: [toleration],
    priorityClassName: rank === "static" ? undefined : rank,
  });
}

/** For each start of the container in this boot, the names of its devices. */
export function startsOf(pod, { name }) {
  const file = join(RECORDS, `${pod.name}.${name}.starts`);
  const lines = existsSync(file) ? readFileSync(file, "utf8").split("\n").slice(0, -1) : [];
  return lines.map((line) => line.split(",").filter(Boolean));
}

/** Whether a container that `restarts` is past its one crash. */
export const hasRecovered = (pod, { name }) => existsSync(join(RECORDS, `${pod.name}.${name}.recovered`));

export function forgetStarts() {
  for (const file of readdirSync(RECORDS)) if (file.endsWith(".starts")) rmSync(join(RECORDS, file));
}

export function forgetAllRecords() {
  rmSync(RECORDS, { recursive: true, force: true });
  mkdirSync(RECORDS);
}
