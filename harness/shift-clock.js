// Preloaded into the operator to move its clocks. No API call can make a node old, or ten minutes pass.
import { subscribe } from "node:diagnostics_channel";

/** Time that has passed for the operator and the API server alike. */
let shiftMs = Number(process.env.CLOCK_SHIFT_SECONDS ?? 0) * 1000;
/** How far the operator's own clock is ahead of the API server's. */
const skewMs = Number(process.env.CLOCK_SKEW_SECONDS ?? 0) * 1000;

const realNow = Date.now;
Date.now = () => realNow() + shiftMs + skewMs;

subscribe("http.client.response.finish", ({ response: { headers } }) => {
  headers.date &&= new Date(Date.parse(headers.date) + shiftMs).toUTCString();
});

process.on("SIGUSR2", () => {
  shiftMs += 60_000;
  process.stderr.write("a minute has passed\n");
});
