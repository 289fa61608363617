import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";
import { CRDS, LEASES } from "../../harness/api.ts";
import { CHART, GUARD_FLAGS, mustHelm, set } from "../../harness/helm.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { STAND_IN } from "../../harness/kubelet/stand-in.ts";
import { canTest } from "../../harness/lanes.ts";
import { DONGLE, GATE, GPU, recordsIn, values } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { must } from "../../harness/processes.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { buildImage, RESTOCK_IMAGE } from "../support/kubelet/image.ts";
import { withMachine } from "../support/kubelet/suite.ts";

await withMachine({ crd: false, flags: GUARD_FLAGS }, (machine) => {
  const { cluster, api, fleet } = machine;
  const release = (action, more = {}) =>
    mustHelm(cluster, [
      action,
      "restock",
      CHART,
      "--namespace=restock",
      "--wait",
      "--timeout=180s",
      ...set({ image: RESTOCK_IMAGE, ...more }),
    ]);
  const pods = async () => (await api.list("/api/v1/namespaces/restock/pods")).map(({ metadata }) => metadata.name);
  const leader = async () =>
    (await api.get(`${LEASES.replace("default", "restock")}/restock`)).spec.holderIdentity.split("_")[0];
  const footprint = async () => {
    const { metadata, spec, status } = await fleet.node(NODE);
    return [
      metadata.annotations,
      spec,
      status.capacity,
      status.allocatable,
      status.conditions.filter(({ type }) => /Extended|Restart/.test(type)),
    ];
  };

  test("the Dockerfile gives a non-root image that adds only the bundle to its base", async () => {
    const { archive, config, addedFiles } = await buildImage(cluster.folder);
    assert.equal(config.User, "65532:65532");
    assert.deepEqual(addedFiles, ["/app/THIRD-PARTY-LICENSES.txt", "/app/restock-stand-in.mjs", "/app/restock.mjs"]);
    await machine.runtime.importImage(archive);
  });

  test("helm install runs it on a gated node, under the restricted pod security level, and it repairs that node", async () => {
    await machine.reset({ flags: [`--register-with-taints=${GATE}:NoSchedule`] });
    await api.create("/api/v1/namespaces", {
      metadata: { name: "restock", labels: { "pod-security.kubernetes.io/enforce": "restricted" } },
    });
    await release("install");
    assert.equal((await pods()).length, 2);

    await fleet.addPolicy("gpu", {
      advertise: [{ name: DONGLE, quantity: 4 }],
      devicePlugins: [{ name: GPU, minimum: 0 }],
      gate: {},
    });
    await becomes(() => fleet.gated(NODE), false);
    await fleet.someoneWrites(NODE, values({ [DONGLE]: 0 }));
    await fleet.valueBecomes(NODE, DONGLE, "4/4");
    await becomes(
      () => [...new Set(cluster.writesTo(NODE).map(({ user }) => user))],
      ["system:serviceaccount:restock:restock"],
    );
  });

  test("restock check passes", async (t) => {
    const { code, stdout } = await restock(cluster.kubeconfig, ["check", "-n", "restock"]);
    const hasGuard = canTest(t, "MutatingAdmissionPolicy");
    assert.match(
      stdout,
      hasGuard ? /guard +ok +its admission policies are installed/ : /guard +ok +off; the cluster has no Mutating/,
    );
    assert.match(stdout, /label-guard +not proved +it is installed, but no node has a label in use/);
    assert.match(stdout, /taints +ok/);
    if (hasGuard) assert.match(stdout, /guard-keep-advertised +ok/);
    assert.equal(code, 0, stdout);
  });

  test("helm upgrade replaces the pods, which can run as any user, and causes no node write", async () => {
    await fleet.settle();
    const [oldPods, writes] = [await pods(), cluster.writesTo(NODE).length];
    // OpenShift gives each namespace's pods such a user, in the group 0.
    await release("upgrade", { logLevel: "debug", podSecurityContext: { runAsUser: 1000680000, runAsGroup: 0 } });
    await eventually(
      async () => (await pods()).every((name) => !oldPods.includes(name)) && (await pods()).includes(await leader()),
      { timeoutMs: 60_000 },
    );
    await fleet.settle();
    assert.equal(cluster.writesTo(NODE).length, writes);
  });

  test("a host that cannot take the stand-in says why, and does not keep helm from ending", async () => {
    // The pod mounts this machine's /etc. Only this namespace sees the cover.
    if (existsSync("/etc/systemd")) await must("mount", ["-t", "tmpfs", "tmpfs", "/etc/systemd"]);
    await api.patch("/api/v1/namespaces/restock", {
      metadata: { labels: { "pod-security.kubernetes.io/enforce": null } },
    });
    await release("upgrade", { standIn: { resources: [GPU] } });
    const { enabled, reason } = JSON.parse((await fleet.node(NODE)).metadata.annotations[STAND_IN]);
    assert.deepEqual([enabled, reason], [false, "the host has no systemd"]);
  });

  test("helm uninstall leaves the node and the policies as they were, and cleanup then leaves no trace", async () => {
    const before = await footprint();
    await mustHelm(cluster, ["uninstall", "restock", "--namespace=restock", "--wait"]);
    await becomes(pods, [], { timeoutMs: 60_000 });
    assert.deepEqual(await footprint(), before);
    assert.equal((await api.list(CRDS)).length, 1);
    assert.equal((await fleet.policy("gpu")).metadata.deletionTimestamp, undefined);

    const { code, stderr } = await restock(cluster.kubeconfig, ["cleanup", "-n", "restock", "--yes"]);
    assert.equal(code, 0, stderr);
    const node = await fleet.node(NODE);
    assert.deepEqual(recordsIn(node), []);
    assert.doesNotMatch(
      JSON.stringify(node).replaceAll(RESTOCK_IMAGE.repository, ""),
      /restock|example\.com|ExtendedResourcesReady|KubeletRestartSafe/,
    );
  });
});
