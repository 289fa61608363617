// Fetches the programs that the tests, the demo and the benchmark run, once per user, and installs nothing system-wide.
import { execFileSync, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { DEFAULT_LANE, givenBinary, lane } from "./lanes.ts";

export const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "restock");

const quietly = { stdio: ["ignore", "ignore", "inherit"] };
const isInstalled = (program) => !spawnSync(program, ["--version"]).error;

/** A folder that `install` fills once for these packages. */
export function cached(packages, install) {
  const name = `${packages[0].replace(/\W+/g, "-")}-${createHash("sha256").update(packages.join()).digest("hex").slice(0, 8)}`;
  const folder = join(CACHE, name);
  const marker = join(folder, ".complete");
  if (!existsSync(marker)) {
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(CACHE, { recursive: true });
    install(folder, () => console.error(`Fetching ${packages.join(", ")} into ${folder}`));
    writeFileSync(marker, "");
  }
  return folder;
}

/** The `bin` folder of an environment that holds these conda-forge packages. */
export function conda(packages, otherwise = "") {
  const folder = cached(packages, (prefix, announce) => {
    if (!isInstalled("micromamba")) {
      throw new Error(
        `${packages.join(", ")} must be fetched from conda-forge. Install micromamba (https://mamba.readthedocs.io)${otherwise}.`,
      );
    }
    announce();
    execFileSync(
      "micromamba",
      [
        "create",
        "--quiet",
        "--yes",
        "--prefix",
        prefix,
        "--override-channels",
        "--channel",
        "conda-forge",
        ...packages,
      ],
      quietly,
    );
  });
  return join(folder, "bin");
}

/**
 * Unpacks Debian packages into `root`, with whichever of their dependencies this machine lacks, or with all of them if
 * they are for another machine. Of a package in `bare`, only its direct dependency is taken. No package's script is run.
 */
export function unpackDebian(root, packages, { forAnotherMachine = false, bare = [] } = {}) {
  if (!isInstalled("apt-get"))
    throw new Error(`${packages.join(", ")} come from Debian's packages, and this machine has no apt-get.`);
  const state = join(root, "apt");
  const archives = join(state, "archives");
  for (const folder of ["lists/partial", "archives/partial"]) mkdirSync(join(state, folder), { recursive: true });
  writeFileSync(join(state, "status"), "");
  const settings = [
    `Dir::State::Lists=${state}/lists`,
    `Dir::Cache=${state}`,
    "Debug::NoLocking=1",
    "APT::Sandbox::User=root",
    ...(forAnotherMachine ? [`Dir::State::status=${state}/status`] : []),
  ].flatMap((setting) => ["-o", setting]);
  const apt = (...args) => execFileSync("apt-get", ["-qq", ...settings, ...args], { ...quietly, cwd: archives });
  apt("update");
  apt("install", "--download-only", "--reinstall", "--no-install-recommends", ...packages);
  for (const name of bare)
    apt(
      "download",
      /Depends: (\S+)/.exec(execFileSync("apt-cache", [...settings, "depends", name], { encoding: "utf8" }))[1],
    );
  const unpack = 'dpkg-deb --fsys-tarfile "$1" | tar --extract --keep-directory-symlink --directory "$2"';
  for (const file of readdirSync(archives).filter((name) => name.endsWith(".deb")))
    execFileSync("bash", ["-o", "pipefail", "-c", unpack, "unpack", join(archives, file), root]);
  rmSync(state, { recursive: true });
}

/** A folder with these Debian packages unpacked. */
export const debian = (packages) =>
  cached(packages, (root, announce) => {
    announce();
    unpackDebian(root, packages);
  });

/** The environment in which an unpacked package's programs run. */
export function debianEnv(root) {
  const multiarch = `${process.arch === "arm64" ? "aarch64" : "x86_64"}-linux-gnu`;
  return {
    ...process.env,
    PATH: [
      ...["usr/bin", "usr/sbin", "bin", "sbin"].map((folder) => join(root, folder)),
      process.env.PATH,
      "/usr/sbin",
      "/sbin",
    ].join(":"),
    LD_LIBRARY_PATH: [join(root, "usr/lib", multiarch), join(root, "lib", multiarch)].join(":"),
  };
}

/** A Kubernetes program or etcd, from KUBEBUILDER_ASSETS if it is there. */
export function kubernetes(program) {
  const fetched = (version) =>
    conda(
      [`kubernetes-server=${version}`, `kubernetes-client=${version}`, "etcd"],
      `, or set KUBEBUILDER_ASSETS to a folder that holds ${program}`,
    );
  try {
    // Any etcd will do, and conda-forge may not have the version of the binaries that were given.
    return (
      givenBinary(program) ?? join(fetched(lane.isGiven && program === "etcd" ? DEFAULT_LANE : lane.version), program)
    );
  } catch (cause) {
    if (!lane.isGiven) throw cause;
    throw new Error(
      `KUBEBUILDER_ASSETS has no ${program} for its Kubernetes ${lane.version}, and none could be fetched`,
      { cause },
    );
  }
}

export const helm = () => join(conda(["kubernetes-helm"]), "helm");
export const node24 = () => join(conda(["nodejs=24"]), "node");
export const cosign = () => join(conda(["cosign=3"]), "cosign");
/** A `bin` folder. actionlint checks a workflow's scripts only if it finds shellcheck. */
export const workflowLinters = () => conda(["actionlint", "shellcheck"]);
/** A `bin` folder. kubectl's completion for bash needs bash-completion. */
export const shells = () => conda(["zsh", "fish", "bash-completion"]);
export const containerRuntime = () =>
  debian(["containerd", "runc", "busybox-static", "containernetworking-plugins", "iproute2"]);
export const systemd = () => debian(["systemd"]);
export const emulator = () => debian(["qemu-system-x86", "kmod", "e2fsprogs"]);
export const buildah = () => debian(["buildah"]);

/** Debian's Prometheus: conda-forge's has no promtool. Newer releases keep promtool in a package that this one depends on. */
export const prometheus = (program) => join(debian(["prometheus"]), "usr/bin", program);
