import pino from "pino";

export type Log = pino.Logger;

export const LOG_LEVELS = ["trace", "debug", "info", "warn", "error"] as const;

/** JSON lines on stderr, written at once so that the last ones before a crash are not lost. */
export const createLog = (level: string): Log =>
  pino(
    {
      level,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      redact: ["headers", "*.headers"],
      // JSON escapes the C0 controls. A terminal acts on DEL and the C1 controls too.
      hooks: {
        streamWrite: (line) => line.replace(/[\x7f-\x9f]/g, (char) => `\\u00${char.charCodeAt(0).toString(16)}`),
      },
    },
    pino.destination({ fd: 2, sync: true }),
  );
