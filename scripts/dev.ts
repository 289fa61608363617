// npm run dev [-- FLAGS OF restock run]
// The controller from source, against a private cluster. It starts again whenever a source file is saved.
import { once } from "node:events";
import { startControlPlane } from "../harness/control-plane.ts";
import { fleetOf } from "../harness/fleet.ts";
import { GPU } from "../harness/objects.ts";
import { start, stopAll } from "../harness/processes.ts";
import { kubernetes } from "../harness/tools.ts";

const cluster = await startControlPlane({ audit: false });
const fleet = fleetOf(cluster);
for (const name of ["gpu-1", "gpu-2"]) await fleet.addNode(name, { labels: { pool: "gpu" }, resources: { [GPU]: 2 } });
await fleet.addPolicy("gpu", {
  advertise: [{ name: "example.com/dongle", quantity: 4 }],
  devicePlugins: [{ name: GPU }],
  gate: {},
});
console.log(`Two simulated nodes and a policy are up until Ctrl-C. In another terminal:

  export KUBECONFIG=${cluster.kubeconfig}
  ${kubernetes("kubectl")} get nrp
  npx tsx src/cli/main.ts status
`);

const flags = [
  `--kubeconfig=${cluster.kubeconfigFor("restock")}`,
  "--log-level=debug",
  "--metrics-bind-address=127.0.0.1:0",
  "--health-probe-bind-address=127.0.0.1:0",
  ...process.argv.slice(2),
];
const nodeFlags = ["--import=tsx", "--enable-source-maps", "--watch", "--watch-preserve-output"];
const watcher = start(process.execPath, [...nodeFlags, "src/cli/main.ts", "run", ...flags], {
  stdio: "inherit",
  detached: true,
});
// The watcher's own child would outlive a watcher that is killed, so the whole group goes.
process.prependListener("exit", () => process.kill(-watcher.pid, "SIGKILL"));
await once(watcher, "exit");
await stopAll();
