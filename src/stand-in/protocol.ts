// The kubelet's gRPC methods that the stand-in uses, with only the fields that it needs. The field numbers are those of
// deviceplugin/v1beta1, pluginregistration/v1 and podresources/v1 in k8s.io/kubelet/pkg/apis.
import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { groupBy } from "../model/collections.ts";
import type { Device, HealthyDevices } from "./checkpoint.ts";
import type { Client } from "./grpc.ts";

/** A field's number, and its value: an integer, a string or a message. */
type Field = readonly [number, number | string | readonly Field[]];

function encode(fields: readonly Field[], writer = new BinaryWriter()): BinaryWriter {
  for (const [number, value] of fields) {
    if (typeof value === "number") writer.tag(number, WireType.Varint).int32(value);
    else if (typeof value === "string") writer.tag(number, WireType.LengthDelimited).string(value);
    else encode(value, writer.tag(number, WireType.LengthDelimited).fork()).join();
  }
  return writer;
}

/** Each value of a field that holds strings or messages. */
function valuesOf(message: Uint8Array, wanted: number): Uint8Array[] {
  const values: Uint8Array[] = [];
  for (const reader = new BinaryReader(message); reader.pos < reader.len; ) {
    const [number, type] = reader.tag();
    if (number === wanted && type === WireType.LengthDelimited) values.push(reader.bytes());
    else reader.skip(type, number);
  }
  return values;
}

const utf8 = new TextDecoder();
const textsOf = (message: Uint8Array, number: number) => valuesOf(message, number).map((value) => utf8.decode(value));
const textOf = (message: Uint8Array, number: number) => textsOf(message, number).at(-1) ?? "";

interface ListedDevices {
  readonly resource: string;
  readonly ids: readonly string[];
}

/** Init containers are not listed, unless they are sidecars. */
export interface ListedPod {
  readonly namespace: string;
  readonly name: string;
  readonly devices: readonly (ListedDevices & { readonly container: string })[];
}

const listedDevices = (message: Uint8Array): ListedDevices => ({
  resource: textOf(message, 1),
  ids: textsOf(message, 2),
});

const listedPod = (message: Uint8Array): ListedPod => ({
  name: textOf(message, 1),
  namespace: textOf(message, 2),
  devices: valuesOf(message, 3).flatMap((each) => {
    const container = textOf(each, 1);
    return valuesOf(each, 2).map((devices) => ({ container, ...listedDevices(devices) }));
  }),
});

/** DevicePluginOptions, with `pre_start_required`: the kubelet then asks before it starts a container. */
const OPTIONS: readonly Field[] = [[1, 1]];
export const PLUGIN_OPTIONS = encode(OPTIONS).finish();

/** The kubelet takes no larger message from a plugin. */
export const MAX_LIST_BYTES = 4 * 2 ** 20;

/**
 * The pod-resources API shows a device once for each NUMA node in its topology. So an empty topology hides a device there,
 * and a node that is given twice shows it twice, which no real plugin does. The NUMA nodes are kept so that the topology
 * manager places each pod as it did before the boot.
 */
export function deviceList(devices: readonly Device[]): Uint8Array {
  const writer = new BinaryWriter();
  for (const { id, numaNodes } of devices) {
    const topology = [...numaNodes, ...numaNodes].map((node): Field => [1, [[1, node]]]);
    const device: Field[] = [
      [1, id],
      [2, "Healthy"],
      [3, topology],
    ];
    encode([[1, device]], writer);
  }
  return writer.finish();
}

/** The kubelet gives a plugin 10 s to answer, and may take as long itself when the node is busy. */
const DEADLINE_MS = 10_000;
/** As long as the kubelet gives a socket in `plugins_registry`. */
const INFO_DEADLINE_MS = 1000;

/** `endpoint` is relative to the device-plugins folder. The kubelet answers once the endpoint has given its options. */
export function register(kubelet: Client, resource: string, endpoint: string): Promise<unknown> {
  const request: Field[] = [
    [1, "v1beta1"],
    [2, endpoint],
    [3, resource],
    [4, OPTIONS],
  ];
  return kubelet.call("/v1beta1.Registration/Register", encode(request).finish());
}

/** What a socket in `plugins_registry` is: a device plugin with its resource, or such a thing as a CSI driver. */
export async function pluginInfo(plugin: Client): Promise<{ type: string; name: string }> {
  const reply = await plugin.call("/pluginregistration.Registration/GetInfo", undefined, INFO_DEADLINE_MS);
  return { type: textOf(reply, 1), name: textOf(reply, 2) };
}

export const listPods = async (api: Client): Promise<ListedPod[]> =>
  valuesOf(await api.call("/v1.PodResourcesLister/List", undefined, DEADLINE_MS), 1).map(listedPod);

/** The healthy devices that real plugins have listed. See `deviceList` for how the stand-in's own are told from them. */
export async function realDevices(api: Client): Promise<HealthyDevices> {
  const reply = await api.call("/v1.PodResourcesLister/GetAllocatableResources", undefined, DEADLINE_MS);
  const isTwice = ([first, ...others]: Uint8Array[]) =>
    first && others.some((each) => Buffer.compare(first, each) === 0);
  const byResource = [...groupBy(valuesOf(reply, 1), (entry) => textOf(entry, 1))];
  return new Map(
    byResource
      .filter(([, entries]) => !isTwice(entries))
      .map(([resource, entries]) => [resource, entries.flatMap((entry) => textsOf(entry, 2))]),
  );
}
