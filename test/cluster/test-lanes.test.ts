import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { featuresOf, GATES } from "../../harness/features.ts";
import { lane } from "../../harness/lanes.ts";
import { must, run, scratchFolder } from "../../harness/processes.ts";
import { kubernetes } from "../../harness/tools.ts";

test("the table of feature gates agrees with the API server in use", async () => {
  const help = await must(kubernetes("kube-apiserver"), ["--help"]);
  const listed = new Map(
    [...help.matchAll(/(\w+)=true\|false \(\w+ - default=(\w+)\)/g)].map(([, gate, on]) => [gate, on]),
  );
  assert.ok(listed.size > 20);
  // The help leaves out the gates that are stable.
  for (const [gate, { on }] of Object.entries(GATES).filter(([each]) => lane.offers(each)))
    assert.equal(listed.get(gate) ?? "true", String(lane.atLeast(on)), gate);
});

test("no flag sets a gate that is on by default, since it may be locked or gone", () => {
  const features = featuresOf("1.36.2", true);
  assert.deepEqual(
    [...features.flags, ...features.apiFlags],
    [
      "--feature-gates=ConcurrentWatchObjectDecode=true",
      "--feature-gates=DRADeviceTaintRules=true",
      "--runtime-config=resource.k8s.io/v1beta2=true",
    ],
  );
  assert.deepEqual(features.serverFlagsFor("MutatingAdmissionPolicy"), []);
  assert.equal(featuresOf("1.35.0").serverFlagsFor("MutatingAdmissionPolicy").length, 2);
});

/** What the harness makes of a folder whose programs give these versions. */
function laneWith(versions, asked = "") {
  const folder = scratchFolder();
  for (const [program, version] of Object.entries(versions))
    writeFileSync(join(folder, program), `#!/bin/sh\necho Kubernetes ${version}\n`, { mode: 0o755 });
  const script = `const { lane, TAINT_RULE_API } = await import("./harness/lanes.ts");
    console.log(lane.name, lane.version, lane.isOn("ResourceHealthStatus"), TAINT_RULE_API.split("/")[1]);`;
  return run(process.execPath, ["--import=tsx", "--input-type=module", "--eval", script], {
    env: { KUBEBUILDER_ASSETS: folder, RESTOCK_TEST_KUBERNETES: asked },
  });
}

test("the version comes from the binaries in KUBEBUILDER_ASSETS, whatever the lane is called", async () => {
  const [newer, older, next, mixed] = await Promise.all([
    laneWith({ "kube-apiserver": "v1.36.2+build", kubelet: "v1.36.2" }, "1.30.3"),
    laneWith({ "kube-apiserver": "v1.35.1" }),
    laneWith({ "kube-apiserver": "v1.35.1" }, "next"),
    laneWith({ "kube-apiserver": "v1.36.2", kubelet: "v1.34.3" }),
  ]);
  assert.deepEqual(
    [newer, older, next].map(({ stdout }) => stdout.trim()),
    ["1.36.2 1.36.2 true v1beta2", "1.35.1 1.35.1 false v1alpha3", "next 1.35.1 true v1alpha3"],
  );
  assert.match(mixed.stderr, /kube-apiserver 1.36.2 and kubelet 1.34.3/);
});
