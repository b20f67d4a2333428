/** A YAML or JSON object of which nothing is known yet. */
export type Fields = Record<string, unknown>;

export function textOf(fields: Fields, name: string): string | undefined {
  const value = fields[name] ?? '';
  if (typeof value !== 'string') throw new Error(`${name} must be text`);
  return value || undefined;
}

export function listOf(fields: Fields, name: string): unknown[] {
  const value = fields[name] ?? [];
  if (!Array.isArray(value)) throw new Error(`${name} must be a list`);
  return value;
}

/** A token goes into a header. */
export function checkToken(token: string | undefined): void {
  if (token !== undefined && !/^[!-~]+$/.test(token)) {
    throw new Error('the token must be one word of printable ASCII');
  }
}
