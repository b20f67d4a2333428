import type { Definition } from './definitions.js';

export type SubjectKind = 'event' | 'request' | 'snapshot' | 'changed';

/** Any text as one token of a subject, so that a dot, space or wildcard in it stays text. */
function token(text: string): string {
  const escape = (character: string): string =>
    [...Buffer.from(character)].map((byte) => `_${byte.toString(16).padStart(2, '0')}`).join('');
  return text.replace(/[^A-Za-z0-9-]/gu, escape) || '_';
}

/** Subjects are `NAMESPACE.KIND.OWNER.NAME.vVERSION`, so permissions can go by kind and owner. */
export class Subjects {
  readonly #prefix: string;
  readonly stream: string;

  constructor(namespace: readonly string[]) {
    this.#prefix = namespace.map(token).join('.');
    this.stream = namespace.map(token).join('__');
  }

  of(kind: SubjectKind, { owner, name, version }: Definition): string {
    return `${this.#prefix}.${kind}.${token(owner)}.${token(name)}.v${version}`;
  }

  /** A pattern for every subject of a kind, or for those of one owner. */
  all(kind: SubjectKind, owner?: string): string {
    return `${this.#prefix}.${kind}.${owner === undefined ? '' : `${token(owner)}.`}>`;
  }

  /** Where a service says that it is back. Without an owner, a pattern for all of them. */
  hello(owner?: string): string {
    return `${this.#prefix}.hello.${owner === undefined ? '*' : token(owner)}`;
  }

  /** The prefix of a client's reply subjects. Without a client, of every client's. */
  inbox(client?: string): string {
    return `${this.#prefix}.inbox${client === undefined ? '' : `.${token(client)}`}`;
  }
}
