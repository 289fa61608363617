// When each entry under `advertise` was edited. The policy's status keeps that, so a rollout outlasts a failover.

import { sortedSet } from "../model/collections.ts";
import { parseAmount } from "../model/quantity.ts";
import { isPlausible, parseTime, timestamp } from "../model/time.ts";
import { isValid, type Policy } from "./policy.ts";
import type { AdvertiseEntry } from "./schema.ts";
import { type Edit, MAX_EDITS_OF_A_NAME } from "./status.ts";

/** For this long after a rollout has ended, going back is an undo, and reaches all nodes at once. */
const UNDO_MS = 86_400_000;

function sourceOf({ name, quantity = "", fromLabel, expression }: AdvertiseEntry): string {
  if (fromLabel !== undefined) return `fromLabel: ${fromLabel}`;
  return expression === undefined ? `quantity: ${parseAmount(name, quantity)}` : `expression: ${expression}`;
}

/** Undefined for an edit that is not spread. */
export const startOf = (edit: Edit | undefined): number | undefined => parseTime(edit?.editedAt);

/**
 * `status.edits` as it should be now. The last edit of a name is the one in force. Those before it are the values
 * that some nodes may still have, so that going back to one resumes its own rollout, and does not start a new one.
 */
export function editsOf(policy: Policy, stored: readonly Edit[] = [], now: number): Edit[] {
  if (!isValid(policy)) return [...stored];
  const { advertise = [], rolloutSeconds = 0, dryRun } = policy.spec;
  const endOf = (edit: Edit) => (startOf(edit) ?? 0) + rolloutSeconds * 1000;
  const isOver = (edit: Edit) => endOf(edit) <= now;
  const storedOf = (name: string): Edit[] => {
    const [first, ...later] = stored.filter((edit) => edit.name === name && isPlausible(startOf(edit) ?? 0, now));
    if (!first) return [];
    const last = later.at(-1) ?? first;
    if (endOf(last) + UNDO_MS <= now) return [last];
    // Once the last rollout has ended, no node has a value that was given up halfway.
    if (isOver(last)) return [first, ...later.slice(-1)];
    // No node has its turn in dryRun, so a rollout that is under way starts again afterwards.
    return dryRun ? [first].filter(isOver) : [first, ...later];
  };
  if (dryRun) return sortedSet(stored.map(({ name }) => name)).flatMap(storedOf);

  return advertise.flatMap((entry) => {
    const [name, source] = [entry.name, sourceOf(entry)];
    const edits = storedOf(name);
    const known = edits.findLastIndex((edit) => edit.source === source);
    if (known === 0 && edits.length > 1) return { name, source };
    if (known >= 0) return edits.slice(0, known + 1);
    const [first, ...later] = edits.slice(edits.every(isOver) ? -1 : 0);
    // Rounded up, so that no node's turn has passed before the time is stored.
    const edit = { name, source, ...(rolloutSeconds > 0 && { editedAt: timestamp(now + 1000) }) };
    return first ? [first, ...[...later, edit].slice(1 - MAX_EDITS_OF_A_NAME)] : edit;
  });
}
