// An imitation of the device manager of Kubernetes 1.37, of which no kubelet can be had yet. It follows kubernetes#135437:
// it keeps an endpoint for each socket, and when one leaves it falls back on another and keeps the devices healthy. It
// has one pod, and writes no checkpoint.
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import http2 from "node:http2";
import { dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { dial, fieldsOf, grpcCall, grpcMessage, PREFIX_BYTES, strings } from "./grpc.ts";

async function serve(path, answer) {
  mkdirSync(dirname(path), { recursive: true });
  const server = http2.createServer().on("stream", async (stream, { ":path": method }) => {
    const request = await buffer(stream.on("error", () => {}));
    const reply = grpcMessage(await answer(method, request.subarray(PREFIX_BYTES)));
    stream.respond({ "content-type": "application/grpc" }, { waitForTrailers: true });
    stream.once("wantTrailers", () => stream.sendTrailers({ "grpc-status": 0 })).end(reply);
  });
  await once(
    server
      .on("connection", (socket) => socket.unref())
      .listen(path)
      .unref(),
    "listening",
  );
  return server;
}

export async function imitateKubelet137(pluginFolder) {
  /** By resource, the connected sockets. The last is the one in use. */
  const endpoints = new Map();
  const healthy = new Map();
  let isAdmitting = false;

  async function register(request) {
    const [path, resource] = [join(pluginFolder, String(fieldsOf(request, 2)[0])), String(fieldsOf(request, 3)[0])];
    await grpcCall(await dial(path), "/v1beta1.DevicePlugin/GetDevicePluginOptions", []);
    endpoints.set(resource, [...(endpoints.get(resource) ?? []), path]);
    const socket = (await dial(path)).unref();
    const session = http2.connect("http://localhost", { createConnection: () => socket }).on("error", () => {});
    const list = session.request({ ":method": "POST", ":path": "/v1beta1.DevicePlugin/ListAndWatch" });
    list.on("error", () => {}).end(grpcMessage([]));
    list.on("data", (message) => healthy.set(resource, fieldsOf(message.subarray(PREFIX_BYTES), 1)));
    list.on("close", () => {
      const left = endpoints.get(resource).filter((each) => each !== path);
      endpoints.set(resource, left);
      if (left.length === 0) healthy.set(resource, []);
    });
    return [];
  }

  /** A device is shown once with no topology, and otherwise once for each NUMA node. */
  const allocatable = () =>
    [...healthy].flatMap(([resource, devices]) =>
      devices.flatMap((device) => {
        const [topology] = fieldsOf(device, 3);
        return (topology ? fieldsOf(topology, 1) : [null]).map(() => [
          1,
          strings(resource, String(fieldsOf(device, 1)[0])),
        ]);
      }),
    );
  const pods = () => (isAdmitting ? [[1, strings("web", "default")]] : []);

  await serve(join(pluginFolder, "../pod-resources/kubelet.sock"), (method) =>
    method.endsWith("/List") ? pods() : allocatable(),
  );
  await serve(join(pluginFolder, "kubelet.sock"), (_, request) => register(request));
  return {
    admit: () => (isAdmitting = true),
    allocatable: (resource) => healthy.get(resource)?.length ?? 0,
    /** Asks the endpoint that is in use for a device. */
    allocate: async (resource) =>
      grpcCall(await dial(endpoints.get(resource).at(-1)), "/v1beta1.DevicePlugin/Allocate", [
        [1, strings("device-0")],
      ]),
  };
}
