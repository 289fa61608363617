import { createHash } from "node:crypto";
import { mkdirSync, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { Command } from "commander";

export const manifest = JSON.parse(readFileSync("package.json", "utf8"));

/** The command line of a step. Each reads and writes the folder of files that the release will publish. */
export const step = (description) =>
  new Command().description(description).option("--out <folder>", "the release's files", "build/release");

export function optionsOf(command) {
  const options = command.parse().opts();
  mkdirSync(options.out, { recursive: true });
  return { ...options, out: resolve(options.out) };
}

export const sha256 = (path) => createHash("sha256").update(readFileSync(path)).digest("hex");
