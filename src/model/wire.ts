// Kubernetes' objects as JSON, from the types of its client library. Only types are imported, so none of it is bundled.
import type { V1ObjectMeta } from "@kubernetes/client-node";

/** The tree of fields that one manager owns. */
interface FieldSet {
  readonly [field: string]: FieldSet | undefined;
}

type Field<K, T> = K extends "fieldsV1" ? FieldSet : Wire<T>;

/**
 * A type of the library's as the API server sends it. The library turns times into `Date`s, and puts `_` before a field
 * that is named like a keyword. On the wire a time is text, or null if it is unset. What the library leaves untyped is
 * `unknown`.
 */
export type Wire<T> = unknown extends T
  ? unknown
  : T extends Date
    ? string | null
    : T extends readonly (infer Item)[]
      ? readonly Wire<Item>[]
      : T extends object
        ? { readonly [K in keyof T as K extends `_${infer Name}` ? Name : K]: Field<K, T[K]> }
        : T;

export type RawMeta = Wire<V1ObjectMeta> & { readonly name: string };

export const identity = ({ name, uid = "", resourceVersion = "" }: RawMeta) => ({ name, uid, resourceVersion });

/** A whole object. It always has a name, but one from a file may lack what a `spec` or a `status` requires. */
export type Raw<T> = { readonly metadata: RawMeta } & {
  readonly [K in keyof T as Exclude<K, "metadata">]: Partial<Wire<T[K]>>;
};

/** A merge patch, in which null deletes a field. In a strategic one, `$patch` deletes an item of a list. */
export type Patch<T> = T extends readonly (infer Item)[]
  ? readonly (Item | (Partial<Item> & { readonly $patch: "delete" }))[]
  : T extends object
    ? { readonly [K in keyof T]?: Patch<T[K]> | null }
    : T;
