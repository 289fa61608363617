/** Pods or slices, by the node they are on; under "", the slices that are no one node's own. */
export class NodeIndex<T extends { readonly uid: string; readonly nodeName: string }> {
  readonly #byNode = new Map<string, readonly T[]>();

  on(nodeName: string): readonly T[] {
    return this.#byNode.get(nodeName) ?? [];
  }

  /** Lists are replaced, never edited, so a plan that is under way keeps a consistent view. */
  replace(before: T | undefined, after: T | undefined): void {
    if (before) {
      const rest = this.on(before.nodeName).filter(({ uid }) => uid !== before.uid);
      if (rest.length > 0) this.#byNode.set(before.nodeName, rest);
      else this.#byNode.delete(before.nodeName);
    }
    if (after) this.#byNode.set(after.nodeName, this.on(after.nodeName).concat(after));
  }
}
