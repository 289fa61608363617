// The program as a shell meets it: completion at a real prompt, and streams that are closed.
import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { DONGLE } from "../../harness/objects.ts";
import { BUNDLE, NO_CONFIG, restock } from "../../harness/operator.ts";
import { freePort, must, run, scratchFolder, start, stop } from "../../harness/processes.ts";
import { kubernetes, shells } from "../../harness/tools.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, fleet } = await testCluster();
for (const name of ["cpu-1", "gpu-1.example.com", "gpu-2"]) await fleet.addNode(name);
await fleet.addPod("doomed", "gpu-2", { nodeSelector: { hpc: "true" } });

const home = scratchFolder();
const bin = join(home, "bin");
mkdirSync(bin);
const install = (name, text) => writeFileSync(join(bin, name), text, { mode: 0o755 });
for (const name of ["restock", "kubectl-restock"]) install(name, `#!/bin/sh\nexec node '${BUNDLE}' "$@"\n`);
install("kubectl_complete-restock", (await restock(undefined, ["completion", "kubectl"])).stdout);
symlinkSync(kubernetes("kubectl"), join(bin, "kubectl"));
writeFileSync(join(home, "policy.yaml"), "");

// As on EKS, the context's name has characters at which bash breaks words. It is not the current one.
const config = JSON.parse(readFileSync(cluster.kubeconfig, "utf8"));
writeFileSync(
  join(home, "other config"),
  JSON.stringify({ ...config, contexts: [{ ...config.contexts[0], name: "arn:aws:me@prod" }] }),
);
writeFileSync(join(home, "config"), JSON.stringify(config));

const env = { HOME: home, PATH: [bin, shells(), process.env.PATH].join(":"), TERM: "dumb", KUBECONFIG: "/nonexistent" };

/** Starts a shell on a terminal. Gives a function that types a line and a Tab, and says what the line has become. */
async function promptOf(t, shell, setup) {
  const terminal = start("script", ["--quiet", "--command", shell, "/dev/null"], { cwd: home, env, stdio: "pipe" });
  t.after(() => stop(terminal));
  let screen = "";
  terminal.stdout.on("data", (chunk) => (screen += chunk));
  async function type(keys, awaited) {
    screen = "";
    terminal.stdin.write(keys);
    return eventually(() => awaited.exec(screen) ?? assert.fail(screen));
  }
  await type(`${setup}; PS1=rea'dy> '\n`, /ready> /);
  return async (line) => (await type(`${line}\t\x01echo got: \n`, /\ngot: (.*?)\r\n.*ready> /s))[1];
}

async function fishCompletes(line) {
  const script = "restock completion fish | source; complete -C $argv[1]";
  const { stdout, stderr } = await run("fish", ["--no-config", "-c", script, line], { cwd: home, env });
  assert.equal(stderr, "");
  return stdout.replace(/\t.*/g, "").trim();
}

// What is typed, and what its last word becomes.
const CASES = [
  ["pref", "preflight"],
  ["preflight --ev", "--event"],
  ["preflight --event reb", "reboot"],
  ["preflight --event=rei", "--event=reimage"],
  ["plan -f pol", "policy.yaml"],
  ["plan --filename=pol", "--filename=policy.yaml"],
  ["--kubeconfig ~/config status gpu-1", "gpu-1.example.com"],
  ["--kubeconfig 'other config' --context=arn:aws:me@prod probe gpu-2 g", "gpu-1.example.com"],
  // With no cluster there are no names, and no files in their place.
  ["status pol", "pol"],
];
const lastWord = (line) => line.split(" ").at(-1);

for (const [shell, setup] of [
  ["bash --norc", 'eval "$(restock completion bash)"'],
  ["zsh -f", 'bindkey -e; autoload compinit; compinit -u -D; eval "$(restock completion zsh)"'],
]) {
  test(`${shell} completes commands, flags, choices, files and nodes`, async (t) => {
    const tab = await promptOf(t, shell, setup);
    // On a busy machine a lookup can run out of time, and a user would press Tab again.
    for (const [line, expected] of CASES) await becomes(async () => lastWord(await tab(`restock ${line}`)), expected);
  });
}

