import { earliest } from "../../model/time.ts";
import { type Contest, isSameSubject, type Subject } from "../../plan/index.ts";

const WINDOW_MS = 60_000;
const OVERWRITES = 5;
const FIRST_BACKOFF_MS = 2000;
const LONGEST_BACKOFF_MS = 30_000;

export interface Write {
  readonly subject: Subject;
  /** Only writing the same thing again shows that someone undid it. */
  readonly content: string;
  /** A strip of a node that is Unknown. The next outage calls for the same write, and that is no fight. */
  readonly forOutage?: boolean;
}

interface History extends Write {
  readonly writtenAt: number;
  readonly repeats: readonly number[];
  /** How long to wait before the next write; 0 until the subject is contested. */
  readonly backoffMs: number;
}

/** Notices when another writer keeps undoing restock's writes, and slows restock's side of the fight. Times are on the monotonic clock. */
export class Contests {
  readonly #byNode = new Map<string, readonly History[]>();

  wrote(node: string, write: Write, now: number): void {
    const histories = this.#byNode.get(node) ?? [];
    const last = histories.find(({ subject }) => isSameSubject(subject, write.subject));
    const isRepeat = last?.content === write.content && now - last.writtenAt < WINDOW_MS;
    const repeats = isRepeat ? [...last.repeats.filter((at) => now - at < WINDOW_MS), now] : [];
    const isContested = isRepeat && (last.backoffMs > 0 || repeats.length >= OVERWRITES);
    const backoffMs = isContested ? Math.min(LONGEST_BACKOFF_MS, last.backoffMs * 2 || FIRST_BACKOFF_MS) : 0;
    this.#byNode.set(node, [
      ...histories.filter((each) => each !== last),
      { ...write, writtenAt: now, repeats, backoffMs },
    ]);
  }

  /** A subject stays contested until restock has not had to write it for a minute. */
  on(node: string, now: number): { contests: Contest[]; wakeAt: number | undefined } {
    const contested = (this.#byNode.get(node) ?? []).filter(
      ({ backoffMs, writtenAt }) => backoffMs > 0 && now - writtenAt < WINDOW_MS,
    );
    return {
      contests: contested.map(({ subject, writtenAt, backoffMs }) => ({
        subject,
        backedOff: now < writtenAt + backoffMs,
      })),
      wakeAt: earliest(
        contested.flatMap(({ writtenAt, backoffMs }) => [writtenAt + backoffMs, writtenAt + WINDOW_MS]),
        now,
      ),
    };
  }

  outageEnded(node: string): void {
    this.#keep(node, ({ forOutage }) => !forOutage);
  }

  sweep(now: number): void {
    for (const node of this.#byNode.keys()) this.#keep(node, ({ writtenAt }) => now - writtenAt < WINDOW_MS);
  }

  #keep(node: string, isWanted: (history: History) => boolean): void {
    const kept = this.#byNode.get(node)?.filter(isWanted) ?? [];
    if (kept.length > 0) this.#byNode.set(node, kept);
    else this.#byNode.delete(node);
  }
}
