// The stand-in's flags, and the systemd unit that it prints, as systemd itself reads it.
import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { describe, test } from "node:test";
import { GPU } from "../../harness/objects.ts";
import { BUNDLE, restock, STAND_IN_BUNDLE } from "../../harness/operator.ts";
import { run, scratchFolder } from "../../harness/processes.ts";
import { debianEnv, systemd } from "../../harness/tools.ts";

const root = systemd();

/** Has systemd load the unit beside a kubelet's. Gives its complaints, and what it made of the unit. */
async function verify(args, options = {}) {
  const printed = await restock(null, ["stand-in", "--print-unit", ...args], options);
  assert.deepEqual([printed.code, printed.stderr], [0, ""]);
  const folder = scratchFolder();
  const file = join(folder, "restock-stand-in.service");
  writeFileSync(file, printed.stdout);
  for (const name of ["kubelet", "k3s"])
    writeFileSync(join(folder, `${name}.service`), "[Service]\nExecStart=/bin/true\n");
  const env = debianEnv(root);
  const libraries = env.LD_LIBRARY_PATH.split(":").flatMap((path) => [path, join(path, "systemd")]);
  const units = [folder, join(root, "lib/systemd/system"), join(root, "usr/lib/systemd/system")];
  Object.assign(env, { LD_LIBRARY_PATH: libraries.join(":"), SYSTEMD_UNIT_PATH: units.join(":") });
  const analyze = (more) => run("systemd-analyze", ["verify", "--man=no", file], { env: { ...env, ...more } });
  assert.deepEqual(await analyze(), { code: 0, stdout: "", stderr: "" });
  return { text: printed.stdout, dump: (await analyze({ SYSTEMD_LOG_LEVEL: "debug" })).stdout };
}

test("systemd accepts the unit, and orders it before each usual kubelet", async () => {
  const { text, dump } = await verify([`--resource=${GPU}`]);
  for (const line of [
    ...["kubelet", "k3s", "k3s-agent", "rke2-agent", "k0sworker"].map((name) => new RegExp(`Before: ${name}.service`)),
    /After: bind-mount.service/,
    // Only systemd 246 and later make sure of a notification by systemd-notify.
    /Type: simple/,
    /TimeoutStartSec: infinity/,
    new RegExp(`Command Line: \\S+ ${STAND_IN_BUNDLE} stand-in`),
    /RemainAfterExit: yes/,
    /\sCPUWeight: 1000\n/,
    /CapabilityBoundingSet: *\n/,
    /ProtectSystem: strict/,
    /StateDirectory: kubelet\/device-plugins\n/,
  ])
    assert.match(dump, line);
  // A kubelet that required it would fail with it.
  assert.match(text, /\[Install\]\nWantedBy=multi-user.target\n$/);
  assert.match(text, /^RestrictAddressFamilies=AF_UNIX$/m);
});

test("paths and names stay text in the unit", async () => {
  const odd = `/srv/a b%n$HOME\${X}"'\\n; é`;
  const kubeconfig = `.${odd}\nExecStartPre=/bin/false`;
  const folder = join(scratchFolder(), "my %n $HOME");
  mkdirSync(folder);
  const program = join(folder, "restock.mjs");
  copyFileSync(BUNDLE, program);
  const flags = [
    "--resource=example.com/*",
    `--refuse-after-reimage=${GPU}`,
    `--device-plugins-dir=${odd}`,
    `--kubelet-root-dir=${odd}`,
  ];
  const { text, dump } = await verify(
    [...flags, `--kubeconfig=${kubeconfig}`, "--node-name=GPU-1", "--kubelet-unit=my-kubelet.service"],
    { program },
  );

  // systemd prints the words as a shell would take them. It turns each `$$` into `$` as it starts the program.
  const words = [.../Command Line: (.*)/.exec(dump)[1].matchAll(/"((?:\\.|[^"\\])*)"|\S+/g)].map(([bare, quoted]) =>
    (quoted?.replace(/\\(.)/g, (_, char) => (char === "n" ? "\n" : char)) ?? bare).replace(/\$(.?)/g, (_, next) =>
      next === "$" ? "$" : "EXPANDED",
    ),
  );
  assert.deepEqual(words, [
    process.execPath,
    program,
    "stand-in",
    ...flags,
    `--kubeconfig=${resolve(kubeconfig)}`,
    "--node-name=gpu-1",
  ]);
  assert.ok(dump.includes(`ReadWritePaths: -${odd}\n`), dump);
  assert.match(dump, /Before: my-kubelet.service/);
  assert.match(text, /^RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6$/m);
});

describe("a wrong flag is named", { concurrency: 2 }, () => {
  for (const [args, message] of [
    [[], /give at least one --resource or --refuse-after-reimage/],
    [["--resource=cpu"], /'cpu' is invalid. It must be an extended resource/],
    [["--resource=restock.dev/stand-in"], /That is the stand-in's own resource/],
    [["--refuse-after-reimage=example.com/*"], /It must be one resource, not a pattern/],
    [["--refuse-after-reimage=management.workload.openshift.io/cores"], /The kubelet reports this resource itself/],
    [[`--resource=${GPU}`, "--kubelet-unit=a.service\nUser=x"], /It must be a systemd service/],
    [[`--resource=${GPU}`, "--device-plugins-dir=/a\nb"], /path has a control character/],
    [[`--resource=${GPU}`, "--node-name=a b"], /It must be a node's name/],
  ])
    test(JSON.stringify(args), async () => {
      const { code, stdout, stderr } = await restock(null, ["stand-in", "--print-unit", ...args]);
      assert.deepEqual([code, stdout], [2, ""]);
      assert.match(stderr, message);
    });
});
