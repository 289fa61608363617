import { sortedSet } from "../../model/collections.ts";
import { type Condition, RESOURCES_READY } from "../../model/node.ts";
import { clip, someOf } from "../../model/text.ts";
import type { Standing } from "../state/readiness.ts";

/** The `ExtendedResourcesReady` condition, or undefined to leave it as it is until the slices are listed. */
export function report(standings: readonly Standing[], valuesChanged: boolean): Condition | undefined {
  const lacks = sortedSet(standings.flatMap((standing) => standing.lacks.map(({ message }) => message)));
  if (standings.some(({ pending }) => pending) && !(valuesChanged && lacks.length > 0)) return undefined;
  return lacks.length === 0
    ? {
        type: RESOURCES_READY,
        status: "True",
        reason: "ResourcesPresent",
        message: "All declared resources are allocatable",
      }
    : {
        type: RESOURCES_READY,
        status: "False",
        reason: "ResourcesMissing",
        message: clip(someOf(lacks, 10, "; "), 2048),
      };
}
