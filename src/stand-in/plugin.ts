// The device plugin that the kubelet sees: it lists the saved devices, and lets no container have them.

import { once } from "node:events";
import { mkdirSync, rmSync } from "node:fs";
import { createServer, type Server as Listener, type Socket } from "node:net";
import { join, relative } from "node:path";
import {
  type handleUnaryCall,
  Server,
  ServerCredentials,
  type ServerWritableStream,
  type ServiceError,
  status,
} from "@grpc/grpc-js";
import { messageOf } from "../model/text.ts";
import type { Log } from "../telemetry/log.ts";
import type { Device, Offers } from "./checkpoint.ts";
import type { Paths } from "./paths.ts";
import { DEVICE_PLUGIN, deviceList, Peer, PLUGIN_OPTIONS } from "./protocol.ts";

/** Linux's limit. Node.js would cut a longer path short, and listen somewhere else. */
const MAX_SOCKET_PATH = 107;

const ANSWERS = ["accepted", "unanswered", "refused"] as const;
type Answer = (typeof ANSWERS)[number];

/** One socket for each resource, since the kubelet's calls do not name it. */
export class Plugins {
  readonly #paths: Paths;
  readonly #log: Log;
  readonly #sockets = new Map<string, string>();
  readonly #listeners: Listener[] = [];
  readonly #connections = new Set<Socket>();
  readonly #streams = new Set<unknown>();
  /** The resources that a kubelet has accepted. */
  readonly registered = new Set<string>();

  constructor(paths: Paths, log: Log) {
    this.#paths = paths;
    this.#log = log;
  }

  /** Whether a kubelet is watching any of the lists. */
  get isConnected(): boolean {
    return this.#streams.size > 0;
  }

  async listen(offers: Offers): Promise<void> {
    rmSync(this.#paths.own, { recursive: true, force: true });
    mkdirSync(this.#paths.own, { recursive: true, mode: 0o750 });
    for (const [resource, devices] of offers) {
      const socket = join(this.#paths.own, `${this.#sockets.size}.sock`);
      if (Buffer.byteLength(socket) > MAX_SOCKET_PATH) throw new Error(`the path ${socket} is too long for a socket`);
      const grpc = this.#serverFor(resource, devices).createConnectionInjector(ServerCredentials.createInsecure());
      // gRPC's own shutdown closes a connection some time later. `close` must do it at once, so it keeps them itself.
      const listener = createServer((connection) => {
        this.#connections.add(connection.once("close", () => this.#connections.delete(connection)));
        grpc.injectConnection(connection);
      });
      this.#listeners.push(listener);
      this.#sockets.set(resource, socket);
      await once(listener.listen(socket), "listening");
      // The first call is slow, as it loads and compiles code. Now nobody waits for it.
      await Peer.once(socket, (peer) => peer.ping());
    }
  }

  #serverFor(resource: string, devices: readonly Device[]): Server {
    const options: handleUnaryCall<Buffer, unknown> = (_, reply) => reply(null, PLUGIN_OPTIONS);
    const refuse: handleUnaryCall<Buffer, unknown> = (call, reply) => {
      this.#log.info({ event: "refused", resource, method: call.getPath() }, "refused to hand out a device");
      reply({ code: status.UNAVAILABLE, details: `restock stand-in: the device plugin for ${resource} is not up yet` });
    };
    const listAndWatch = (stream: ServerWritableStream<Buffer, unknown>) => {
      this.#streams.add(stream);
      stream.once("cancelled", () => this.#streams.delete(stream));
      stream.write(deviceList(devices), () =>
        this.#log.info({ event: "list-sent", resource, devices: devices.length }, "sent the list of devices"),
      );
    };
    const server = new Server({ "grpc.enable_channelz": 0 });
    server.addService(DEVICE_PLUGIN, { options, listAndWatch, allocate: refuse, preStart: refuse });
    return server;
  }

  /** Gives the best of the kubelet's answers. A resource that it refuses does not stop the others. */
  async register(): Promise<Answer> {
    const results = await Promise.all(
      [...this.#sockets].map(async ([resource, socket]): Promise<Answer> => {
        try {
          await Peer.once(this.#paths.kubelet, (peer) =>
            peer.register(resource, relative(this.#paths.plugins, socket)),
          );
          this.registered.add(resource);
          return "accepted";
        } catch (error) {
          this.#log.warn({ event: "not-registered", resource, err: messageOf(error) }, "could not register");
          // Go's plain errors arrive as UNKNOWN. Any code but these two means that the connection failed.
          return [status.UNKNOWN, status.UNIMPLEMENTED].includes((error as ServiceError).code)
            ? "refused"
            : "unanswered";
        }
      }),
    );
    return ANSWERS.find((answer) => results.includes(answer)) ?? "refused";
  }

  /** Hangs up. The kubelet then counts the devices as unhealthy, and goes on holding their containers. */
  close(): void {
    for (const connection of this.#connections) connection.destroy();
    this.#streams.clear();
    const listeners = this.#listeners.splice(0);
    for (const listener of listeners) listener.close();
    if (listeners.length > 0) rmSync(this.#paths.own, { recursive: true, force: true });
  }
}
