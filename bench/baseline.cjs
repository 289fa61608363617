// The least operator that does the benchmark's job on @dot-i/k8s-operator, written as its README teaches. The library
// hands over events one at a time; to be fair to it, a policy change is sent with as many requests at once as restock's.
const { default: Operator, ResourceEventType } = require("@dot-i/k8s-operator");

const CONCURRENCY = 16;
const PATCH_OPTIONS = { headers: { "content-type": "application/strategic-merge-patch+json" } };

class Baseline extends Operator {
  nodes = new Map();
  policies = new Map();

  async init() {
    await this.watchResource("restock.dev", "v1alpha1", "noderesourcepolicies", async ({ type, meta, object }) => {
      if (type === ResourceEventType.Deleted) this.policies.delete(meta.name);
      else this.policies.set(meta.name, object.spec);
      const nodes = [...this.nodes.values()].values();
      const worker = async () => {
        for (const node of nodes) await this.reconcile(node);
      };
      await Promise.all(Array.from({ length: CONCURRENCY }, worker));
    });
    await this.watchResource("", "v1", "nodes", async ({ type, meta, object }) => {
      if (type === ResourceEventType.Deleted) return void this.nodes.delete(meta.name);
      this.nodes.set(meta.name, object);
      await this.reconcile(object);
      if (type === ResourceEventType.Added) console.error("listed a node");
    });
  }

  async reconcile({ metadata, status }) {
    const wanted = {};
    for (const { nodeSelector, advertise } of this.policies.values()) {
      if (!Object.entries(nodeSelector.matchLabels).every(([key, value]) => metadata.labels[key] === value)) continue;
      for (const { name, quantity } of advertise) {
        if (status.capacity[name] !== String(quantity) || status.allocatable[name] !== String(quantity))
          wanted[name] = String(quantity);
      }
    }
    if (Object.keys(wanted).length === 0) return;
    const body = { status: { capacity: wanted, allocatable: wanted } };
    await this.k8sApi.patchNodeStatus(
      metadata.name,
      body,
      undefined,
      undefined,
      undefined,
      undefined,
      undefined,
      PATCH_OPTIONS,
    );
    console.error("restored a resource");
  }
}

new Baseline().start();
