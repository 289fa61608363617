// Whatever happens to the stand-in, and whenever a real plugin comes, the kubelet starts and the plugin ends up serving.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { before, test } from "node:test";
import { PLUGIN_FOLDER, startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnce } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { PLUGIN_KINDS } from "../../harness/kubelet/plugin-kinds.ts";
import { admittingOnceListed, reportOn, standInFor } from "../../harness/kubelet/stand-in.ts";
import { hasExited, stop } from "../../harness/processes.ts";
import { eventually } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const CHECKPOINT = join(PLUGIN_FOLDER, "kubelet_internal_checkpoint");
const KINDS = Object.keys(PLUGIN_KINDS);
const resourceOf = (kind) => `example.com/${kind}`;
const oneOfEach = Object.fromEntries(KINDS.map((kind) => [resourceOf(kind), 1]));

await withMachine({}, (machine) => {
  const { fleet } = machine;
  let checkpoint = null;
  /** Each boot's plugins have a new number of devices, so that a count on the Node can only be theirs. */
  let devices = 1;

  before(async () => {
    await machine.reset();
    for (const kind of KINDS) await startDevicePlugin(resourceOf(kind), devices);
    for (const kind of KINDS) await fleet.valueBecomes(NODE, resourceOf(kind), "1/1");
    await Promise.all([machine.runPod("holder", { requests: oneOfEach }), machine.addPod("other", { nodeName: NODE })]);
    checkpoint = readFileSync(CHECKPOINT);
  });

  async function boot(t, saved = checkpoint) {
    await machine.powerOff();
    writeFileSync(CHECKPOINT, saved);
    devices += 1;
    return standInFor(t, machine, { resources: ["example.com/*"] });
  }

  async function startPlugins(t, kinds = KINDS) {
    const plugins = await Promise.all(kinds.map((kind) => PLUGIN_KINDS[kind](resourceOf(kind), devices)));
    t.after(() => Promise.all(plugins.map((plugin) => plugin.stop())));
    return plugins;
  }

  async function countsAppear(kinds = KINDS) {
    for (const kind of kinds) await fleet.valueBecomes(NODE, resourceOf(kind), `${devices}/${devices}`);
  }

  /** Only a plugin that the kubelet is connected to can allocate a device. */
  async function assertAllServe() {
    await countsAppear();
    const name = `new-${devices}`;
    await machine.runPod(name, { requests: oneOfEach });
    await countsAppear();
    await fleet.deletePod(name);
  }

  /** Starts a kubelet, and runs `meanwhile` once it has the stand-in's lists and before it admits any pod. */
  async function duringTurn(t, standIn, meanwhile) {
    let isOver = false;
    const settings = await admittingOnce(t, machine, () => isOver);
    const listed = eventually(() => standIn.all("list-sent").length >= KINDS.length);
    await Promise.all([machine.startKubelet(settings), listed.then(meanwhile).finally(() => (isOver = true))]);
  }

  test("a kubelet crashes as it starts, the next is answered too, and plugins that come after the turn serve", async (t) => {
    const standIn = await boot(t);
    let hasCrashed = false;
    const kubelet = machine.spawnKubelet(await admittingOnce(t, machine, () => hasCrashed));
    await eventually(() => standIn.all("list-sent").length === KINDS.length);
    await stop(kubelet, "SIGKILL");
    hasCrashed = true;
    await standIn.logged("kubelet-gone");

    await machine.startKubelet(await admittingOnceListed(t, machine, standIn, 2 * KINDS.length));
    await standIn.logged("left");
    for (const kind of KINDS) await fleet.valueBecomes(NODE, resourceOf(kind), "1/0");
    await startPlugins(t);
    assert.equal(await standIn.exited(), 0);
    await assertAllServe();
    assert.deepEqual(machine.denied(), []);
    await fleet.deletePod("holder");
  });

  test("plugins that listen before the kubelet serve, and the stand-in registers nothing", async (t) => {
    const standIn = await boot(t);
    await startPlugins(t);
    assert.match((await standIn.logged("stood-aside")).reason, /a device plugin is already listening/);
    await machine.startKubelet();
    assert.equal(await standIn.exited(), 0);
    await assertAllServe();
    assert.deepEqual((await reportOn(machine)).registered, []);
  });

  // The stand-in finds the first two kinds in one folder, and the third in another. Each folder must do by itself.
  for (const first of [["watcher", "poller"], ["registry"]]) {
    test(`plugins that come during the turn serve, and the stand-in stays connected (first: ${first})`, async (t) => {
      const standIn = await boot(t);
      await duringTurn(t, standIn, async () => {
        const sockets = (await startPlugins(t, first)).map(({ socket }) => socket);
        assert.ok(sockets.includes((await standIn.logged("silent")).socket));
        await startPlugins(
          t,
          KINDS.filter((kind) => !first.includes(kind)),
        );
      });
      await assertAllServe();
      assert.equal((await reportOn(machine)).registered.length, KINDS.length);
      assert.deepEqual([standIn.all("left"), hasExited(standIn.child)], [[], false]);
      await machine.stopKubelet();
      assert.equal(await standIn.exited(), 0);
    });
  }

  const KILLS = {
    async "while it waits for the kubelet"(_, standIn) {
      await standIn.stop();
      await machine.startKubelet();
    },
    "while it is connected": (t, standIn) => duringTurn(t, standIn, () => standIn.stop()),
    // This can cut that plugin off, so it is started again afterwards.
    "while it is silent beside a plugin": (t, standIn) =>
      duringTurn(t, standIn, async () => {
        const [plugin] = await startPlugins(t, ["poller"]);
        await standIn.logged("silent");
        await standIn.stop();
        await plugin.stop();
      }),
    async "after it has left"(t, standIn) {
      await machine.startKubelet(await admittingOnceListed(t, machine, standIn, KINDS.length));
      await standIn.logged("left");
      await standIn.stop();
    },
  };
  for (const [step, kill] of Object.entries(KILLS)) {
    test(`the stand-in is killed ${step}: the kubelet starts, and takes the plugins`, async (t) => {
      const standIn = await boot(t);
      await standIn.logged("listening");
      await kill(t, standIn);
      // The kubelet has dealt with the hang-up.
      await eventually(async () => /^absent|\/0$/.test(await fleet.value(NODE, resourceOf("watcher"))));
      await startPlugins(t);
      await countsAppear();
    });
  }

  // The unit tests have the other reasons to stand aside. The kubelet plays no part in them: the stand-in ends first.
  test("with a corrupt checkpoint the stand-in says so, and the kubelet starts and takes the plugins", async (t) => {
    const standIn = await boot(t, checkpoint.subarray(0, 100));
    assert.match((await standIn.logged("stood-aside")).reason, /is corrupt/);
    assert.equal(await standIn.exited(), 0);
    await machine.startKubelet();
    await startPlugins(t);
    await countsAppear();
    assert.deepEqual((await reportOn(machine)).registered, []);
  });
});
