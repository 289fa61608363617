// The device plugin that the kubelet sees for one resource: it lists devices, and lets no container have them.
import { once } from "node:events";
import { createServer, type Http2Server, type ServerHttp2Stream } from "node:http2";
import type { Socket } from "node:net";
import { basename } from "node:path";
import type { Device } from "./checkpoint.ts";
import { answer, refuse, send } from "./grpc.ts";
import { deviceList, MAX_LIST_BYTES, PLUGIN_OPTIONS } from "./protocol.ts";

/** Linux's limit. Node.js would cut a longer path short, and listen somewhere else. */
const MAX_SOCKET_PATH = 107;

export interface Hooks {
  /** The kubelet gets the options, and then the list, only once this has resolved. */
  mayAnswer?(step: "options" | "list"): Promise<void>;
  listed?(): void;
  /** The kubelet has asked for a device, so it has no other plugin for the resource. */
  refused?(method: string): void;
}

/** It has a socket of its own, since the kubelet's calls do not name the resource. */
export class Endpoint {
  /** Without them it refuses every call. */
  hooks: Hooks | undefined;
  readonly #server: Http2Server;
  readonly #list: Uint8Array;
  readonly #connections = new Set<Socket>();
  #watcher: ServerHttp2Stream | undefined;

  constructor(
    readonly resource: string,
    readonly devices: readonly Device[],
    readonly path: string,
  ) {
    if (Buffer.byteLength(path) > MAX_SOCKET_PATH) throw new Error(`the path ${path} is too long for a socket`);
    this.#list = deviceList(devices);
    if (this.#list.length > MAX_LIST_BYTES)
      throw new Error(`the ${devices.length} devices of ${resource} do not fit in the 4 MiB that a kubelet takes`);
    this.#server = createServer()
      .on("connection", (socket: Socket) => {
        this.#connections.add(socket.once("close", () => this.#connections.delete(socket)));
      })
      .on("stream", (call, headers) => {
        call.on("error", () => {}).resume();
        this.#serve(call, basename(headers[":path"] ?? "")).catch(() => call.destroy());
      });
  }

  async listen(): Promise<void> {
    await once(this.#server.listen(this.path), "listening");
  }

  async #serve(call: ServerHttp2Stream, method: string): Promise<void> {
    const { hooks } = this;
    if (hooks && method === "GetDevicePluginOptions") {
      await hooks.mayAnswer?.("options");
      answer(call, PLUGIN_OPTIONS);
    } else if (hooks && method === "ListAndWatch") {
      await hooks.mayAnswer?.("list");
      this.#watcher = call;
      await this.sendList();
      hooks.listed?.();
    } else {
      refuse(call, `restock stand-in: the device plugin for ${this.resource} is not up yet`);
      call.once("close", () => hooks?.refused?.(method));
    }
  }

  async sendList(): Promise<void> {
    if (this.#watcher) await send(this.#watcher, this.#list);
  }

  /** The kubelet then counts the devices as unhealthy, and goes on holding their containers. */
  hangUp(): void {
    // The kubelet may have yet to connect.
    this.hooks = undefined;
    for (const connection of this.#connections) connection.destroy();
  }

  close(): void {
    this.hangUp();
    this.#server.close();
  }
}
