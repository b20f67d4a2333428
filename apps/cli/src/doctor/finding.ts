export interface Finding {
  check: string;
  /** A `warn` limits what the agent can do. A `fail` keeps it, or its pods, from running. */
  result: 'ok' | 'warn' | 'fail';
  /** What was found, and for a warning or a failure its mend. */
  detail: string;
}

export type Verdict = Omit<Finding, 'check'>;

export const ok = (detail: string): Verdict => ({ result: 'ok', detail });
export const warn = (detail: string): Verdict => ({ result: 'warn', detail });
export const fail = (detail: string): Verdict => ({ result: 'fail', detail });
