import { setTimeout as delay } from 'node:timers/promises';
import { Scope, type ScopeOptions, unownedDescriptors, walkCensus } from './index.js';

const SETTLE_MS = 3_000;
const POLL_MS = 10;
/** Tests own servers and containers, which a busy machine is slow to stop. */
const CLOSE_TIMEOUT_MS = 60_000;

/** Handles that keep a process alive and have no descriptor of their own to show it. */
const HANDLE_KINDS = new Set(['Timeout', 'FSEventWrap', 'StatWatcher', 'ProcessWrap']);

/** Node opens these on first use and keeps them. */
const RUNTIME_DESCRIPTOR = /^(anon_inode:|pipe:|\/dev\/null$|\/dev\/u?random$)/;

const testScopes = new Set<Scope>();

export interface LeakCheck extends AsyncDisposable {
  /** Waits briefly for things to end, then throws an error that names each survivor. */
  verify(): Promise<void>;
}

/** A root scope for a test. `checkLeaks()` names it if it is left open or gets stuck. */
export function testScope(name = '', options?: ScopeOptions): Scope {
  const scope = Scope.root('test', name, { closeTimeoutMs: CLOSE_TIMEOUT_MS, ...options });
  testScopes.add(scope);
  return scope;
}

/**
 * Notes what is held now, and on disposal fails if anything has been added: a socket or file
 * that no test scope owns, a timer, watcher or child process, or a test scope.
 * Given a scope, it also checks that scope's census, while the scope is still open.
 *
 * It looks at the whole process, so tests in one process must run one at a time.
 */
export function checkLeaks(scope?: Scope, { settleMs = SETTLE_MS } = {}): LeakCheck {
  const before = holdings(scope);
  const verify = async (): Promise<void> => {
    const deadline = performance.now() + settleMs;
    for (;;) {
      const survivors = added(before, holdings(scope));
      if (survivors.length === 0) return;
      if (performance.now() > deadline) {
        throw new Error(['These were not released:', ...survivors].join('\n  '));
      }
      await delay(POLL_MS);
    }
  };
  return { verify, [Symbol.asyncDispose]: verify };
}

function holdings(scope: Scope | undefined): string[] {
  for (const root of testScopes) if (root.census().state === 'closed') testScopes.delete(root);
  const roots = [...new Set([...testScopes, ...(scope ? [scope.root] : [])])];
  const held = roots.map((root) => `scope ${root.path}`);
  for (const [path, { holds }] of scope ? walkCensus(scope.census()) : []) {
    held.push(path);
    for (const [kind, count] of Object.entries(holds)) {
      held.push(...Array<string>(count).fill(`${kind} in ${path}`));
    }
  }
  for (const target of unownedDescriptors(...roots.map((root) => root.census())).values()) {
    if (!RUNTIME_DESCRIPTOR.test(target)) held.push(`descriptor of ${target}`);
  }
  return [...held, ...process.getActiveResourcesInfo().filter((kind) => HANDLE_KINDS.has(kind))];
}

/** Compared by name, not in total, so that one thing ending cannot hide another's leak. */
function added(before: string[], after: string[]): string[] {
  const counts = new Map<string, number>();
  for (const name of after) counts.set(name, (counts.get(name) ?? 0) + 1);
  for (const name of before) counts.set(name, (counts.get(name) ?? 0) - 1);
  return [...counts]
    .filter(([, count]) => count > 0)
    .map(([name, count]) => (count > 1 ? `${name} (${count} times)` : name));
}
