// As much gRPC as the kubelet's and the runtime's sockets need: messages whose fields are all strings or messages.
import { once } from "node:events";
import http2 from "node:http2";
import net from "node:net";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";

/** Encodes `[number, value]` pairs, where a value is a string or more such pairs. */
function encode(fields) {
  const writer = new BinaryWriter();
  for (const [number, value] of fields) {
    writer.tag(number, WireType.LengthDelimited).bytes(typeof value === "string" ? Buffer.from(value) : encode(value));
  }
  return writer.finish();
}

export function grpcMessage(fields) {
  const message = encode(fields);
  const prefix = new DataView(new ArrayBuffer(5));
  prefix.setUint32(1, message.length);
  return Buffer.concat([new Uint8Array(prefix.buffer), message]);
}

export const strings = (...texts) => texts.map((text, index) => [index + 1, text]);

export async function dial(path) {
  const socket = net.connect(path);
  await once(socket, "connect");
  return socket;
}

/** Makes one call and hangs up. The answer is dropped, unless it is an error. */
export async function grpcCall(socket, method, fields) {
  const session = http2.connect("http://localhost", { createConnection: () => socket }).on("error", () => {});
  const call = session.request({
    ":method": "POST",
    ":path": method,
    "content-type": "application/grpc",
    te: "trailers",
  });
  const answer = {};
  for (const part of ["response", "trailers"]) call.on(part, (headers) => Object.assign(answer, headers));
  call.end(grpcMessage(fields));
  await once(call.resume(), "close").finally(() => session.close());
  if (answer["grpc-status"] !== "0") throw new Error(`${method}: ${answer["grpc-message"] ?? "no answer"}`);
}
