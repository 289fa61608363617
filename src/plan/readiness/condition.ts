import { sortedSet } from "../../model/collections.ts";
import { type Condition, conditionOf, RESOURCES_READY } from "../../model/node.ts";
import { clip, someOf } from "../../model/text.ts";
import { adding, type Draft, type Step } from "../draft.ts";
import { readinessOf } from "./checks.ts";

function conditionFor(unmet: readonly string[]): Condition {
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

/** The record holds no minimums. So an all-clear stands until a value is taken away, and nothing can bring it back. */
function whileReleasing({ node, changes }: Draft): Condition[] {
  if (conditionOf(node, RESOURCES_READY)?.status === "True" && changes.every(({ action }) => action === "restore"))
    return [];
  return [
    {
      type: RESOURCES_READY,
      status: "Unknown",
      reason: "ReleasePending",
      message: "No policy says any more what the node must have",
    },
  ];
}

/** Works out each policy's readiness from the values as they will be, and sums it up in `ExtendedResourcesReady`. */
export const readyCondition: Step = (context, draft) => {
  const { live, frozen, isServed } = context.ownership;
  if (live.length === 0 && isServed) return adding(draft, { conditions: whileReleasing(draft) });
  if (live.length === 0) return frozen.length > 0 ? draft : adding(draft, { droppedConditions: [RESOURCES_READY] });
  const readiness = live.map((policy) => readinessOf(context, draft.node, policy));
  const unmet = sortedSet(readiness.flatMap((each) => each.unmet.map(({ message }) => message)));
  // Until the slices or pods are listed the condition stays as it is, unless this very plan takes a value away.
  const isKnown = readiness.every(({ pending }) => !pending) || (draft.changes.length > 0 && unmet.length > 0);
  return adding({ ...draft, readiness }, { conditions: isKnown ? [conditionFor(unmet)] : [] });
};
