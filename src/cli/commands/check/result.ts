export interface Result {
  readonly name: string;
  readonly ok: boolean;
  readonly message: string;
  /** The fix, under its name in the JSON output. */
  readonly cure?: string;
}

export const passed = (name: string, message: string): Result => ({ name, ok: true, message });

export const failed = (name: string, message: string, fix: string): Result => ({ name, ok: false, message, cure: fix });

export const REINSTALL = "run helm upgrade with this release's chart";
