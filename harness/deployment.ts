// Stands in for the controller manager and the kubelets that would run the chart's Deployment.
import { ignore } from "./api.ts";
import { startOperator } from "./operator.ts";

/**
 * Keeps as many controllers running as the Deployment asks for, with its arguments and under its service account, and
 * reports them in its status. Gives a function that ends this.
 */
export async function runDeployment(cluster, namespace) {
  const { api } = cluster;
  const deployments = `/apis/apps/v1/namespaces/${namespace}/deployments`;
  const replicas = [];

  async function startReplica({ serviceAccountName, containers }) {
    const account = `/api/v1/namespaces/${namespace}/serviceaccounts/${serviceAccountName}`;
    const { status } = await api.create(`${account}/token`, { spec: {} });
    const kubeconfig = cluster.kubeconfigFor(serviceAccountName, { credentials: { token: status.token } });
    return startOperator(cluster, { kubeconfig, args: containers[0].args.slice(1) });
  }

  async function follow({ type, object: { metadata, spec, status } }) {
    const count = type === "DELETED" ? 0 : spec.replicas;
    await Promise.all(replicas.splice(count).map((replica) => replica.stop()));
    while (replicas.length < count) replicas.push(await startReplica(spec.template.spec));
    if (type === "DELETED" || status.observedGeneration === metadata.generation) return;
    const report = {
      observedGeneration: metadata.generation,
      replicas: count,
      updatedReplicas: count,
      readyReplicas: count,
      availableReplicas: count,
      conditions: [
        { type: "Available", status: "True" },
        { type: "Progressing", status: "True", reason: "NewReplicaSetAvailable" },
      ],
    };
    await api.patch(`${deployments}/${metadata.name}/status`, { status: report }).catch(ignore(404));
  }

  let work = Promise.resolve();
  // The nodes are simulated, so a DaemonSet is only said to be rolled out.
  const daemonSets = `/apis/apps/v1/namespaces/${namespace}/daemonsets`;
  const counts = [
    "desiredNumberScheduled",
    "currentNumberScheduled",
    "updatedNumberScheduled",
    "numberReady",
    "numberAvailable",
  ];
  const rollOut = ({ object: { metadata } }) => {
    const status = { observedGeneration: metadata.generation, ...Object.fromEntries(counts.map((name) => [name, 1])) };
    return api.patch(`${daemonSets}/${metadata.name}/status`, { status }).catch(ignore(404));
  };
  const ends = await Promise.all([
    api.watch(deployments, (event) => (work = work.then(() => follow(event)))),
    api.watch(daemonSets, rollOut),
  ]);
  return () => ends.map((end) => end());
}
