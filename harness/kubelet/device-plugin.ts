// A device plugin that speaks the kubelet's gRPC protocol. A container that is given a device has TEST_DEVICE=yes.
import { once } from "node:events";
import { rmSync } from "node:fs";
import http2 from "node:http2";
import net from "node:net";
import { join } from "node:path";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { eventually } from "../wait.ts";

export const PLUGIN_FOLDER = "/var/lib/kubelet/device-plugins";

/** Encodes `[number, value]` pairs, where a value is a string or more such pairs. */
function encode(fields) {
  const writer = new BinaryWriter();
  for (const [number, value] of fields) {
    writer.tag(number, WireType.LengthDelimited).bytes(typeof value === "string" ? Buffer.from(value) : encode(value));
  }
  return writer.finish();
}

function grpcMessage(fields) {
  const message = encode(fields);
  const prefix = new DataView(new ArrayBuffer(5));
  prefix.setUint32(1, message.length);
  return Buffer.concat([new Uint8Array(prefix.buffer), message]);
}

const strings = (...texts) => texts.map((text, index) => [index + 1, text]);

async function register(endpoint, resource) {
  const socket = net.connect(join(PLUGIN_FOLDER, "kubelet.sock"));
  await once(socket, "connect");
  const session = http2.connect("http://kubelet", { createConnection: () => socket }).on("error", () => {});
  const call = session.request({
    ":method": "POST",
    ":path": "/v1beta1.Registration/Register",
    "content-type": "application/grpc",
    te: "trailers",
  });
  call.end(grpcMessage(strings("v1beta1", endpoint, resource)));
  await once(call.resume(), "close");
  session.close();
}

/** Registers once. Like a plugin whose pod is gone, it does not come back after the kubelet restarts. */
export async function startDevicePlugin(resource, count) {
  const endpoint = `${resource.replaceAll("/", "_")}.sock`;
  const devices = Array.from({ length: count }, (_, index) => [1, strings(`device-${index}`, "Healthy")]);
  const server = http2.createServer().on("sessionError", () => {});
  server.on("stream", (stream, { ":path": path }) => {
    stream.on("error", () => {}).resume();
    stream.respond({ "content-type": "application/grpc" }, { waitForTrailers: true });
    stream.once("wantTrailers", () => stream.sendTrailers({ "grpc-status": 0 }));
    if (path.endsWith("/ListAndWatch")) stream.write(grpcMessage(devices));
    else stream.end(grpcMessage(path.endsWith("/Allocate") ? [[1, [[1, strings("TEST_DEVICE", "yes")]]]] : []));
  });
  server.on("connection", (socket) => socket.unref());
  rmSync(join(PLUGIN_FOLDER, endpoint), { force: true });
  await once(server.listen(join(PLUGIN_FOLDER, endpoint)).unref(), "listening");
  await eventually(() => register(endpoint, resource));
}
