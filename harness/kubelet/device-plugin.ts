// A device plugin that speaks the kubelet's gRPC protocol. A container that is given devices has TEST_DEVICE=yes, and
// their names in TEST_DEVICE_IDS and in a variable of the resource's own.

import { once } from "node:events";
import { mkdirSync, rmSync } from "node:fs";
import http2 from "node:http2";
import { dirname, join } from "node:path";
import { eventually, succeeds } from "../wait.ts";
import { dial, grpcCall, grpcMessage, strings } from "./grpc.ts";

export const PLUGIN_FOLDER = "/var/lib/kubelet/device-plugins";

const running = new Set();

/** What a power-off does to them. */
export function stopDevicePlugins() {
  for (const plugin of running) plugin.stop();
}

export const variableOf = (resource) => `TEST_${resource.toUpperCase().replace(/\W/g, "_")}`;

function allocation(resource, request) {
  // A variable's value is limited to 128 KiB.
  const ids = request
    .toString()
    .match(/device-\d+/g)
    .slice(0, 1000);
  const variables = [
    strings("TEST_DEVICE", "yes"),
    strings("TEST_DEVICE_IDS", ids.join()),
    strings(variableOf(resource), ids.join()),
  ];
  return [[1, variables.map((variable) => [1, variable])]];
}

/**
 * The devices, and their health, outlast any number of `register` and `stop`. `type` is what it says it is when its
 * `folder` is the kubelet's `plugins_registry`. With `numaNodes`, even none, each device has a topology.
 */
export function devicePlugin(
  resource,
  count,
  { folder = PLUGIN_FOLDER, type = "DevicePlugin", numaNodes = null } = {},
) {
  const endpoint = `${resource.replaceAll("/", "_")}.sock`;
  const health = new Map(Array.from({ length: count }, (_, index) => [`device-${index}`, "Healthy"]));
  const sockets = new Set();
  const watchers = new Set();
  let server = null;

  const topology = numaNodes ? [[3, numaNodes.map((node) => [1, [[1, node]]])]] : [];
  const report = (stream) =>
    stream.write(grpcMessage([...health].map((device) => [1, [...strings(...device), ...topology]])));

  function setHealth(id, state) {
    health.set(id, state);
    for (const stream of watchers) report(stream);
  }

  function answer(stream, { ":path": path }) {
    const request = [];
    stream.on("error", () => {}).on("data", (chunk) => request.push(chunk));
    stream.respond({ "content-type": "application/grpc" }, { waitForTrailers: true });
    stream.once("wantTrailers", () => stream.sendTrailers({ "grpc-status": 0 }));
    if (path.endsWith("/ListAndWatch")) {
      watchers.add(stream.once("close", () => watchers.delete(stream)));
      report(stream);
    } else if (path.endsWith("/GetInfo")) {
      stream.end(grpcMessage(strings(type, resource, "", "v1beta1")));
    } else {
      stream.once("end", () =>
        stream.end(grpcMessage(path.endsWith("/Allocate") ? allocation(resource, Buffer.concat(request)) : [])),
      );
    }
  }

  const plugin = {
    isRegistered: () => watchers.size > 0,
    healthy: () => [...health.values()].filter((state) => state === "Healthy").length,

    socket: join(folder, endpoint),

    async listen() {
      plugin.stop();
      running.add(plugin);
      server = http2.createServer().on("sessionError", () => {});
      server.on("stream", answer).on("connection", (socket) => sockets.add(socket.unref()));
      rmSync(plugin.socket, { force: true });
      // As a hostPath volume of the type DirectoryOrCreate would, on a node that was just wiped.
      mkdirSync(dirname(plugin.socket), { recursive: true });
      await once(server.listen(plugin.socket).unref(), "listening");
    },

    /** Fails if no kubelet listens. A starting kubelet deletes the plugins' sockets, so ours is made after its own. */
    async register() {
      const kubelet = await dial(join(folder, "kubelet.sock"));
      await plugin.listen();
      await grpcCall(kubelet, "/v1beta1.Registration/Register", strings("v1beta1", endpoint, resource));
      await eventually(plugin.isRegistered, { timeoutMs: 5000, everyMs: 5 });
    },

    lose: (id) => setHealth(id, "Unhealthy"),
    regain: (id) => setHealth(id, "Healthy"),

    stop() {
      running.delete(plugin);
      server?.close();
      server = null;
      for (const socket of sockets) socket.destroy();
      sockets.clear();
      watchers.clear();
    },
  };
  return plugin;
}

/** Registers once. Like a plugin whose pod is gone, it does not come back after the kubelet restarts. */
export async function startDevicePlugin(resource, count, options = {}) {
  const plugin = devicePlugin(resource, count, options);
  await succeeds(plugin.register);
  return plugin;
}
