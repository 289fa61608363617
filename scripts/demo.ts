// npm run demo [-- --keep]
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { parse } from "yaml";
import { NODES } from "../harness/api.ts";
import { startControlPlane } from "../harness/control-plane.ts";
import { fleetOf } from "../harness/fleet.ts";
import { conditionIn, GATE, isGated, valueIn, values } from "../harness/objects.ts";
import { restock, startOperator } from "../harness/operator.ts";
import { stopAll } from "../harness/processes.ts";
import { kubernetes } from "../harness/tools.ts";
import { eventually } from "../harness/wait.ts";

const GPU = "nvidia.com/gpu";
const LICENCE = "example.com/licence";
const labels = { "kubernetes.io/os": "linux", pool: "gpu", "nvidia.com/gpu.count": "2", hpc: "true" };

const say = (text = "") => console.log(text);
const indented = (text) => say(text.trimEnd().replace(/^(?=.)/gm, "   "));

/** Makes a change, and prints the node as the change left it and as restock left it, with the time in between. */
async function showRepair(api, name, change, describe, isRepaired) {
  const seen = [];
  const stopWatching = await api.watch(
    NODES,
    ({ object }) => object.metadata.name === name && seen.push({ node: object, at: performance.now() }),
  );
  const startedAt = performance.now();
  const changed = await change();
  const isLater = ({ metadata }) => Number(metadata.resourceVersion) > Number(changed.metadata.resourceVersion);
  const repair = await eventually(() => seen.find(({ node }) => isLater(node) && isRepaired(node)));
  stopWatching();
  indented(
    `before  ${describe(changed)}\nafter   ${describe(repair.node)}   (${Math.round(repair.at - startedAt)} ms)`,
  );
}

/** What the chart installs with labelGuard.action=Warn. The demo has no Helm. */
async function installLabelGuard(api) {
  const group = "/apis/admissionregistration.k8s.io/v1";
  const metadata = { name: "restock-warn-labels-in-use" };
  const spec = parse(readFileSync("charts/restock/files/label-guard.yaml", "utf8"));
  await api.create(`${group}/validatingadmissionpolicies`, { metadata, spec });
  await api.create(`${group}/validatingadmissionpolicybindings`, {
    metadata,
    spec: { policyName: metadata.name, validationActions: ["Warn"] },
  });
}

