// The nodes and policies of a soak, the things that happen to them, and notes of what was done.
import { NODES } from "../api.ts";
import { GPU, valueIn, values } from "../objects.ts";
import { createMistakes, PLUGIN_ENTRIES } from "./mistakes.ts";
import { ADVERTISED, declaredFor, faultsOf, faultsOfPatch, lostFrom, PATIENT_POOL, POOLS } from "./oracle.ts";

export async function createWorld(api, fleet, { pick, between, chance }, size) {
  const quantities = { fleet: 1, red: 2, blue: 3, fickle: 4 };
  const labels = Object.keys(PLUGIN_ENTRIES);
  const notes = new Map(
    Array.from({ length: size }, (_, index) => {
      const label = labels[index % labels.length];
      return [`soak-${index}`, { poolHistory: [], marksMade: 0, label, isByPattern: PLUGIN_ENTRIES[label] === "*" }];
    }),
  );
  const faults = [];
  let fickleUndeclaredAt = Number.NEGATIVE_INFINITY;
  let isReleasing = false;
  // A new Node that has no plugin on record yet has nothing to wait for, and a gate that has opened stays so until a boot.
  const onPluginDropped = async () => {
    for (const { metadata } of await api.list(NODES))
      if (!metadata.annotations?.["restock.dev/plugins"]) notes.get(metadata.name).mayHaveOpened = true;
  };
  const mistakes = {};
  for (const label of labels) mistakes[label] = await createMistakes(fleet, pick, label, onPluginDropped);
  const mistakesOn = (name) => mistakes[notes.get(name).label];

  const advertise = (pool) =>
    Object.entries(declaredFor(pool, quantities)).map(([name, quantity]) => ({ name, quantity }));
  const notePool = (name, pool, { metadata }) => {
    notes.get(name).pool = pool;
    notes.get(name).poolHistory.push({ pool, version: Number(metadata.resourceVersion) });
  };
  async function create(name) {
    const pool = pick(POOLS);
    Object.assign(notes.get(name), {
      pluginIsLive: false,
      hasBooted: false,
      marks: [],
      mayHaveOpened: await mistakesOn(name).mayLackPlugin(),
    });
    notePool(
      name,
      pool,
      await fleet.addNode(name, { labels: { pool, soak: "true", [notes.get(name).label]: "true" } }),
    );
  }

  const happenings = {
    mistake: (name) => mistakesOn(name).makeOrUndo(),
    blink: (name) => mistakesOn(name).blink(name),
    async recreate(name) {
      await fleet.deleteNode(name);
      await create(name);
    },
    async reboot(name) {
      // The first identity is only recorded, so a boot before that is one that restock is not meant to see.
      if (!(await fleet.node(name)).metadata.annotations?.["restock.dev/plugins"]) return;
      Object.assign(notes.get(name), { pluginIsLive: false, hasBooted: true, mayHaveOpened: false });
      await fleet.reboot(name);
    },
    async startPlugin(name) {
      notes.get(name).pluginIsLive = true;
      await fleet.pluginReports(name, { [GPU]: 2 });
    },
    async relabel(name) {
      const pool = pick(POOLS);
      notePool(name, pool, await fleet.label(name, { pool }));
    },
    async zero(name) {
      // Only what restock has on record: a zero for any other name would rightly be left alone.
      const { metadata } = await fleet.node(name);
      const [resource, value] = [pick(ADVERTISED), pick([0, null, 77])];
      if (!metadata.annotations?.["restock.dev/advertised"]?.split(",").includes(resource)) return;
      const patch = {
        metadata: { resourceVersion: metadata.resourceVersion },
        status: values({ [resource]: value }),
      };
      // A count that the kubelet writes is a plugin's, and the widest pattern would rightly take it over.
      const manager = value && notes.get(name).isByPattern ? "someone" : "kubelet";
      await api
        .strategicPatch(`${NODES}/${name}/status`, patch, { manager })
        .catch((error) => error.status === 409 || Promise.reject(error));
    },
    async editPolicy() {
      const which = pick(["fleet", "red", "blue", "fickle"]);
      const wasUndeclared = !quantities.fickle;
      quantities[which] = which === "fickle" && chance(0.5) ? 0 : between(1, 9);
      if (!quantities.fickle) fickleUndeclaredAt = Number.POSITIVE_INFINITY;
      const policy = which === "fickle" ? "red" : which;
      await fleet.editPolicy(policy, { advertise: advertise(policy === "fleet" ? "none" : policy) });
      if (wasUndeclared && quantities.fickle) fickleUndeclaredAt = performance.now();
    },
    async otherWriter(name) {
      const note = notes.get(name);
      faults.push(...lostFrom(await fleet.node(name), note));
      // Few names, or restock's bounded caches of equal values would go on filling for as long as a soak lasts.
      const [added, dropped] = [
        `other.io/m${note.marksMade++ % 5}`,
        note.marks.length > 1 ? note.marks.shift() : undefined,
      ];
      note.marks.push(added);
      await fleet.editTaints(name, (taints) => [
        ...taints.filter(({ key }) => key !== dropped),
        { key: added, effect: "NoSchedule" },
      ]);
      await fleet.someoneWrites(name, {
        conditions: [{ type: added, status: "True" }, ...(dropped ? [{ type: dropped, $patch: "delete" }] : [])],
      });
    },
  };

  await fleet.addPolicy("fleet", { nodeSelector: { matchLabels: { soak: "true" } }, advertise: advertise("none") });
  await fleet.addPolicy("red", { priority: 1, advertise: advertise("red"), releaseAfterSeconds: 0 });
  await fleet.addPolicy(PATIENT_POOL, { priority: 1, advertise: advertise(PATIENT_POOL) });
  for (const name of notes.keys()) await create(name);

  return {
    happenings,
    names: [...notes.keys()],
    faults,
    undoMistakes: () => Promise.all(labels.map((label) => mistakes[label].undo())),
    judgePatch: (name, patch) =>
      faults.push(...faultsOfPatch(name, patch, notes.get(name), { fickleUndeclaredAt, isReleasing })),

    /** Says that the moves out of the patient pool were meant. `restock` runs a command. */
    release(restock) {
      isReleasing = true;
      return restock(["release", "--policy", PATIENT_POOL, "--yes"]);
    },

    /** Does what the kubelets would for live plugins, and gives what is still wrong. */
    async remainingFaults() {
      const nodes = await api.list(NODES);
      for (const node of nodes) {
        if (notes.get(node.metadata.name).pluginIsLive && valueIn(node, GPU) !== "2/2")
          await happenings.startPlugin(node.metadata.name);
      }
      return nodes.flatMap((node) => faultsOf(node, notes.get(node.metadata.name), quantities));
    },
  };
}
