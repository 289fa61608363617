// The node templates of cluster-autoscaler's providers, for `restock export cluster-autoscaler`.

import type { Strings } from "../../../model/collections.ts";
import { formatAmount } from "../../../model/quantity.ts";
import { describeRequirement } from "../../../model/selector.ts";
import { type Autoscaler, isSetOnRunningNode, type Offer } from "./query.ts";

interface Provider extends Partial<Pick<Autoscaler, "whyNotResource" | "whyNotTaint">> {
  /** What the provider calls the entries, and where they go. */
  readonly field: string;
  readonly place: string;
  resources(quantities: readonly (readonly [string, number])[]): Strings;
  /** It has no value, as the kubelet must register it. */
  taint(key: string): Strings;
}

const tags =
  (keyOf: (name: string) => string): Provider["resources"] =>
  (quantities) =>
    Object.fromEntries(quantities.map(([name, count]) => [keyOf(name), formatAmount(name, count)]));

const awsKey = (kind: string, name: string) => `k8s.io/cluster-autoscaler/node-template/${kind}/${name}`;
const whyNoAwsTag = (key: string) =>
  key.length > 128 ? "its tag's key would be over AWS's 128 characters" : undefined;

/** A tag's name may have no slash, so `_` stands for it. */
const azureKey = (kind: string, name: string) =>
  `k8s.io_cluster-autoscaler_node-template_${kind}_${name.replaceAll("_", "~2").replaceAll("/", "_")}`;

const CAPACITY = "capacity.cluster-autoscaler.kubernetes.io";

const PROVIDERS = {
  aws: {
    field: "tags",
    place: "Add these tags to each Auto Scaling group",
    resources: tags((name) => awsKey("resources", name)),
    taint: (key) => ({ [awsKey("taint", key)]: ":NoSchedule" }),
    whyNotResource: (name) => whyNoAwsTag(awsKey("resources", name)),
    whyNotTaint: (key) => whyNoAwsTag(awsKey("taint", key)),
  },
  azure: {
    field: "tags",
    place: "Add these tags to each scale set",
    resources: tags((name) => azureKey("resources", name)),
    taint: (key) => ({ [azureKey("taint", key)]: ":NoSchedule" }),
    whyNotResource: (name) =>
      name.includes("_") ? "in a resource's tag the azure provider reads both _ and ~2 as a slash" : undefined,
  },
  gce: {
    field: "autoscalerEnvVars",
    place: "Add these, as NAME=VALUE with ; between, to AUTOSCALER_ENV_VARS in the kube-env of each instance template",
    resources: (quantities) => ({
      extended_resources: quantities.map(([name, count]) => `${name}=${formatAmount(name, count)}`).join(","),
    }),
    taint: (key) => ({ node_taints: `${key}=:NoSchedule` }),
  },
  "cluster-api": {
    field: "annotations",
    place: "Add these annotations to each MachineDeployment, MachineSet or MachinePool",
    // The provider takes any name for the GPU's, and only digits for its count.
    resources: (quantities) =>
      Object.fromEntries(
        quantities.flatMap(([name, count]) => [
          [`${CAPACITY}/gpu-type`, name],
          [`${CAPACITY}/gpu-count`, String(count)],
        ]),
      ),
    taint: (key) => ({ [`${CAPACITY}/taints`]: `${key}:NoSchedule` }),
    whyNotResource: (_, { spec: { advertise = [] } }) =>
      advertise.filter(({ quantity }) => quantity !== undefined).length > 1
        ? "the annotations hold one extended resource; several go in the infrastructure template's status.capacity"
        : undefined,
  },
} satisfies Record<string, Provider>;

export type ProviderName = keyof typeof PROVIDERS;
export const PROVIDER_NAMES = Object.keys(PROVIDERS);

function template({ field, place, resources, taint }: Provider, { policy, quantities, taintKey }: Offer) {
  const nodeSelector = policy.selector.map(describeRequirement).join(",");
  const entries = { ...(quantities.size > 0 && resources([...quantities])), ...(taintKey && taint(taintKey)) };
  return {
    comments: [`${place} whose nodes all match ${nodeSelector}.`],
    body: { policy: policy.name, nodeSelector, [field]: entries },
  };
}

export function clusterAutoscaler(name: ProviderName): Autoscaler {
  const provider: Provider = PROVIDERS[name];
  const { whyNotResource = () => undefined, whyNotTaint = () => undefined } = provider;
  return {
    whyNotResource,
    whyNotTaint,
    whyNotSelector({ selector }) {
      const unseen = selector.find(({ key }) => isSetOnRunningNode(key));
      return unseen && `a node gets ${unseen.key} only once it runs, so it tells no node group from another`;
    },
    documents: (offers) =>
      offers
        .filter(({ quantities, taintKey }) => quantities.size > 0 || taintKey)
        .map((each) => template(provider, each)),
    advice: ({ quantities, taintKey }) => [
      ...(taintKey && !taintKey.startsWith("startup-taint.cluster-autoscaler.kubernetes.io/")
        ? [
            `run cluster-autoscaler with --startup-taint=${taintKey}, or it adds no node for a pod that does not tolerate it`,
          ]
        : []),
      ...(name === "cluster-api" && quantities.size > 0
        ? ["a node group has one gpu-type, which cannot stand for a GPU or another policy's resource as well"]
        : []),
    ],
  };
}
