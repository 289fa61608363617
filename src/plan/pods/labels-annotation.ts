// The list that the label guard reads: `KEY=VALUE` for a label that must stay as it is, and `KEY` for one that must stay.
import { own } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";

export const LABELS_IN_USE = "restock.dev/labels-in-use";

/** The listed entries that no pod needs, and since when. */
export type UnusedLabels = ReadonlyMap<string, number>;

export const readLabelsInUse = ({ annotations }: Node): string[] => own(annotations, LABELS_IN_USE)?.split(",") ?? [];

export const labelsInUseAnnotation = (entries: readonly string[]): Record<string, string | undefined> => ({
  [LABELS_IN_USE]: entries.length > 0 ? entries.join(",") : undefined,
});
