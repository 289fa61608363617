export interface Resource {
  readonly kind: string;
  readonly plural: string;
  /** Empty for the core group. */
  readonly group: string;
  /** The most preferred first. A list uses the first that the cluster serves; all else uses the first. */
  readonly versions: readonly [string, ...string[]];
}

export const resource = (kind: string, plural: string, group = "", ...older: string[]): Resource => ({
  kind,
  plural,
  group,
  versions: ["v1", ...older],
});

export const NODES = resource("Node", "nodes");
export const PODS = resource("Pod", "pods");
export const EVENTS = resource("Event", "events", "events.k8s.io");
export const LEASES = resource("Lease", "leases", "coordination.k8s.io");
export const DAEMON_SETS = resource("DaemonSet", "daemonsets", "apps");
export const DEPLOYMENTS = resource("Deployment", "deployments", "apps");
export const SLICES = resource("ResourceSlice", "resourceslices", "resource.k8s.io", "v1beta2", "v1beta1");
export const DEVICE_CLASSES = resource("DeviceClass", "deviceclasses", "resource.k8s.io", "v1beta2", "v1beta1");
export const DEVICE_TAINT_RULES = resource(
  "DeviceTaintRule",
  "devicetaintrules",
  "resource.k8s.io",
  "v1beta2",
  "v1alpha3",
);

export type Query = Readonly<Record<string, string | undefined>>;

export interface Target {
  readonly resource: Resource;
  readonly version?: string | undefined;
  readonly namespace?: string | undefined;
  readonly name?: string;
  readonly subresource?: string;
  readonly query?: Query | undefined;
}

/** Names come from users and from the cluster, so each must stay one path segment. */
function segment(name: string): string {
  if (/^\.{0,2}$/.test(name) || /[/%]/.test(name)) throw new Error(`"${name}" is not a valid name`);
  return encodeURIComponent(name);
}

export function pathOf({
  resource,
  version = resource.versions[0],
  namespace,
  name,
  subresource,
  query = {},
}: Target): string {
  const parts = [resource.group ? `/apis/${resource.group}` : "/api", version];
  if (namespace !== undefined) parts.push("namespaces", segment(namespace));
  parts.push(resource.plural);
  if (name !== undefined) parts.push(segment(name));
  if (subresource !== undefined) parts.push(subresource);
  const search = Object.entries(query).flatMap(([key, value]) =>
    value === undefined ? [] : `${key}=${encodeURIComponent(value)}`,
  );
  return parts.join("/") + (search.length > 0 ? `?${search.join("&")}` : "");
}

/** As a role names it: `nodes/status`, `leases.coordination.k8s.io`. */
export const resourceName = ({ resource: { plural, group }, subresource }: Target): string =>
  `${plural}${group ? `.${group}` : ""}${subresource ? `/${subresource}` : ""}`;

export const isField = (field: string, value: string): string => `${field}=${value.replace(/[\\,=]/g, "\\$&")}`;

export const onNode = (name: string): string => isField("spec.nodeName", name);

/** Bound to a node and not finished: the pods that a kubelet admits. */
export const ACTIVE_PODS = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

export const UNSCHEDULED_PODS = "spec.nodeName=,status.phase=Pending";

export const FAILED_PODS = "spec.nodeName!=,status.phase=Failed";
