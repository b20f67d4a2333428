import { printable } from './printable.js';

export type FieldPath = readonly (string | number)[];

/** Something to say about one field. An error refuses the object, and a note is no problem at all. */
export interface Finding {
  severity: 'error' | 'warning' | 'note';
  path: FieldPath;
  message: string;
}

/** A finding, placed in a file. */
export interface Diagnostic {
  severity: Finding['severity'];
  file: string;
  line?: number | undefined;
  /** Such as `spec.containers[0].image`. */
  field?: string | undefined;
  message: string;
}

const MAX_QUOTED_LENGTH = 80;

export function error(path: FieldPath, message: string): Finding {
  return { severity: 'error', path, message };
}

export function warning(path: FieldPath, message: string): Finding {
  return { severity: 'warning', path, message };
}

export function note(path: FieldPath, message: string): Finding {
  return { severity: 'note', path, message };
}

/** For findings about a part of an object. */
export function under(prefix: FieldPath, findings: Iterable<Finding>): Finding[] {
  return [...findings].map((each) => ({ ...each, path: [...prefix, ...each.path] }));
}

/** A field's first error says it best, and makes anything further about that field noise. */
export function onePerField(findings: Finding[]): Finding[] {
  const refusedFields = new Set<string>();
  return findings.filter((finding) => {
    const field = JSON.stringify(finding.path);
    if (refusedFields.has(field)) return false;
    if (isError(finding)) refusedFields.add(field);
    return true;
  });
}

export function isError({ severity }: Pick<Finding, 'severity'>): boolean {
  return severity === 'error';
}

/** A user's text as part of a message. */
export function quote(text: string): string {
  const shown = text.length > MAX_QUOTED_LENGTH ? `${text.slice(0, MAX_QUOTED_LENGTH)}…` : text;
  return JSON.stringify(shown);
}

export function formatPath(path: FieldPath): string {
  const steps = path.map((step) => {
    if (typeof step === 'number') return `[${step}]`;
    return /^[\w-]{1,63}$/.test(step) ? `.${step}` : `[${quote(step)}]`;
  });
  return steps.join('').replace(/^\./, '');
}

/** One line, `file:line: severity: field: message`, that is safe to print on a terminal. */
export function formatDiagnostic({ file, line, severity, field, message }: Diagnostic): string {
  const place = line === undefined ? file : `${file}:${line}`;
  return printable([place, severity, field, message].filter(Boolean).join(': '));
}
