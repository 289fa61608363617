// gRPC over a Unix socket, on Node's own HTTP/2. A gRPC library takes longer to load than all the rest of the stand-in,
// and closes a connection some time after it is told to.
import { type ClientHttp2Session, connect as connectHttp2, type ServerHttp2Stream } from "node:http2";
import { connect, type Socket } from "node:net";

const HEADERS = { "content-type": "application/grpc" };
const PREFIX_BYTES = 5;
const OK = 0;
const UNAVAILABLE = 14;

function framed(message: Uint8Array): Buffer {
  const frame = Buffer.concat([Buffer.alloc(PREFIX_BYTES), message]);
  frame.writeUInt32BE(message.length, 1);
  return frame;
}

/** Sends one message of a call's answer. It resolves once the message has left, or the call is over. */
export function send(call: ServerHttp2Stream, message: Uint8Array): Promise<unknown> {
  if (call.destroyed) return Promise.resolve();
  if (!call.headersSent) call.respond(HEADERS, { waitForTrailers: true });
  return new Promise((resolve) => call.write(framed(message), resolve));
}

export function answer(call: ServerHttp2Stream, message: Uint8Array): void {
  void send(call, message);
  call.once("wantTrailers", () => call.sendTrailers({ "grpc-status": OK })).end();
}

export const refuse = (call: ServerHttp2Stream, why: string): void =>
  call.respond({ ...HEADERS, "grpc-status": UNAVAILABLE, "grpc-message": why }, { endStream: true });

/** A connection to whoever listens at the path. A socket's file outlives a reboot, so only this tells. */
export const dial = (path: string): Promise<Socket | undefined> =>
  new Promise((resolve) => {
    const socket = connect(path, () => resolve(socket));
    // EAGAIN is a listener whose queue is full. Its closed socket fails any call.
    socket.on("error", ({ code }: NodeJS.ErrnoException) => resolve(code === "EAGAIN" ? socket : undefined));
  });

/** The calls over one connection. */
export class Client {
  readonly #socket: Socket;
  readonly #closing = new AbortController();
  #session: ClientHttp2Session | undefined;

  constructor(socket: Socket) {
    this.#socket = socket.once("close", () => this.#closing.abort());
  }

  static async at(path: string): Promise<Client | undefined> {
    const socket = await dial(path);
    return socket && new Client(socket);
  }

  /** Aborts once either side has hung up. */
  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  /** Only a connection that is being read shows that the other side has gone. */
  open(): ClientHttp2Session {
    if (this.#socket.destroyed) throw new Error("the connection is closed");
    this.#session ??= connectHttp2("http://localhost", { createConnection: () => this.#socket }).on("error", () => {});
    return this.#session;
  }

  call(method: string, request: Uint8Array = new Uint8Array(), deadlineMs?: number): Promise<Buffer> {
    return new Promise((resolve, reject) => {
      const call = this.open().request({ ...HEADERS, ":method": "POST", ":path": method, te: "trailers" });
      const chunks: Buffer[] = [];
      const headers: Record<string, unknown> = {};
      for (const part of ["response", "trailers"]) call.on(part, (more) => Object.assign(headers, more));
      if (deadlineMs) call.setTimeout(deadlineMs, () => call.destroy());
      call.on("error", reject).on("data", (chunk: Buffer) => chunks.push(chunk));
      call.end(framed(request)).on("close", () => {
        if (headers["grpc-status"] === String(OK)) resolve(Buffer.concat(chunks).subarray(PREFIX_BYTES));
        else reject(new Error(String(headers["grpc-message"] ?? "no answer")));
      });
    });
  }

  close(): void {
    this.#session?.destroy();
    this.#socket.destroy();
  }
}
