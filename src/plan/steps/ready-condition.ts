import { sortedSet } from "../../model/collections.ts";
import { type Condition, RESOURCES_READY } from "../../model/node.ts";
import { clip, someOf } from "../../model/text.ts";
import type { Readiness } from "../state/readiness.ts";

/** The `ExtendedResourcesReady` condition, or undefined to leave it as it is until the slices are listed. */
export function report(readinesses: readonly Readiness[], valuesChanged: boolean): Condition | undefined {
  const unmet = sortedSet(readinesses.flatMap((readiness) => readiness.unmet.map(({ message }) => message)));
  if (readinesses.some(({ pending }) => pending) && !(valuesChanged && unmet.length > 0)) return undefined;
  return unmet.length === 0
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
        message: clip(someOf(unmet, 10, "; "), 2048),
      };
}
