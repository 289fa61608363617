// Whatever happens to the stand-in, and whenever a real plugin comes, the kubelet starts and the plugin ends up serving.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { before, test } from "node:test";
import { devicePlugin, PLUGIN_FOLDER, startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnce } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { PLUGIN_KINDS } from "../../harness/kubelet/plugin-kinds.ts";
import { admittingOnceListed, reportOn, STAND_IN, standInFor } from "../../harness/kubelet/stand-in.ts";
import { hasExited, stop } from "../../harness/processes.ts";
import { eventually } from "../../harness/wait.ts";
import { isListening } from "../../src/stand-in/sockets.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const CHECKPOINT = join(PLUGIN_FOLDER, "kubelet_internal_checkpoint");
const KINDS = Object.keys(PLUGIN_KINDS);
const resourceOf = (kind) => `example.com/${kind}`;
const FUSE = "example.org/fuse";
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

  /** An unrelated plugin, which must end up serving too. */
  async function startOther(t, kind = "watcher") {
    const other = await PLUGIN_KINDS[kind](FUSE, devices);
    t.after(() => other.stop());
  }
  const otherServes = () => fleet.valueBecomes(NODE, FUSE, `${devices}/${devices}`);

  async function hasHungUp(standIn, turns = 1) {
    await standIn.loggedTimes("hung-up", turns * KINDS.length);
    for (const name of [...KINDS.map(resourceOf), STAND_IN]) await fleet.valueBecomes(NODE, name, "1/0");
  }

  for (const [moment, kind] of [
    ["before the kubelet", "poller"],
    ["before the kubelet", "registry"],
    ["during the turn", "watcher"],
    ["after the turn", "watcher"],
  ])
    test(`an unrelated ${kind} plugin that comes ${moment} makes no difference, at two starts of the kubelet`, async (t) => {
      const standIn = await boot(t);
      const at = (now) => moment === now && startOther(t, kind);
      await at("before the kubelet");
      await duringTurn(t, standIn, () => at("during the turn"));
      await hasHungUp(standIn);
      await at("after the turn");
      await otherServes();

      await machine.stopKubelet();
      await machine.startKubelet(await admittingOnceListed(t, machine, standIn, 2 * KINDS.length));
      await hasHungUp(standIn, 2);
      await startPlugins(t);
      assert.equal(await standIn.exited(), 0);
      await assertAllServe();
      await otherServes();
      assert.deepEqual(machine.denied(), []);
    });

  test("a kubelet crashes as it starts, the next is answered too, and plugins that come after the turn serve", async (t) => {
    const standIn = await boot(t);
    let hasCrashed = false;
    const kubelet = machine.spawnKubelet(await admittingOnce(t, machine, () => hasCrashed));
    await standIn.loggedTimes("list-sent", KINDS.length);
    await stop(kubelet, "SIGKILL");
    hasCrashed = true;
    await standIn.logged("kubelet-gone");

    await machine.startKubelet(await admittingOnceListed(t, machine, standIn, 2 * KINDS.length));
    await hasHungUp(standIn);
    await startPlugins(t);
    assert.equal(await standIn.exited(), 0);
    await assertAllServe();
    assert.deepEqual(machine.denied(), []);
    await fleet.deletePod("holder");
  });

  test("plugins that listen before the kubelet serve, also after its next start", async (t) => {
    const standIn = await boot(t);
    await Promise.all([startPlugins(t), startOther(t)]);
    await machine.startKubelet();
    await assertAllServe();
    await machine.restartKubelet();
    await assertAllServe();
    await otherServes();
    assert.equal(await standIn.exited(), 0);
  });

  test("plugins that register just ahead of a registration that is on its way serve", async (t) => {
    const standIn = await boot(t);
    let isOver = false;
    standIn.child.kill("SIGSTOP");
    const kubelet = machine.spawnKubelet(await admittingOnce(t, machine, () => isOver));
    await eventually(() => isListening(join(PLUGIN_FOLDER, "kubelet.sock")));
    kubelet.kill("SIGSTOP");
    standIn.child.kill("SIGCONT");
    await standIn.loggedTimes("registering", KINDS.length);
    standIn.child.kill("SIGSTOP");
    kubelet.kill("SIGCONT");
    await Promise.all([startPlugins(t), startOther(t)]);
    await countsAppear();
    standIn.child.kill("SIGCONT");
    await standIn.logged("silent");
    isOver = true;
    await assertAllServe();
    assert.deepEqual(standIn.all("list-sent", "hung-up"), []);
  });

  // The stand-in finds the first two kinds in one folder, and the third in another. Each folder must do by itself.
  for (const first of [["watcher", "poller"], ["registry"]]) {
    test(`plugins that come during the turn serve, and the stand-in stays until they have gone (first: ${first})`, async (t) => {
      const standIn = await boot(t);
      const plugins = [];
      await duringTurn(t, standIn, async () => {
        plugins.push(...(await startPlugins(t, first)));
        await standIn.loggedTimes("plugin-back", first.length);
        await startOther(t);
        const rest = KINDS.filter((kind) => !first.includes(kind));
        plugins.push(...(await startPlugins(t, rest)));
        await standIn.logged("silent");
      });
      await assertAllServe();
      await fleet.valueBecomes(NODE, STAND_IN, "1/0");
      assert.equal((await reportOn(machine)).registered.length, KINDS.length);
      assert.deepEqual([standIn.all("hung-up"), hasExited(standIn.child)], [[], false]);

      const [gone, ...others] = plugins;
      await gone.stop();
      assert.equal((await standIn.logged("hung-up")).resource, resourceOf(first[0]));
      await startPlugins(t, [first[0]]);
      await assertAllServe();
      assert.deepEqual([standIn.all("hung-up").length, others.length], [1, KINDS.length - 1]);

      // It does not answer a later start for a name that its plugin has served.
      await machine.restartKubelet();
      assert.equal(await standIn.exited(), 0);
      await assertAllServe();
      assert.equal(standIn.all("registering").length, KINDS.length);
    });
  }

  for (const [what, options, isHealthy] of [
    ["sends an empty topology", { numaNodes: [] }, true],
    ["has no healthy device", {}, false],
  ])
    test(`a plugin that comes during the turn and ${what} is not cut off`, async (t) => {
      const standIn = await boot(t);
      const name = resourceOf("watcher");
      const plugin = devicePlugin(name, devices, options);
      const ids = Array.from({ length: devices }, (_, index) => `device-${index}`);
      if (!isHealthy) ids.forEach(plugin.lose);
      await duringTurn(t, standIn, plugin.register);
      // The kubelet does not account for its socket, so that may serve the other names too.
      const { undecided } = await reportOn(machine);
      assert.deepEqual(
        undecided.sort(),
        KINDS.map(resourceOf)
          .filter((each) => each !== name || !isHealthy)
          .sort(),
      );
      assert.equal(await fleet.value(NODE, STAND_IN), "1/1");
      ids.forEach(plugin.regain);
      await startPlugins(t, ["poller", "registry"]);
      await assertAllServe();
      await fleet.valueBecomes(NODE, STAND_IN, "1/0");
    });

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
        await standIn.logged("plugin-back");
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

  // The unit tests have the other reasons to stand aside.
  test("with a corrupt checkpoint the stand-in says so, and the kubelet starts and takes the plugins", async (t) => {
    const standIn = await boot(t, checkpoint.subarray(0, 100));
    await machine.startKubelet();
    assert.equal(await standIn.exited(), 0);
    assert.match((await reportOn(machine)).reason, /is corrupt/);
    await startPlugins(t);
    await countsAppear();
    assert.deepEqual((await reportOn(machine)).registered, []);
  });
});
