// The commands of docs/reboots.md that ask a kubelet. test/cluster/task-pages.test.ts runs the others.

import assert from "node:assert/strict";
import { test } from "node:test";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { reportOn, standInFor } from "../../harness/kubelet/stand-in.ts";
import { GPU } from "../../harness/objects.ts";
import { stepsOf, terminalFor } from "../../harness/pages.ts";
import { startPlugin } from "../../harness/trial/plugin.ts";
import { succeeds } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const onThisNode = (text) => text.replaceAll("gpu-1", NODE);
const [preflight, ...others] = stepsOf("docs/reboots.md")
  .filter(({ shows }) => shows)
  .map((step) => ({ command: onThisNode(step.command), shows: onThisNode(step.shows) }));

await withMachine({ crd: false }, (machine) => {
  test("the page's check passes a node with a GPU pod only while the stand-in's unit is enabled", async (t) => {
    assert.deepEqual(others, []);
    const terminal = terminalFor(machine.cluster);
    const fails = async (why) => assert.match(await terminal.take({ command: preflight.command }, [1]), why);
    await machine.reset();
    const plugin = await startPlugin(machine, { devices: 1, pluginRunsAs: "pod" });
    // The plugin's container holds a connection to this process.
    t.after(() => plugin.stop().then(() => machine.powerOff()));
    await machine.fleet.valueBecomes(NODE, GPU, "1/1");
    await machine.runPod("holder", { requests: { [GPU]: 1 } });
    await succeeds(() => fails(/holder +UnexpectedAdmissionError +certain/));

    await (await standInFor(t, machine, { resources: [GPU] })).exited();
    await fails(/the stand-in does not cover it, since it was run by hand/);

    const unit = await standInFor(t, machine, { resources: [GPU], asUnit: true });
    await reportOn(machine, ({ enabled }) => enabled);
    await terminal.take(preflight);

    unit.disable();
    assert.equal(await unit.exited(), 0);
    await fails(/disabled or removed/);
  });
});
