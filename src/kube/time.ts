import { parseTime } from "../model/time.ts";

/** Events and Leases insist on six fractional digits. */
export const microTime = (at: number): string => new Date(at).toISOString().replace("Z", "000Z");

/** The API server's clock, which stamps every object. The local one may be minutes or days away from it. */
export class ServerClock {
  #offsetMs = 0;

  now(): number {
    return Date.now() + this.#offsetMs;
  }

  /**
   * Takes the `Date` header of a response that has just arrived. It is in whole seconds and was written at some moment of
   * the exchange, so it only bounds the offset. Moving no further than those bounds leaves a clock that agrees as it is.
   */
  observe(header: string | undefined, tookMs: number): void {
    const date = parseTime(header);
    if (date === undefined) return;
    const least = date - Date.now();
    this.#offsetMs = Math.min(Math.max(this.#offsetMs, least), least + 1000 + Math.ceil(tookMs));
  }
}
