/** Whole seconds, as the API server stores times. */
export function apiTime(epochMs: number): string {
  return new Date(epochMs).toISOString().replace(/\.\d+Z$/, 'Z');
}
