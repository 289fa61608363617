import pino from "pino";

export type Log = pino.Logger;

export const LOG_LEVELS = ["trace", "debug", "info", "warn", "error"] as const;

const UNBATCHED_LINES_A_SECOND = 20;
const BATCH_MS = 100;

/**
 * Writes each line at once, but for the `info` lines of a burst, where a system call for each costs more than a plan.
 * Those wait a moment, and only a kill can lose them.
 */
function batchingBursts(write: (text: string) => void): pino.DestinationStream {
  let [batch, lines, secondEndsAt] = ["", 0, 0];
  const flush = () => {
    if (batch) write(batch);
    batch = "";
  };
  // The first of these comes before the error is printed, which keeps the order.
  process.on("uncaughtExceptionMonitor", flush).on("exit", flush);
  return {
    write(line) {
      const now = performance.now();
      if (now >= secondEndsAt) [lines, secondEndsAt] = [0, now + 1000];
      const waits = ++lines > UNBATCHED_LINES_A_SECOND && line.startsWith('{"level":"info"');
      if (waits && !batch) setTimeout(flush, BATCH_MS).unref();
      batch += line;
      if (!waits) flush();
    },
  };
}

/** JSON escapes the C0 controls. A terminal acts on DEL and the C1 controls too. */
const harmless = (text: string): string =>
  text.replace(/[\x7f-\x9f]/g, (char) => `\\u00${char.charCodeAt(0).toString(16)}`);

/** JSON lines on stderr. */
export function createLog(level: string): Log {
  const stderr = pino.destination({ fd: 2, sync: true });
  return pino(
    {
      level,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      redact: ["headers", "*.headers"],
    },
    batchingBursts((text) => stderr.write(harmless(text))),
  );
}
