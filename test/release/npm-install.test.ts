import assert from "node:assert/strict";
import { cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { DONGLE } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { must, run, scratchFolder } from "../../harness/processes.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, fleet } = await testCluster();
const { version } = JSON.parse(readFileSync("package.json", "utf8"));
const folder = scratchFolder();

// A repository of the working tree as it is, with nothing installed or built.
const repository = join(folder, "repository");
for (const file of (await must("git", ["ls-files", "--cached", "--others", "--exclude-standard"]))
  .split("\n")
  .filter(existsSync)) {
  cpSync(file, join(repository, file));
}
const git = (...args) =>
  must("git", ["-c", "user.name=test", "-c", "user.email=test@example.com", ...args], { cwd: repository });
await git("init", "--quiet");
await git("add", ".");
await git("commit", "--quiet", "--message=test");

const SOURCES = {
  git: async () => `git+file://${repository}`,
  async pack() {
    await must("npm", ["ci", "--prefer-offline", "--ignore-scripts"], { cwd: repository });
    await must("npm", ["pack", "--pack-destination", folder], { cwd: repository });
    return join(folder, `restock-${version}.tgz`);
  },
};

for (const [name, source] of Object.entries(SOURCES)) {
  test(`installed from ${name} outside the checkout, restock run does its job`, async (t) => {
    const cwd = join(folder, name);
    mkdirSync(cwd);
    writeFileSync(join(cwd, "package.json"), "{}");
    await must("npm", ["install", "--prefer-offline", await source()], { cwd });
    const program = join(cwd, "node_modules/.bin/restock");
    assert.equal(await must(program, ["--version"]), `${version}\n`);
    assert.match(await must(join(cwd, "node_modules/.bin/kubectl-restock"), ["--help"]), /preflight/);
    assert.ok(existsSync(join(cwd, "node_modules/restock/crds/noderesourcepolicies.yaml")));

    await operatorFor(t, cluster, { program });
    await fleet.addNode(name);
    await fleet.addPolicy(name, { advertise: [{ name: DONGLE, quantity: 4 }] });
    await fleet.valueBecomes(name, DONGLE, "4/4");
  });
}

test("a global install of a git URL fails at once with a line that works", async () => {
  const prefix = join(folder, "global");
  const npm = (...args) =>
    run("npm", [...args, "--loglevel=error", "--prefer-offline", `--prefix=${prefix}`], {
      cwd: folder,
      env: process.env,
    });
  const { code, stderr } = await npm("install", "--global", await SOURCES.git());
  const [, flags, url] = /Run: npm (.*) '(.*)'/.exec(stderr);
  assert.deepEqual([code, (await npm(...flags.split(" "), url)).code], [1, 0]);
  assert.equal(await must(join(prefix, "bin/restock"), ["--version"]), `${version}\n`);
});
