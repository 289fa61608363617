export interface Result {
  readonly name: string;
  readonly ok: boolean;
  readonly message: string;
  readonly cure?: string;
}

export const passed = (name: string, message: string): Result => ({ name, ok: true, message });

export const failed = (name: string, message: string, cure: string): Result => ({ name, ok: false, message, cure });

export const REINSTALL = "run helm upgrade with this release's chart";
