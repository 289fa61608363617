// The program of the chart's pod, with no capability, on real mounts that are like the hosts that cannot take it.
import assert from "node:assert/strict";
import { once } from "node:events";
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { after, test } from "node:test";
import { startControlPlane } from "../../harness/control-plane.ts";
import { fleetOf } from "../../harness/fleet.ts";
import { isolate } from "../../harness/kubelet/isolation.ts";
import { STAND_IN } from "../../harness/kubelet/stand-in.ts";
import { GPU } from "../../harness/objects.ts";
import { NO_CONFIG, restock, STAND_IN_BUNDLE } from "../../harness/operator.ts";
import { must, run, start, stop, stopAll } from "../../harness/processes.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { withRoot } from "../support/kubelet/suite.ts";

await withRoot(async () => {
  const { folder, newBootId } = isolate();
  const cluster = await startControlPlane({ folder });
  const fleet = fleetOf(cluster);
  after(() => cluster.stop().then(stopAll));
  const bootID = () => readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();
  let count = 0;

  /** A host on a disk that lasts, with a Node and the chart's pod. */
  async function newHost(t) {
    const [name, root] = [`host-${count++}`, mkdtempSync("/var/tmp/restock-")];
    const at = (path) => join(root, path);
    for (const each of ["etc/systemd/system", "pod-resources", "program"]) mkdirSync(at(each), { recursive: true });
    for (const each of ["etc/machine-id", "pod-resources/kubelet.sock"]) writeFileSync(at(each), "");
    await fleet.addNode(name, { bootID: bootID(), resources: { [GPU]: 1 } });
    const { metadata } = await fleet.addPod(name, name);
    const flags = [
      `--mounts=${root}`,
      `--pod-uid=${metadata.uid}`,
      `--node-name=${name}`,
      "--kubelet-root-dir=/data/kubelet",
    ];
    const command = [
      process.execPath,
      STAND_IN_BUNDLE,
      "stand-in",
      `--kubeconfig=${cluster.kubeconfig}`,
      `--resource=${GPU}`,
    ];
    let pod = null;
    t.after(async () => {
      await stop(pod);
      for (const each of ["etc", "program"]) await run("umount", [at(each)]);
      rmSync(root, { recursive: true });
    });
    return {
      name,
      at,
      remount: (path, options) => must("mount", ["--bind", "-o", options, at(path), at(path)]),
      /** Returns once its startup probe would pass. */
      async startPod() {
        if (pod) await stop(pod, "SIGTERM");
        pod = start("setpriv", ["--bounding-set=-all", ...command, ...flags], { env: NO_CONFIG });
        await succeeds(() => once(connect(8081, "127.0.0.1").resume(), "connect"));
      },
      coverage: async () =>
        (await restock(cluster.kubeconfig, ["status", name])).stdout.split("Protected at a reboot: ")[1],
    };
  }

  for (const [why, spoil] of Object.entries({
    "has no systemd": ({ at }) => rmSync(at("etc/systemd"), { recursive: true }),
    "/etc is read-only": ({ remount }) => remount("etc", "ro"),
    "is a link to a folder outside /etc": ({ at }) => {
      rmSync(at("etc/systemd/system"), { recursive: true });
      symlinkSync("/nix/store/units", at("etc/systemd/system"));
    },
    "/etc does not last": async ({ at }) => {
      await must("mount", ["-t", "tmpfs", "tmpfs", at("etc")]);
      mkdirSync(at("etc/systemd/system"), { recursive: true });
      writeFileSync(at("etc/machine-id"), "");
    },
    "/data/kubelet is mounted noexec": ({ remount }) => remount("program", "noexec"),
    "folder is not /data/kubelet": ({ at }) => rmSync(at("pod-resources/kubelet.sock")),
    // To the program, a denial by SELinux is this same error.
    "as SELinux does": ({ at }) => must("chmod", ["555", at("etc/systemd/system")]),
  }))
    test(`a host that cannot take it starts its pod all the same, and status says why: ${why}`, async (t) => {
      const host = await newHost(t);
      await spoil(host);
      await host.startPod();
      assert.match(await host.coverage(), new RegExp(`^0 of 1 .*${why}`, "s"));
      assert.deepEqual(readdirSync(host.at("program")), []);
    });

  test("a host is covered while its pod is there, and not after a boot at which systemd did not run the unit", async (t) => {
    const host = await newHost(t);
    await host.startPod();
    assert.match(await host.coverage(), /^1 of 1 .*covers only a crash/s);
    const version = async () => (await fleet.node(host.name)).metadata.resourceVersion;
    const before = await version();
    await host.startPod();
    assert.match(await host.coverage(), /^1 of 1/);
    assert.equal(await version(), before);

    newBootId();
    await fleet.kubeletWrites(host.name, { nodeInfo: { bootID: bootID() } });
    await host.startPod();
    assert.match(await host.coverage(), /^0 of 1 .*systemd did not run it at this boot/s);
    await fleet.deletePod(host.name);
    assert.match(await host.coverage(), /^0 of 1 .*the pod that installed it has gone/s);
  });

  test("a stand-in that was installed by hand is left in charge, with its report, until it is removed", async (t) => {
    const host = await newHost(t);
    const unit = host.at("etc/systemd/system/restock-stand-in.service");
    writeFileSync(unit, "");
    await host.startPod();
    assert.match(await host.coverage(), /installed by hand is in charge/);
    const report = {
      bootID: bootID(),
      version: "0.4.0",
      enabled: true,
      resources: [GPU],
      outcome: "installed",
      leftAt: "",
    };
    await fleet.annotate(host.name, { [STAND_IN]: JSON.stringify(report) });
    await host.startPod();
    const stored = async () => JSON.parse((await fleet.node(host.name)).metadata.annotations[STAND_IN]);
    assert.deepEqual(
      [await stored(), readdirSync(host.at("etc/systemd/system")), readdirSync(host.at("program"))],
      [report, ["restock-stand-in.service"], []],
    );

    rmSync(unit);
    await eventually(async () => (await stored()).podUID);
    await becomes(() => existsSync(host.at("program/installed")), true);
    assert.match(await host.coverage(), /^1 of 1/);
  });
});
