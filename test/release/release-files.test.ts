// The files of a release, made by the scripts that the workflow runs, in its order.
import assert from "node:assert/strict";
import { once } from "node:events";
import { appendFileSync, existsSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { basename, join } from "node:path";
import { test } from "node:test";
import { parse, parseAllDocuments } from "yaml";
import { GUARD_FLAGS, mustHelm } from "../../harness/helm.ts";
import { spawnStandIn } from "../../harness/kubelet/stand-in.ts";
import { lane, offers } from "../../harness/lanes.ts";
import { DONGLE } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { must, run, scratchFolder } from "../../harness/processes.ts";
import { cosign, kubernetes, node24, workflowLinters } from "../../harness/tools.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));
const sha256 = async (path) => (await must("sha256sum", [path])).split(" ")[0];
const { version } = readJson("package.json");
const [built, out, unpacked] = [scratchFolder(), scratchFolder(), scratchFolder()];
const script = (name, ...args) => ["scripts/with-deps.js", `scripts/release/${name}.ts`, ...args];
const step = (name, args, options = {}) => must(process.execPath, script(name, "--out", out, ...args), options);

const arch = process.arch === "x64" ? "amd64" : process.arch;
const name = `restock_${version}_linux_${arch}`;
const archive = join(out, `${name}.tar.gz`);
const plugin = join(unpacked, "kubectl-restock");

async function build() {
  await must("npm", ["run", "binary", "--", built]);
  // Light compression saves seconds.
  await step("archive", ["--from", built], { env: { ...process.env, GZIP: "-1" } });
  await must("tar", ["-xzf", archive, "-C", unpacked]);
  renameSync(join(unpacked, "restock"), plugin);
}
const [{ cluster, api, fleet }] = await Promise.all([testCluster({ crd: false, flags: GUARD_FLAGS }), build()]);

const kubectl = (...args) =>
  run(kubernetes("kubectl"), args, {
    cwd: unpacked,
    env: { PATH: unpacked, HOME: scratchFolder(), KUBECONFIG: cluster.kubeconfig },
  });

test("the binary is a kubectl plugin that needs no node on the PATH", async () => {
  await fleet.addNode("cpu-1");
  await fleet.addNode("gpu-1", { resources: { [DONGLE]: 4 } });
  await fleet.addPod("solver", "gpu-1", { nodeSelector: { hpc: "true" } });

  assert.deepEqual(await kubectl("restock", "--version"), { code: 0, stdout: `${version}\n`, stderr: "" });
  assert.equal((await kubectl("restock", "preflight", "cpu-1")).code, 0);
  assert.equal((await kubectl("restock", "preflight", "absent")).code, 2);
  const { code, stdout } = await kubectl("restock", "preflight");
  assert.match(stdout, /gpu-1 +default\/solver +NodeAffinity +certain/);
  assert.equal(code, 1);
  const discovered = await kubectl("restock", "discover");
  assert.match(discovered.stdout, /NodeResourcePolicy.*all-plugins/s);
  assert.equal(discovered.code, 0);
  await becomes(async () => (await kubectl("restock", "__complete", "--", "status", "g")).stdout, "gpu-1\n:4\n");
});

test("the binary is the stand-in too, and its unit names no script", async (t) => {
  const flags = [`--refuse-after-reimage=${DONGLE}`, `--device-plugins-dir=${scratchFolder()}`];
  const unit = await must(plugin, ["stand-in", "--print-unit", ...flags]);
  assert.ok(unit.includes(`\nExecStart=${plugin} stand-in ${flags.join(" ")}\n`), unit);
  const standIn = await spawnStandIn(flags, { command: [plugin] });
  t.after(() => standIn.stop());
  assert.deepEqual(
    standIn.logs.map(({ event }) => event),
    ["listening"],
  );
});

test("the binary loads only the system's C and C++ libraries", async () => {
  const libraries = (await must("ldd", [plugin])).trim().split("\n");
  const system = /^\s*(linux-vdso|\S*ld-linux|lib(c|m|dl|rt|pthread|atomic|gcc_s|stdc\+\+)\.so\S* => \/(usr\/)?lib)/;
  assert.deepEqual(
    libraries.filter((line) => !system.test(line)),
    [],
  );
});

test("a Node.js that is split into shared libraries is refused", async () => {
  const folder = scratchFolder();
  const { code, stderr } = await run(node24(), ["scripts/with-deps.js", "scripts/binary.ts", folder]);
  assert.match(stderr, /shared libraries.*nodejs\.org/);
  assert.deepEqual([code, readdirSync(folder)], [1, []]);
});

test("the SBOM and the licence notices name what is in the binary, and no build tool", async () => {
  const { metadata, components } = readJson(join(out, `${name}.cdx.json`));
  assert.equal(metadata.component.hashes[0].content, await sha256(plugin));
  const [node, ...libraries] = components;
  assert.deepEqual([node.name, node.version], ["node", process.versions.node]);

  const listed = libraries.map((each) => `${each.name} ${each.version}`);
  const locked = Object.entries(readJson("package-lock.json").packages).map(([path, each]) => ({
    path,
    id: `${path.split("node_modules/").at(-1)} ${each.version}`,
  }));
  // The bundler leaves the path of each CommonJS module in its output.
  const paths = new Set(readFileSync(plugin, "latin1").match(/(?<=")(node_modules\/(@[\w.-]+\/)?[\w.-]+\/)+/g));
  const seen = locked.filter(({ path }) => paths.has(`${path}/`)).map(({ id }) => id);
  assert.ok(seen.length > 5);
  for (const id of seen) assert.ok(listed.includes(id), `${id} is in the binary`);
  for (const id of listed)
    assert.ok(
      locked.some((each) => each.id === id),
      `${id} is not in the lock file`,
    );
  assert.match(listed.join("\n"), /^zod /m);
  assert.doesNotMatch(listed.join("\n"), /^(esbuild|typescript|postject|fast-check) /m);

  const notices = readFileSync(join(unpacked, "THIRD-PARTY-LICENSES.txt"), "utf8");
  assert.deepEqual(notices.match(/(?<=^=== )\S+ \S+/gm), [`node ${node.version}`, ...listed]);
  assert.match(notices, /Copyright Node\.js contributors/);
  assert.equal(readFileSync(join(unpacked, "LICENSE"), "utf8"), readFileSync("LICENSE", "utf8"));
});

const digest = `sha256:${"a".repeat(64)}`;
const hasGuard = offers("MutatingAdmissionPolicy");
/** The manifest that is meant for this cluster. */
const fitting = lane.atLeast("1.36") ? "install.yaml" : hasGuard ? "install-beta-guard.yaml" : "install-no-guard.yaml";

async function guardCheck() {
  const { checks } = JSON.parse((await restock(cluster.kubeconfig, ["check", "-o", "json"])).stdout);
  return checks.find(({ name }) => name === "guard");
}

test("the packaged chart names its image by digest, unless a user sets a tag or a mirror", async () => {
  await step("chart", [
    "--image=registry.example.com/restock",
    `--digest=${digest}`,
    "--runbooks=https://example.com/r",
  ]);
  const imagesWith = async (...flags) => {
    const args = ["template", join(out, `restock-${version}.tgz`), `--set=standIn.resources={${DONGLE}}`, ...flags];
    return (await mustHelm(undefined, args)).match(/(?<=image: ")[^"]+/g);
  };
  assert.deepEqual(await imagesWith(), Array(2).fill(`registry.example.com/restock@${digest}`));
  assert.equal((await imagesWith("--set=image.tag=mine"))[0], "registry.example.com/restock:mine");
  assert.equal((await imagesWith("--set=image.repository=mirror/restock"))[0], `mirror/restock:${version}`);
});

test("install.yaml has the guard, and there is a manifest for each kind of older cluster", async () => {
  await step("install", ["--image", "registry.example.com/restock", "--digest", digest]);
  for (const [file, version] of [
    ["install.yaml", "v1"],
    ["install-beta-guard.yaml", "v1beta1"],
    ["install-no-guard.yaml", undefined],
  ]) {
    const text = readFileSync(join(out, file), "utf8");
    assert.doesNotMatch(text, /managed-by|helm\.sh\/chart/);
    const guard = parseAllDocuments(text).filter((each) => each.get("kind").startsWith("MutatingAdmissionPolicy"));
    assert.deepEqual(
      guard.map((each) => each.get("apiVersion")),
      Array(version ? 6 : 0).fill(`admissionregistration.k8s.io/${version}`),
    );
  }
});

test("on an older cluster install.yaml installs all but the guard, and check names the file that has it", async () => {
  const { code, stderr } = await cluster.kubectl([
    "apply",
    "--validate=strict",
    "-f",
    join(out, "crd.yaml"),
    "-f",
    join(out, "install.yaml"),
  ]);
  const isOlder = fitting !== "install.yaml";
  assert.deepEqual([code, stderr.match(/no matches for kind "Mutating/g)?.length], isOlder ? [1, 6] : [0, undefined]);
  const { ok, cure } = await guardCheck();
  assert.equal(ok, !(isOlder && hasGuard));
  if (!ok) assert.match(cure, /^apply this release's install-beta-guard.yaml/);
});

test("the manifest for this cluster applies, and the controller works under its account", async (t) => {
  await cluster.mustKubectl(["apply", "--validate=strict", "-f", join(out, fitting)]);
  assert.match((await guardCheck()).message, hasGuard ? /installed and bound/ : /^off/);
  await cluster.mustKubectl(["wait", "--for=condition=Established", "crd", "--all"]);

  const pod = (await api.get("/apis/apps/v1/namespaces/restock/deployments/restock")).spec.template.spec;
  assert.equal(pod.containers[0].image, `registry.example.com/restock@${digest}`);
  const token = (await cluster.mustKubectl(["create", "token", pod.serviceAccountName, "-n", "restock"])).trim();
  await operatorFor(t, cluster, {
    kubeconfig: cluster.kubeconfigFor("restock", { credentials: { token } }),
    args: ["--leader-elect", "--leader-election-namespace=restock"],
  });
  await fleet.addNode("new");
  await fleet.addPolicy("new", { advertise: [{ name: DONGLE, quantity: 2 }] });
  await fleet.valueBecomes("new", DONGLE, "2/2");
});

test("deleting the manifest, even twice, removes restock and keeps the policies, whose CRD can be deleted afterwards", async () => {
  const { uid } = (await fleet.policy("new")).metadata;
  const deleteCrd = (...flags) => cluster.kubectl(["delete", "crd", "noderesourcepolicies.restock.dev", ...flags]);
  await becomes(async () => (await deleteCrd("--dry-run=server")).code, 1);

  // No controller manager is there to empty the namespace, so it never goes.
  const deleteAll = () =>
    cluster.mustKubectl(["delete", "--wait=false", "--ignore-not-found", "-f", join(out, fitting)]);
  await deleteAll();
  await becomes(async () => (await deleteCrd("--dry-run=server")).code, 0);
  await deleteAll();
  const left = await cluster.mustKubectl(["get", "--ignore-not-found", "-o", "name", "-f", join(out, fitting)]);
  assert.deepEqual(left.match(/^\w+/gm), ["namespace"]);
  const { annotations } = JSON.parse(
    await cluster.mustKubectl(["get", "-o", "json", "-f", join(out, "crd.yaml")]),
  ).metadata;
  assert.equal(annotations["kustomize.toolkit.fluxcd.io/prune"], "disabled");
  assert.equal((await fleet.policy("new")).metadata.uid, uid);
  await eventually(async () => (await deleteCrd()).code === 0);
});

test("only the Intel macOS binary may fail to build without stopping the release", () => {
  const { binary, publish } = parse(readFileSync(".github/workflows/release.yaml", "utf8")).jobs;
  const [, optional] = /^\$\{\{ matrix\.runner == '([\w-]+)' \}\}$/.exec(binary["continue-on-error"]);
  assert.deepEqual(
    binary.strategy.matrix.runner.filter((runner) => /macos.*intel/.test(runner)),
    [optional],
  );
  // The later steps take the archives that are there. The krew test below has only this platform's.
  assert.equal(publish.steps.find(({ uses }) => uses?.includes("download-artifact")).with.pattern, "archive-*");
});

test("the krew manifest names the archive, its checksum and its program", async () => {
  const homepage = "https://example.com/owner/restock";
  await step("krew", ["--homepage", homepage]);
  const { metadata, spec } = parse(readFileSync(join(out, "restock.yaml"), "utf8"));
  assert.deepEqual([metadata.name, spec.version], ["restock", `v${version}`]);
  assert.deepEqual(spec.platforms, [
    {
      selector: { matchLabels: { os: "linux", arch } },
      uri: `${homepage}/releases/download/v${version}/${basename(archive)}`,
      sha256: await sha256(archive),
      bin: "restock",
    },
  ]);
});

test("the signed checksums cover every file, and show a change to any", async (t) => {
  // Whatever cosign might send goes to this proxy, which lets nothing through.
  let connections = 0;
  const proxy = createServer((socket) => {
    connections++;
    socket.destroy();
  }).listen(0, "127.0.0.1");
  await once(proxy, "listening");
  t.after(() => proxy.close());
  const keys = scratchFolder();
  const address = `http://127.0.0.1:${proxy.address().port}`;
  const offline = { COSIGN_PASSWORD: "", HTTPS_PROXY: address, HTTP_PROXY: address, TUF_ROOT: keys };
  await must(cosign(), ["generate-key-pair"], { cwd: keys, env: offline });

  const files = readdirSync(out);
  await step("sign", ["--key", join(keys, "cosign.key")], { env: { ...process.env, ...offline } });
  const flags = ["--key", join(keys, "cosign.pub"), "--insecure-ignore-tlog", "--bundle=checksums.txt.sigstore.json"];
  const verify = () => run(cosign(), ["verify-blob", ...flags, "checksums.txt"], { cwd: out, env: offline });
  const check = () => run("sha256sum", ["--check", "checksums.txt"], { cwd: out, env: { PATH: process.env.PATH } });
  assert.equal((await verify()).code, 0);
  assert.equal((await check()).stdout, files.map((file) => `${file}: OK\n`).join(""));

  appendFileSync(archive, "x");
  assert.equal((await check()).code, 1);
  writeFileSync(join(out, "checksums.txt"), await must("sha256sum", files, { cwd: out }));
  assert.match((await verify()).stderr, /invalid signature/);
  assert.equal(connections, 0);
});

test("a release's notes are its entry in the changelog, and a wrong tag is refused", async () => {
  const notes = await must(process.execPath, script("notes", `v${version}`));
  assert.ok(readFileSync("CHANGELOG.md", "utf8").includes(`## ${version}\n\n${notes}`));
  assert.doesNotMatch(notes, /^## /m);
  await assert.rejects(must(process.execPath, script("notes", "v0.0.0")), /the tag is v0.0.0, but package.json has/);
});

test("the workflows pass actionlint, and run scripts that exist", async () => {
  const workflows = readdirSync(".github/workflows").map((file) => join(".github/workflows", file));
  await must("actionlint", workflows, { env: { PATH: workflowLinters() } });
  const scripts = workflows.flatMap((file) => readFileSync(file, "utf8").match(/scripts\/\S+/g) ?? []);
  assert.deepEqual(scripts.filter(existsSync), scripts);
});
