import type { Counter } from "prom-client";

/** Keeps a counter, from zero, for each of a changing set of labels and for no others. */
export class DeclaredSeries<L extends string> {
  #declared = new Map<string, Record<L, string>>();

  constructor(private readonly counter: Counter<L>) {}

  declare(wanted: readonly Record<L, string>[]): void {
    const declared = new Map(wanted.map((labels) => [JSON.stringify(labels), labels]));
    for (const [key, labels] of this.#declared) if (!declared.has(key)) this.counter.remove(labels);
    for (const [key, labels] of declared) if (!this.#declared.has(key)) this.counter.inc(labels, 0);
    this.#declared = declared;
  }

  /** Counts one under the first of these that is declared. */
  count(...choices: Record<L, string>[]): void {
    const labels = choices.find((each) => this.#declared.has(JSON.stringify(each)));
    if (labels) this.counter.inc(labels);
  }
}
