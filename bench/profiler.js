// Loaded into restock for --profile. A SIGUSR2 starts V8's profiler, and the next one stops it and writes the profile.
import { writeFileSync } from "node:fs";
import { Session } from "node:inspector/promises";

const file = new URL(import.meta.url).searchParams.get("file");
const session = new Session();
session.connect();
await session.post("Profiler.enable");

let isRunning = false;
process.on("SIGUSR2", async () => {
  isRunning = !isRunning;
  if (isRunning) await session.post("Profiler.start");
  else writeFileSync(file, JSON.stringify((await session.post("Profiler.stop")).profile));
  console.error("switched the profiler");
});
