import { portName } from '../fields/rules.js';
import { type Field, type Visit, walk } from '../fields/shape.js';
import { error, type Finding, quote } from '../findings.js';
import { milliValue } from '../quantity.js';

/** Holds each field to its own rule in the table. */
export function checkValues(root: Field, decoded: object): Finding[] {
  const findings: Finding[] = [];
  walk(root, decoded, (at) => {
    const { field, value, path } = at;
    const problem = problemWith(at);
    if (problem) {
      findings.push(
        error(path, `${typeof value === 'string' ? quote(value) : String(value)} ${problem}`),
      );
    }
    if (field.type !== 'map') return;
    for (const key of Object.keys(value as object)) {
      const keyProblem = field.keyRule(key);
      if (keyProblem) findings.push(error([...path, key], `the name ${keyProblem}`));
    }
  });
  return findings;
}

function problemWith({ field, value }: Visit): string | undefined {
  switch (field.type) {
    case 'string':
      return field.rule?.(value as string);
    case 'integer':
      return outside(value as number, field.min, field.max);
    case 'quantity':
      return milliValue(value as string) < 0n ? 'must not be negative' : undefined;
    case 'port':
      if (typeof value === 'number') return outside(value, 1, 65535);
      return /^\d+$/.test(value as string)
        ? 'is a number: remove the quotes'
        : portName(value as string);
    default:
      return undefined;
  }
}

function outside(value: number, min: number, max: number): string | undefined {
  if (value >= min && value <= max) return undefined;
  return max === 0o777
    ? 'must be a file mode up to 0777: octal needs its leading 0, and JSON takes decimal'
    : `must be from ${min} to ${max}`;
}
