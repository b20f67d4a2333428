import type { ObjectContent } from '@caulk/contracts';
import type { Kind } from './objects.js';

/** The source has answered, and what the pod names is not there. */
export class MissingError extends Error {
  override readonly name = 'MissingError';
}

export function describe(kind: Kind, name: string): string {
  return `${kind.toLowerCase()} ${JSON.stringify(name)}`;
}

export function missingObject(kind: Kind, name: string): MissingError {
  return new MissingError(`${describe(kind, name)} not found: create it, or mark it optional`);
}

export function missingKey(kind: Kind, name: string, key: string): MissingError {
  return new MissingError(
    `${describe(kind, name)} has no key ${JSON.stringify(key)}: add it, or mark it optional`,
  );
}

/** Each key's bytes. */
export function entriesOf({ text, base64 }: Omit<ObjectContent, 'version'>): Map<string, Buffer> {
  const decoded = (values: Record<string, string>, as: BufferEncoding): [string, Buffer][] =>
    Object.entries(values).map(([key, value]) => [key, Buffer.from(value, as)]);
  return new Map([...decoded(text, 'utf8'), ...decoded(base64, 'base64')]);
}