test("fish completes commands, flags, choices, files and nodes", async () => {
  for (const [line, expected] of CASES)
    await becomes(() => fishCompletes(`restock ${line}`), expected === lastWord(line) ? "" : expected);
});

test("kubectl's own completion completes the plugin", async (t) => {
  const setup = `. ${shells()}/../share/bash-completion/bash_completion; . <(kubectl completion bash)`;
  const tab = await promptOf(t, "bash --norc", setup);
  for (const [line, expected] of [CASES[0], CASES[3], CASES[4], CASES[6]])
    await becomes(async () => lastWord(await tab(`kubectl restock ${line}`)), expected);
});

const completeNodes = (kubeconfig) =>
  restock(undefined, ["__complete", "--", "--kubeconfig", kubeconfig, "status", ""]);

async function serverThat(t, answer) {
  const server = createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return cluster.kubeconfigFor("limited", { cluster: { server: `http://127.0.0.1:${server.address().port}` } });
}

test("a name that no real server would accept is not offered", async (t) => {
  const names = ["$(touch x)", "a b", "a\nb", "a\u001b[2J", "`id`", "*", "--yes", ":0", "fine"];
  const rows = names.map((name) => ({ cells: [name] }));
  const kubeconfig = await serverThat(t, (_, response) => response.end(JSON.stringify({ rows })));
  await becomes(() => completeNodes(kubeconfig), { code: 0, stdout: "fine\n:4\n", stderr: "" });
});

test("a cluster that refuses or is gone, or a lookup that never ends, gives no names and no noise", async () => {
  const neverWritten = join(home, "fifo");
  await must("mkfifo", [neverWritten]);
  const kubeconfigs = [
    cluster.kubeconfigFor("limited"),
    cluster.kubeconfigFor("admin", { cluster: { server: `https://127.0.0.1:${await freePort()}` } }),
    neverWritten,
  ];
  for (const result of await Promise.all(kubeconfigs.map(completeNodes)))
    assert.deepEqual(result, { code: 0, stdout: ":4\n", stderr: "" });
});

const WITHOUT_STDERR = {
  closed: (args) => start("sh", ["-c", 'exec "$@" 2>&-', "sh", process.execPath, BUNDLE, ...args], { env: NO_CONFIG }),
  "a pipe whose reader has gone"(args) {
    const child = start(process.execPath, [BUNDLE, ...args], { env: NO_CONFIG });
    child.stderr.destroy();
    return child;
  },
};

for (const [index, [how, launch]] of Object.entries(WITHOUT_STDERR).entries()) {
  test(`with stderr ${how}, the exit codes are the same`, async () => {
    const codes = await Promise.all(
      ["cpu-1", "gpu-2", "absent", "--unknown"].map(
        async (arg) => (await once(launch(["preflight", arg, "--kubeconfig", cluster.kubeconfig]), "exit"))[0],
      ),
    );
    assert.deepEqual(codes, [0, 1, 2, 2]);
  });

  test(`with stderr ${how}, the controller works and stops with 0`, async (t) => {
    const flags = ["--metrics-bind-address=0", "--health-probe-bind-address=0"];
    const controller = launch(["run", "--kubeconfig", cluster.kubeconfigFor("restock"), ...flags]);
    t.after(() => stop(controller));
    const name = `quiet-${index}`;
    await fleet.addNode(name);
    await fleet.addPolicy(name, { advertise: [{ name: DONGLE, quantity: 4 }] });
    await fleet.valueBecomes(name, DONGLE, "4/4");
    assert.equal(await stop(controller, "SIGTERM"), 0);
  });
}
