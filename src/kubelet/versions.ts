// Where kubelets differ. The tests run 1.30.3, 1.31.4, 1.32.3, 1.33.4 and 1.34.3, and also pass on OpenShift's build of
// 1.36.2. The rest is from the source of 1.30.14, 1.31.14, 1.32.13, 1.33.13, 1.34.9, 1.35.6 and 1.36.2 as MicroShift
// vendors it, upstream's changelogs, and the draft release notes of 1.37.
import { memoized } from "../model/memo.ts";

/** The first release with each rule. An earlier entry is a backport, which holds for its own minor version only. */
const SINCE = {
  /** Before, only a main container's request of an absent name is forgiven. */
  forgivesInitContainers: ["1.31.0"],
  /** Before, its first report may give all of the disk as allocatable, and pods be admitted against that. */
  reservesStorageAtOnce: ["1.31.0"],
  countsSidecarPorts: ["1.33.6", "1.34.0"],
  /** Before, it may take a container's dead first run for the container, and ask the plugin for its device again. */
  sparesRestartedContainers: ["1.34.7", "1.35.4", "1.36.0"],
  /** Before, a 0 is held against a request even if DRA serves it. */
  skipsDraResources: ["1.35.0"],
  /** Before, with `DRAExtendedResource` on, it skips every request of a name at 0, whether DRA serves it or not. */
  skipsOnlyDraResources: ["1.36.0"],
  /** Before, it does not know `mergeDefaultEvictionSettings`. */
  mergesEvictionDefaults: ["1.33.0"],
  /** Before, the sysctls for the sizes of TCP's buffers are unsafe ones. */
  allowsTcpBuffers: ["1.32.0"],
} as const;

const OLDEST_MINOR = 30;
const NEWEST_MINOR = 37;
/** For a node that gives no version: the one that is tested most. */
const ASSUMED = { minor: 34, patch: 3 };

export type Rules = Readonly<Record<keyof typeof SINCE, boolean>>;

/** Distributions add to the version, as in `v1.33.5-eks-113cf36` and `v1.34.1+k3s1`. */
function parse(version: string): typeof ASSUMED {
  const [, minor, patch] = /^v?1\.(\d+)\.(\d+)/.exec(version) ?? [];
  return minor ? { minor: Number(minor), patch: Number(patch) } : ASSUMED;
}

export const rulesOf = memoized(String, (kubeletVersion: string): Rules => {
  const { minor, patch } = parse(kubeletVersion);
  const has = (releases: readonly string[]) =>
    releases
      .map(parse)
      .some((first, index) =>
        first.minor === minor ? patch >= first.patch : minor > first.minor && index === releases.length - 1,
      );
  return Object.fromEntries(Object.entries(SINCE).map(([rule, releases]) => [rule, has(releases)])) as Rules;
});

/** Why the rules may not fit this kubelet, if they may not. */
export function doubtAbout(kubeletVersion: string): string | undefined {
  const { minor } = parse(kubeletVersion);
  if (minor >= OLDEST_MINOR && minor <= NEWEST_MINOR) return undefined;
  return `the rules of kubelet ${kubeletVersion}, since restock knows 1.${OLDEST_MINOR} to 1.${NEWEST_MINOR}`;
}
