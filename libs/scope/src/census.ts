/** What one scope holds at one moment. It is plain data, so it can be sent as JSON. */
export interface Census {
  kind: string;
  name: string;
  /** The outside thing that this scope exists for, if it named one. */
  heldFor?: string | undefined;
  /** `stuck` means still closing past its deadline. */
  state: 'open' | 'closing' | 'stuck' | 'closed';
  ageMs: number;
  /** How many resources of each kind it holds itself, such as `{ timer: 2 }`. */
  holds: Record<string, number>;
  /** The file descriptors of the sockets that it holds itself. */
  descriptors: number[];
  children: Census[];
}

export function labelOf({ kind, name }: { kind: string; name: string }): string {
  return name === '' ? kind : `${kind} ${name}`;
}

/** Every scope in a census, parents first, each with the path that leads to it. */
export function* walkCensus(census: Census, above = ''): Generator<[path: string, scope: Census]> {
  const path = above + labelOf(census);
  yield [path, census];
  for (const child of census.children) yield* walkCensus(child, `${path} > `);
}

/** How many scopes and resources of each kind a census has in all. */
export function countByKind(census: Census): Map<string, number> {
  const counts = new Map<string, number>();
  const add = (kind: string, count: number): void => {
    counts.set(kind, (counts.get(kind) ?? 0) + count);
  };
  for (const [, scope] of walkCensus(census)) {
    add(scope.kind, 1);
    for (const [kind, count] of Object.entries(scope.holds)) add(kind, count);
  }
  return counts;
}
