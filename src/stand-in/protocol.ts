// The kubelet's gRPC methods that the stand-in uses, with only the fields that it needs. The field numbers are those of
// deviceplugin/v1beta1, pluginregistration/v1 and podresources/v1 in k8s.io/kubelet/pkg/apis.
import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { Client, credentials, type MethodDefinition } from "@grpc/grpc-js";
import type { Device } from "./checkpoint.ts";

/** A field's number, and its value: an integer, a string or a message. */
type Field = readonly [number, number | string | readonly Field[]];

function encode(fields: readonly Field[]): Buffer {
  const writer = new BinaryWriter();
  for (const [number, value] of fields) {
    if (typeof value === "number") writer.tag(number, WireType.Varint).int32(value);
    else if (typeof value === "string") writer.tag(number, WireType.LengthDelimited).string(value);
    else writer.tag(number, WireType.LengthDelimited).bytes(encode(value));
  }
  return Buffer.from(writer.finish());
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

export interface ListedDevices {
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
  devices: valuesOf(message, 3).flatMap((container) =>
    valuesOf(container, 2).map((devices) => ({ container: textOf(container, 1), ...listedDevices(devices) })),
  ),
});

/** DevicePluginOptions, with `pre_start_required`. */
export const PLUGIN_OPTIONS: readonly Field[] = [[1, 1]];

/** The NUMA nodes let the kubelet's topology manager place each pod as it did before the boot. */
export const deviceList = (devices: readonly Device[]): Field[] =>
  devices.map(({ id, numaNodes }) => {
    const topology: Field[] = numaNodes.length > 0 ? [[3, numaNodes.map((node) => [1, [[1, node]]])]] : [];
    return [1, [[1, id], [2, "Healthy"], ...topology]];
  });

const served = (name: string, responseStream = false): MethodDefinition<Buffer, readonly Field[]> => ({
  path: `/v1beta1.DevicePlugin/${name}`,
  requestStream: false,
  responseStream,
  requestSerialize: (bytes) => bytes,
  requestDeserialize: (bytes) => bytes,
  responseSerialize: encode,
  responseDeserialize: () => [],
});

export const DEVICE_PLUGIN = {
  options: served("GetDevicePluginOptions"),
  listAndWatch: served("ListAndWatch", true),
  allocate: served("Allocate"),
  preStart: served("PreStartContainer"),
};

/** The kubelet gives a plugin 10 s to answer, and may take as long itself when the node is busy. */
const DEADLINE_MS = 10_000;

/** The client of one socket. It connects at its first call. */
export class Peer {
  readonly #path: string;
  #client: Client | undefined;

  constructor(path: string) {
    this.#path = path;
  }

  /** Makes the calls, and hangs up. */
  static async once<T>(path: string, calls: (peer: Peer) => Promise<T>): Promise<T> {
    const peer = new Peer(path);
    return calls(peer).finally(() => peer.close());
  }

  close(): void {
    this.#client?.close();
    this.#client = undefined;
  }

  #call(method: string, request: readonly Field[] = [], deadlineMs = DEADLINE_MS): Promise<Buffer> {
    this.#client ??= new Client(`unix:${this.#path}`, credentials.createInsecure(), {
      "grpc.enable_channelz": 0,
      "grpc.max_receive_message_length": -1,
      "grpc.use_local_subchannel_pool": 1,
    });
    const client = this.#client;
    const options = { deadline: Date.now() + deadlineMs };
    return new Promise((resolve, reject) => {
      client.makeUnaryRequest(
        method,
        encode,
        (bytes) => bytes,
        request,
        options,
        (error, reply) => {
          if (reply) return resolve(reply);
          // A client that has failed waits a second or more before it connects again. A new one does not.
          this.close();
          reject(error);
        },
      );
    });
  }

  /** `endpoint` is relative to the kubelet's folder of plugins. */
  async register(resource: string, endpoint: string): Promise<void> {
    await this.#call("/v1beta1.Registration/Register", [
      [1, "v1beta1"],
      [2, endpoint],
      [3, resource],
      [4, PLUGIN_OPTIONS],
    ]);
  }

  async ping(): Promise<void> {
    await this.#call(DEVICE_PLUGIN.options.path);
  }

  /** What a socket in `plugins_registry` is: a device plugin with its resource, or such a thing as a CSI driver. */
  async pluginInfo(deadlineMs: number): Promise<{ type: string; name: string }> {
    const reply = await this.#call("/pluginregistration.Registration/GetInfo", [], deadlineMs);
    return { type: textOf(reply, 1), name: textOf(reply, 2) };
  }

  async pods(): Promise<ListedPod[]> {
    return valuesOf(await this.#call("/v1.PodResourcesLister/List"), 1).map(listedPod);
  }

  /** A resource has one entry for each device and NUMA node. */
  async healthyDevices(): Promise<ListedDevices[]> {
    return valuesOf(await this.#call("/v1.PodResourcesLister/GetAllocatableResources"), 1).map(listedDevices);
  }
}
