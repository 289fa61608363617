// Builds the Dockerfile with no registry: both base images are stand-ins, made from Node 24 and its libraries.
import { cpSync, mkdirSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { must } from "../../../harness/processes.ts";
import { buildah, containerRuntime, debianEnv, node24 } from "../../../harness/tools.ts";

export const RESTOCK_IMAGE = { repository: "registry.test/restock", tag: "test" };

/** A root folder with Node where distroless has it. */
async function nodeRoot(root) {
  const prefix = dirname(dirname(node24()));
  const copy = (path) =>
    cpSync(realpathSync(path), join(root, path.startsWith(prefix) ? join("nodejs", relative(prefix, path)) : path));
  for (const path of [node24(), ...(await must("ldd", [node24()])).match(/\/\S+(?= \(0x)/g)]) copy(path);
  return prefix;
}

/** Only for a test that is already isolated. */
export async function buildImage(folder) {
  const at = (...parts) => join(folder, "image", ...parts);
  mkdirSync(at(), { recursive: true });
  writeFileSync(at("policy.json"), JSON.stringify({ default: [{ type: "insecureAcceptAnything" }] }));
  writeFileSync(at("registries.conf"), "");
  // buildah runs itself again with an empty environment, so its libraries must be in the loader's cache. Only this
  // mount namespace sees the new one.
  const env = { ...debianEnv(buildah()), TMPDIR: at() };
  await must("ldconfig", ["-X", "-i", "-C", at("ld.so.cache"), ...env.LD_LIBRARY_PATH.split(":")], { env });
  await must("mount", ["--bind", at("ld.so.cache"), "/etc/ld.so.cache"]);
  const global = [
    `--root=${at("storage")}`,
    `--runroot=${at("run")}`,
    "--storage-driver=vfs",
    `--registries-conf=${at("registries.conf")}`,
  ];
  const exec = (command, ...args) => must("buildah", [...global, command, ...args], { env });
  const policy = `--signature-policy=${at("policy.json")}`;
  const build = (tag, ...args) =>
    exec("bud", policy, "--isolation=chroot", "--pull-never", "--format=docker", `--tag=${tag}`, ...args);
  const standIn = (name, ...lines) => {
    writeFileSync(at(name, "Dockerfile"), ["FROM scratch", "COPY root /", ...lines].join("\n"));
    return build(`localhost/${name}`, at(name));
  };

  await nodeRoot(at("runtime/root"));
  await standIn("runtime");

  // The builder also needs a shell and npm. It installs from the cache that filled node_modules, as there is no network.
  const prefix = await nodeRoot(at("builder/root"));
  cpSync(join(prefix, "lib/node_modules/npm"), at("builder/root/npm"), { recursive: true });
  const busybox = (await must("sh", ["-c", "command -v busybox"], { env: debianEnv(containerRuntime()) })).trim();
  cpSync(busybox, at("builder/root/bin/busybox"));
  symlinkSync("busybox", at("builder/root/bin/sh"));
  writeFileSync(at("builder/root/bin/npm"), '#!/bin/sh\nexec node /npm/bin/npm-cli.js "$@"\n', { mode: 0o755 });
  const npmSetting = async (name) => (await must("npm", ["config", "get", name])).trim();
  await standIn(
    "builder",
    `ENV PATH=/nodejs/bin:/bin npm_config_offline=true npm_config_cache=/npm-cache npm_config_registry=${await npmSetting("registry")}`,
  );

  const tag = `${RESTOCK_IMAGE.repository}:${RESTOCK_IMAGE.tag}`;
  const bases = ["--build-arg=BUILD_IMAGE=localhost/builder", "--build-arg=RUNTIME_IMAGE=localhost/runtime"];
  await build(tag, ...bases, `--volume=${await npmSetting("cache")}:/npm-cache`, ".");
  await exec("push", policy, tag, `docker-archive:${at("restock.tar")}:${tag}`);

  const filesOf = async (image) => {
    const mounted = (await exec("mount", (await exec("from", policy, "--pull-never", image)).trim())).trim();
    return (await must("find", [mounted, "-type", "f", "-printf", "/%P\n"])).trim().split("\n");
  };
  const base = await filesOf("localhost/runtime");
  return {
    archive: at("restock.tar"),
    config: JSON.parse(await exec("inspect", "--type=image", tag)).OCIv1.config,
    addedFiles: (await filesOf(tag)).filter((file) => !base.includes(file)).sort(),
  };
}
