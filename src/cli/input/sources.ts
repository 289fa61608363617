// Turns `-f` arguments into text, however the files were saved.
import { createReadStream, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { decode, type Source } from "../../kube/yaml.ts";
import { messageOf } from "../../model/text.ts";
import { note } from "../terminal.ts";

/** 5,000 nodes as indented JSON come to about 100 MiB, and twice that in UTF-16. */
const MAX_MIB = 256;
const MAX_BYTES = MAX_MIB * 2 ** 20;

const tooLarge = () => new Error(`it is larger than the limit of ${MAX_MIB} MiB`);

async function readAll(stream: AsyncIterable<Buffer>): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stream) {
    size += chunk.length;
    if (size > MAX_BYTES) throw tooLarge();
    chunks.push(chunk);
  }
  return decode(Buffer.concat(chunks));
}

function filesAt(path: string): string[] {
  if (path === "-") return [path];
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) throw new Error(`cannot read ${path}: there is no such file or folder`);
  if (!stats.isDirectory()) return [path];
  return readdirSync(path)
    .sort()
    .filter((name) => !name.startsWith("."))
    .map((name) => join(path, name))
    .filter((file) => {
      const isManifest = /\.(ya?ml|json)$/i.test(file) && !statSync(file).isDirectory();
      if (!isManifest) note(`skipping ${file}: not a .yaml, .yml or .json file`);
      return isManifest;
    });
}

/** Files, the manifests directly inside folders, and `-` for standard input. */
export async function readSources(paths: readonly string[]): Promise<Source[]> {
  const sources: Source[] = [];
  for (const path of new Set(paths.flatMap(filesAt))) {
    const name = path === "-" ? "<stdin>" : path;
    try {
      if (path !== "-" && statSync(path).size > MAX_BYTES) throw tooLarge();
      sources.push({ name, text: await readAll(path === "-" ? process.stdin : createReadStream(path)) });
    } catch (error) {
      throw new Error(`cannot read ${name}: ${messageOf(error)}`, { cause: error });
    }
  }
  return sources;
}
