import { printable } from '@caulk/pod-spec';

/** Prints each argument as one line. Control characters in it are escaped. */
export function printLines(...lines: string[]): void {
  process.stdout.write(lines.map((line) => `${printable(line)}\n`).join(''));
}

export function printJson(value: unknown): void {
  process.stdout.write(`${JSON.stringify(value, undefined, 2).replace(/[^\n]+/g, printable)}\n`);
}
