/** An object that a command prints for people to read and then apply. */
export interface Document<Body extends object = object> {
  readonly comments: readonly string[];
  readonly body: Body;
}
