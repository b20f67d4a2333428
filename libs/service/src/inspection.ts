import { existsSync, readFileSync } from 'node:fs';
import { type Inspection, parseHeldFor } from '@caulk/contracts';
import { labelOf, openDescriptors, type Scope, unownedDescriptors, walkCensus } from '@caulk/scope';

/** Returns what inspects `scope`. Sockets that are open now, such as stdio, are not its to explain. */
export function createInspector(scope: Scope): () => Inspection {
  const inherited = new Set(openDescriptors().values());
  return () => {
    const census = scope.census();
    // The task that answers this very request is not news.
    census.children = census.children.filter((child) => labelOf(child) !== 'bus-handler inspect');
    const marked = [...walkCensus(census)].flatMap(
      ([, { heldFor }]) => parseHeldFor(heldFor).socket ?? [],
    );
    const unowned = [...unownedDescriptors(scope.root.census())].filter(
      ([descriptor, target]) =>
        descriptor > 2 && target.startsWith('socket:') && !inherited.has(target),
    );
    const known = unowned.length > 0 ? describeSockets() : new Map<string, string>();
    return {
      pid: process.pid,
      census,
      unownedSockets: unowned.map(([, target]) => `${known.get(target) ?? ''} ${target}`.trim()),
      goneSockets: [...new Set(marked)].filter((path) => !existsSync(path)),
    };
  };
}

/** The kernel's tables, from `socket:[INODE]` to words. */
function describeSockets(): Map<string, string> {
  const rows = (table: string): string[][] => {
    const file = `/proc/self/net/${table}`;
    const lines = existsSync(file) ? readFileSync(file, 'utf8').trim().split('\n') : [];
    return lines.slice(1).map((line) => line.trim().split(/\s+/));
  };
  const portOf = (address = ''): number => Number.parseInt(address.split(':')[1] ?? '', 16);
  const known = new Map<string, string>();
  for (const row of rows('unix')) {
    known.set(`socket:[${row[6] ?? ''}]`, ['Unix', ...row.slice(7)].join(' '));
  }
  for (const row of [...rows('tcp'), ...rows('tcp6')]) {
    const peer = portOf(row[2]) === 0 ? 'listening' : `to port ${portOf(row[2])}`;
    known.set(`socket:[${row[9] ?? ''}]`, `TCP port ${portOf(row[1])} ${peer}`);
  }
  return known;
}
