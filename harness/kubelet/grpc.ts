// As much gRPC as the kubelet's and the runtime's sockets need: messages of strings, enums and other messages.
import { once } from "node:events";
import http2 from "node:http2";
import net from "node:net";
import { buffer } from "node:stream/consumers";
import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";

/** Encodes `[number, value]` pairs, where a value is an enum's number, a string or more such pairs. */
function encode(fields) {
  const writer = new BinaryWriter();
  for (const [number, value] of fields) {
    if (typeof value === "number") writer.tag(number, WireType.Varint).int32(value);
    else if (typeof value === "string") writer.tag(number, WireType.LengthDelimited).string(value);
    else writer.tag(number, WireType.LengthDelimited).bytes(encode(value));
  }
  return writer.finish();
}

/** Each value of a message's field that holds strings or messages. */
export function fieldsOf(message, wanted) {
  const values = [];
  for (const reader = new BinaryReader(message); reader.pos < reader.len; ) {
    const [number, type] = reader.tag();
    const value = type === WireType.LengthDelimited ? reader.bytes() : reader.skip(type);
    if (number === wanted) values.push(Buffer.from(value));
  }
  return values;
}

export const PREFIX_BYTES = 5;

export function grpcMessage(fields) {
  const message = encode(fields);
  const prefix = new DataView(new ArrayBuffer(PREFIX_BYTES));
  prefix.setUint32(1, message.length);
  return Buffer.concat([new Uint8Array(prefix.buffer), message]);
}

export const strings = (...texts) => texts.map((text, index) => [index + 1, text]);

export async function dial(path) {
  const socket = net.connect(path);
  await once(socket, "connect");
  return socket;
}

/** Makes one call and hangs up. Gives the answer, still encoded. */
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
  const body = await buffer(call).finally(() => session.close());
  if (answer["grpc-status"] !== "0") throw new Error(`${method}: ${answer["grpc-message"] ?? "no answer"}`);
  return body.subarray(PREFIX_BYTES);
}
