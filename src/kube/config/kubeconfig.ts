// The kubeconfig format. As with kubectl, unknown fields are ignored, and only the entries in use need to be whole.
import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import * as z from "zod";
import { messageOf } from "../../model/text.ts";
import { decode, parseDocuments } from "../yaml.ts";

/** To kubectl, a field that is null or empty is one that is absent. */
const optional = <S extends z.ZodType>(schema: S) =>
  z.preprocess((value) => (value === null || value === "" ? undefined : value), schema.optional());

const text = optional(z.string());
const flag = optional(z.boolean());
const list = <S extends z.ZodType>(item: S) => optional(z.array(item));
const pathIn = (folder: string) => optional(z.string().transform((path) => resolve(folder, path)));

const contextSchema = () => z.object({ cluster: text, user: text, namespace: text });

const clusterSchema = (folder: string) =>
  z.object({
    server: text,
    "tls-server-name": text,
    "insecure-skip-tls-verify": flag,
    "certificate-authority": pathIn(folder),
    "certificate-authority-data": text,
    "proxy-url": text,
    "disable-compression": flag,
    extensions: list(z.object({ name: text, extension: z.unknown().optional() })),
  });

const execSchema = (folder: string) =>
  z.object({
    apiVersion: z.string(),
    // A bare name is looked up on the PATH.
    command: z
      .string()
      .min(1)
      .transform((command) => (command.includes("/") ? resolve(folder, command) : command)),
    args: list(z.string()),
    env: list(z.object({ name: z.string(), value: text })),
    installHint: text,
    provideClusterInfo: flag,
    interactiveMode: optional(z.enum(["Never", "IfAvailable", "Always"])),
  });

const userSchema = (folder: string) =>
  z
    .object({
      token: text,
      tokenFile: pathIn(folder),
      username: text,
      password: text,
      "client-certificate": pathIn(folder),
      "client-certificate-data": text,
      "client-key": pathIn(folder),
      "client-key-data": text,
      as: text,
      "as-uid": text,
      "as-groups": list(z.string()),
      "as-user-extra": optional(z.record(z.string(), list(z.string()))),
      exec: optional(execSchema(folder)),
      "auth-provider": optional(z.object({ name: z.string(), config: optional(z.object({ "id-token": text })) })),
    })
    // To go on would be to act with the user's own rights, where they asked for others.
    .refine(
      (user) =>
        user.as || !(user["as-uid"] || user["as-groups"]?.length || Object.keys(user["as-user-extra"] ?? {})[0]),
      { path: ["as"], error: "is required with as-uid, as-groups or as-user-extra" },
    );

export type Cluster = z.output<ReturnType<typeof clusterSchema>>;
export type User = z.output<ReturnType<typeof userSchema>>;
export type Exec = z.output<ReturnType<typeof execSchema>>;

const name = optional(z.coerce.string());
const entries = list(z.looseObject({ name }).nullable());
const fileSchema = z.object({ "current-context": name, contexts: entries, clusters: entries, users: entries });

export type Kubeconfig = z.output<typeof fileSchema> & { readonly path: string };

/** No message quotes a value, which may be a credential. */
function checked<S extends z.ZodType>(schema: S, value: unknown, where: string): z.output<S> {
  const result = schema.safeParse(value ?? {}, {
    error: ({ input }) => (input === undefined ? "is required" : undefined),
  });
  if (result.success) return result.data;
  const faults = result.error.issues.map(({ path, message }) => [path.join("."), message].filter(Boolean).join(": "));
  throw new Error(`${where}: ${faults.join("; ")}`);
}

export function readKubeconfig(path: string): Kubeconfig {
  let text: string;
  try {
    text = decode(readFileSync(path));
  } catch (error) {
    throw new Error(`cannot read the kubeconfig ${path}: ${messageOf(error)}`);
  }
  const [document] = parseDocuments({ name: path, text }, { repeatedKeys: true });
  return { ...checked(fileSchema, document, `cannot read the kubeconfig ${path}`), path };
}

/** The first file to have an entry of that name gives all of it, and its paths start from that file's folder. */
const finder =
  <S extends z.ZodType>(kind: "context" | "cluster" | "user", schemaFor: (folder: string) => S) =>
  (files: readonly Kubeconfig[], name = ""): z.output<S> | undefined => {
    for (const file of files) {
      const entry = file[`${kind}s`]?.find((each) => each && (each.name ?? "") === name);
      if (entry) return checked(schemaFor(dirname(file.path)), entry[kind], `the ${kind} "${name}" in ${file.path}`);
    }
    return undefined;
  };

export const findContext = finder("context", contextSchema);
export const findCluster = finder("cluster", clusterSchema);
export const findUser = finder("user", userSchema);

/** The content of a file that a field names. */
export function readField(field: string, path: string): Buffer {
  try {
    return readFileSync(path);
  } catch (error) {
    throw new Error(`cannot read the ${field}: ${messageOf(error)}`, { cause: error });
  }
}

/** What is given either as a file, or in base64 under `FIELD-data`. */
export function pem<F extends string>(entry: { [K in F | `${F}-data`]?: string }, field: F): string | undefined {
  const [path, data] = [entry[field], entry[`${field}-data`]];
  if (path) return readField(field, path).toString();
  return data ? Buffer.from(data, "base64").toString() : undefined;
}
