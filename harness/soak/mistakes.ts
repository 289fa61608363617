// The policy that people keep getting wrong. Each mistake is undone well within the default hour, so none may cost a node.
import { GPU } from "../objects.ts";
import { KEPT } from "./oracle.ts";

/** Half of the nodes have a policy that names the plugin, and half have one for every plugin. By the label that selects them. */
export const PLUGIN_ENTRIES = { gpus: GPU, plugins: "*" };

export async function createMistakes(fleet, pick, label, onPluginDropped) {
  const RIGHT = {
    nodeSelector: { matchLabels: { [label]: "true" } },
    advertise: [{ name: KEPT, quantity: 1 }],
    devicePlugins: [{ name: PLUGIN_ENTRIES[label] }],
    gate: { timeoutSeconds: 86_400, onTimeout: "Hold" },
  };
  let name = label;
  let renames = 0;
  let undo = async () => {};
  let isWrong = false;
  let hasDroppedPlugin = false;
  await fleet.addPolicy(name, RIGHT);

  const edited = async (spec) => {
    await fleet.editPolicy(name, spec);
    return () => fleet.editPolicy(name, RIGHT);
  };
  const deleted = async (nextName) => {
    await fleet.deletePolicy(name);
    name = nextName;
    return () => fleet.addPolicy(name, RIGHT);
  };
  const droppingPlugin = async (drop) => {
    await drop();
    hasDroppedPlugin = true;
    await onPluginDropped();
    return () => fleet.editPolicy(name, RIGHT);
  };
  /** Each gives the function that undoes it. */
  const kinds = [
    () => edited({ nodeSelector: { matchLabels: { [label]: "ture" } } }),
    () => edited({ advertise: null }),
    () => droppingPlugin(() => fleet.editPolicy(name, { devicePlugins: null })),
    () => deleted(name),
    () => deleted(`${label}-${++renames}`),
    async () => {
      await deleted(`${label}-${++renames}`);
      return droppingPlugin(() => fleet.addPolicy(name, { ...RIGHT, devicePlugins: undefined }));
    },
  ];

  const mistakes = {
    async undo() {
      if (isWrong) await undo();
      isWrong = false;
    },
    /** Whether restock may be acting on a policy without the plugin. */
    async mayLackPlugin() {
      if (!hasDroppedPlugin || isWrong) return hasDroppedPlugin;
      const { metadata, status } = await fleet.policy(name);
      hasDroppedPlugin = status.observedGeneration !== metadata.generation;
      return hasDroppedPlugin;
    },
    async makeOrUndo() {
      if (isWrong) return mistakes.undo();
      undo = await pick(kinds)();
      isWrong = true;
    },
    async blink(node) {
      await fleet.label(node, { [label]: null });
      await fleet.label(node, { [label]: "true" });
    },
  };
  return mistakes;
}