async function demo({ keep }) {
  await import("./build.js");
  say("Starting a private etcd and kube-apiserver. They and restock are real; the nodes are simulated:");
  say("this script writes to them what a kubelet would. Values are capacity/allocatable.");
  const cluster = await startControlPlane({ audit: false, crd: false });
  const { api } = cluster;
  const fleet = fleetOf(cluster);
  const names = ["gpu-1", "gpu-2"];
  const patchIn = { manager: "kubectl-patch" };
  for (const name of names) {
    await fleet.addNode(name, { labels, resources: { [GPU]: 2 } });
    await api.strategicPatch(`${NODES}/${name}/status`, { status: values({ [LICENCE]: 4 }) }, patchIn);
    await fleet.untaint(name, "node.kubernetes.io/not-ready");
  }
  await fleet.addPod("week-old-job", "gpu-1", { nodeSelector: { hpc: "true" } });
  await fleet.addPod("training", "gpu-2", { requests: { [GPU]: 1 } });
  const show = async (args, typed = args.join(" "), options = {}) => {
    const { code, stdout, stderr } = await restock(cluster.kubeconfig, args, options);
    if (code > 1) throw new Error(`restock ${typed} failed: ${stderr}`);
    indented(`$ restock ${typed}\n${stdout}${stderr}`);
    return stdout;
  };
  const allReady = (policy) => fleet.statusOf(policy, ({ readyNodes }) => readyNodes === names.length);

  say("\n1. See what a reboot would cost. This changes nothing.");
  await show(["preflight", "--event", "reboot"]);
  await fleet.deletePod("training");

  say(
    "\n2. Install restock, as Helm would. The stand-in keeps such pods, but it needs a real node, so it is left out.",
  );
  await cluster.installCrd();
  await installLabelGuard(api);
  await startOperator(cluster, { args: ["--leader-elect"] });

  say("\n3. Apply all-plugins.");
  const apply = ["apply", "-f", "examples/all-plugins.yaml"];
  indented(`$ kubectl ${apply.join(" ")}\n${await cluster.mustKubectl(apply)}`);
  await allReady("all-plugins");
  await show(["status"]);
  indented("These nodes also have licences that someone patched in. discover writes the policy for those.");
  const discovered = await show(["discover"], "discover | tee /dev/stderr | kubectl apply -f -");
  await cluster.mustKubectl(["apply", "-f", "-"], { input: discovered });
  indented("The demo also gives all-plugins a gate, which is the optional taint.");
  await fleet.editPolicy("all-plugins", { gate: {} });
  for (const policy of ["gpu", "all-plugins"]) await allReady(policy);

  say("\n4. After a reimage, gpu-2 still shows its GPUs. restock sets them to 0, so that no pod starts without one.");
  const gpus = (node) => `${GPU} ${valueIn(node, GPU)}, ${isGated(node) ? `tainted ${GATE}` : "no taint"}`;
  const reimage = () => fleet.kubeletWrites("gpu-2", { nodeInfo: { bootID: randomUUID(), machineID: randomUUID() } });
  await showRepair(api, "gpu-2", reimage, gpus, isGated);
  indented("The GPU plugin registers, and restock lifts the taint.");
  const register = () => fleet.pluginReports("gpu-2", { [GPU]: 2 });
  await showRepair(api, "gpu-2", register, gpus, (node) => !isGated(node));

  say("\n5. gpu-2 is recreated, and forgets its licences. restock restores them.");
  await fleet.deleteNode("gpu-2");
  const licences = (node) => `${LICENCE} ${valueIn(node, LICENCE)}`;
  const recreate = () => fleet.addNode("gpu-2", { labels, resources: { [GPU]: 2 } });
  await showRepair(api, "gpu-2", recreate, licences, (node) => valueIn(node, LICENCE) === "4/4");
  await fleet.untaint("gpu-2", "node.kubernetes.io/not-ready");

  say(
    "\n6. Someone removes a label that a week-old job needs, so a kubelet restart would kill it. restock warns at once.",
  );
  const removal = ["label", "node", "gpu-1", "hpc-"];
  await eventually(async () => (await cluster.kubectl([...removal, "--dry-run=server"])).stderr !== "");
  async function removeLabel() {
    const { stdout, stderr } = await cluster.kubectl([...removal, "--output=json"]);
    indented(`$ kubectl ${removal.join(" ")}\n${stderr}`);
    return JSON.parse(stdout);
  }
  const safety = (node) => conditionIn(node, "KubeletRestartSafe");
  const warning = (node) => `KubeletRestartSafe ${safety(node).status}: ${safety(node).message}`;
  await showRepair(api, "gpu-1", removeLabel, warning, (node) => safety(node).status === "False");
  await show(["preflight", "gpu-1"]);
  indented("The label is put back.");
  const putBack = () => fleet.label("gpu-1", { hpc: "true" });
  await showRepair(api, "gpu-1", putBack, warning, (node) => safety(node).status === "True");

  say("\n7. A typo in the selector takes every node out of the policy. That costs nothing for an hour.");
  async function select(pool) {
    const patch = JSON.stringify({ spec: { nodeSelector: { matchLabels: { pool } } } });
    const stdout = await cluster.mustKubectl(["patch", "nrp", "gpu", "--type=merge", "-p", patch]);
    indented(`$ kubectl patch nrp gpu --type=merge -p '${patch}'\n${stdout}`);
    await fleet.settle();
    await show(["status"]);
    for (const node of await api.list(NODES)) indented(`${node.metadata.name} has ${licences(node)}, ${gpus(node)}`);
  }
  await select("gpi");
  say("\n8. Fixing the typo clears the warning.");
  await select("gpu");

  if (!keep) return stopAll().then(() => process.exit(0));
  say("\nThe cluster and restock stay up until Ctrl-C. In another terminal:\n");
  indented(`export KUBECONFIG=${cluster.kubeconfig}\n${kubernetes("kubectl")} get nrp\nnode dist/restock.js status`);
}

try {
  await demo(parseArgs({ options: { keep: { type: "boolean" } } }).values);
} catch (error) {
  console.error(`error: ${error.message}`);
  await stopAll();
  process.exit(1);
}
