const WINDOW_MS = 60_000;
const OVERWRITES = 5;
const FIRST_HOLD_MS = 2000;
const LONGEST_HOLD_MS = 30_000;

interface Contest {
  /** What was written. Only writing the same thing again shows that someone undid it. */
  readonly written: string;
  readonly writtenAt: number;
  readonly repeats: readonly number[];
  /** How long to wait before the next write; 0 until the subject is contested. */
  readonly holdMs: number;
}

export interface Contested {
  readonly subjects: readonly string[];
  /** The subjects that must not be written yet. */
  readonly held: ReadonlySet<string>;
  readonly wakeAt: number | undefined;
}

const PEACE: Contested = { subjects: [], held: new Set(), wakeAt: undefined };

/** Notices when another writer keeps undoing restock's writes, and slows restock's side of the fight. */
export class Contests {
  readonly #byNode = new Map<string, Map<string, Contest>>();

  wrote(node: string, subject: string, written: string, now: number): void {
    const contests = this.#byNode.get(node) ?? new Map<string, Contest>();
    this.#byNode.set(node, contests);
    const last = contests.get(subject);
    const isRepeat = last?.written === written && now - last.writtenAt < WINDOW_MS;
    const repeats = isRepeat ? [...last.repeats.filter((at) => now - at < WINDOW_MS), now] : [];
    const isContested = isRepeat && (last.holdMs > 0 || repeats.length >= OVERWRITES);
    const holdMs = isContested ? Math.min(LONGEST_HOLD_MS, last.holdMs * 2 || FIRST_HOLD_MS) : 0;
    contests.set(subject, { written, writtenAt: now, repeats, holdMs });
  }

  /** A subject stays contested until restock has not had to write it for a minute. */
  on(node: string, now: number): Contested {
    const contests = [...(this.#byNode.get(node) ?? [])].filter(
      ([, { holdMs, writtenAt }]) => holdMs > 0 && now - writtenAt < WINDOW_MS,
    );
    if (contests.length === 0) return PEACE;
    const isHeld = ({ writtenAt, holdMs }: Contest) => now < writtenAt + holdMs;
    return {
      subjects: contests.map(([subject]) => subject),
      held: new Set(contests.filter(([, contest]) => isHeld(contest)).map(([subject]) => subject)),
      wakeAt: Math.min(
        ...contests.map(([, contest]) => contest.writtenAt + (isHeld(contest) ? contest.holdMs : WINDOW_MS)),
      ),
    };
  }

  sweep(now: number): void {
    for (const [node, contests] of this.#byNode) {
      for (const [subject, { writtenAt }] of contests) if (now - writtenAt >= WINDOW_MS) contests.delete(subject);
      if (contests.size === 0) this.#byNode.delete(node);
    }
  }
}
