import type { Readable } from 'node:stream';
import { type Scope, TimeoutError } from '@caulk/scope';
import type { KubeClient } from './client.js';
import { ApiError, hasCode, parseJson } from './errors.js';
import type { ApiObject } from './objects.js';

const PAGE_SIZE = '500';
/** Most watches have a bookmark about once a minute, but a server owes none. */
const DEFAULT_SILENCE_MS = 90_000;
const MIN_WATCH_SECONDS = 300;
const MIN_ROUND_MS = 1_000;
const MAX_LINE_LENGTH = 16 * 1024 * 1024;

export interface WatchOptions<T> {
  /** A collection, such as `/api/v1/pods`. */
  path: string;
  fieldSelector: string;
  /** All that there is: at first, and whenever changes may have been missed. */
  onList: (items: T[]) => void;
  onChange: (item: T, deleted: boolean) => void;
  /** Hears of each failure, and of `undefined` when all is well again. */
  onHealth?: (failure: unknown) => void;
  /** A watch that says nothing for this long may be dead, and is taken up anew. */
  silenceMs?: number;
}

interface WatchEvent<T> {
  type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK' | 'ERROR';
  object: T & { code?: number; message?: string };
}

/** Keeps the handlers informed until `owner` closes. It never gives up. */
export function listAndWatch<T extends ApiObject>(
  owner: Scope,
  client: KubeClient,
  options: WatchOptions<T>,
): void {
  const { path, fieldSelector, onList, onChange, onHealth = () => undefined } = options;
  const { silenceMs = DEFAULT_SILENCE_MS } = options;
  const urlWith = (query: Record<string, string>): string =>
    `${path}?${new URLSearchParams({ fieldSelector, ...query }).toString()}`;
  let version: string | undefined;

  const list = async (scope: Scope): Promise<string> => {
    const items: T[] = [];
    for (let next = ''; ;) {
      const page = await client.get<{
        metadata: { resourceVersion: string; continue?: string };
        items: T[];
      }>(scope, urlWith({ limit: PAGE_SIZE, ...(next && { continue: next }) }));
      items.push(...page.items.map(slimmed));
      next = page.metadata.continue ?? '';
      if (next) continue;
      scope.throwIfAborted();
      onList(items);
      return page.metadata.resourceVersion;
    }
  };

  const take = (line: string): void => {
    const { type, object } = parseJson(line) as WatchEvent<T>;
    if (type === 'ERROR') throw new ApiError(object.code ?? 500, object.message ?? 'watch failed');
    if (type !== 'BOOKMARK') onChange(slimmed(object), type === 'DELETED');
    version = object.metadata.resourceVersion;
  };

  const watch = async (parent: Scope, resourceVersion: string): Promise<void> => {
    await using scope = parent.child('api-stream');
    const silence = new TimeoutError(`the watch of ${path} was silent for ${silenceMs} ms`);
    const silent = (): void => scope.end(silence);
    let stopTimer = scope.after(silenceMs, silent);
    // Spread out, so that the watches of a node, and of a cluster, do not all end together.
    const timeoutSeconds = String(Math.round(MIN_WATCH_SECONDS * (1 + Math.random())));
    const query = { watch: 'true', allowWatchBookmarks: 'true', resourceVersion, timeoutSeconds };
    const response = await client.stream(scope, urlWith(query));
    onHealth(undefined);
    let partial = '';
    for await (const chunk of untilDropped(response)) {
      if (scope.aborted) break;
      stopTimer();
      stopTimer = scope.after(silenceMs, silent);
      const lines = chunk.split('\n');
      lines[0] = partial + (lines[0] ?? '');
      partial = lines.pop() ?? '';
      if (partial.length > MAX_LINE_LENGTH) throw new ApiError(500, 'a watch event is too large');
      for (const line of lines) if (line) take(line);
    }
    if (scope.reason !== silence) scope.throwIfAborted();
  };

  const round = async (scope: Scope): Promise<void> => {
    version ??= await list(scope);
    try {
      await watch(scope, version);
    } catch (error) {
      // A server that does not begin the watch may have fallen behind. A list is always current.
      const mayHaveMissed = error instanceof ApiError || error instanceof TimeoutError;
      if (mayHaveMissed && !hasCode(error, 429)) version = undefined;
      if (!hasCode(error, 410)) throw error;
    }
  };

  owner.task('api-watch', `${path}?${fieldSelector}`, async (scope) => {
    for (;;) {
      const startedAt = scope.clock.monotonic();
      await client.retry(scope, onHealth, round);
      await scope.sleep(MIN_ROUND_MS - (scope.clock.monotonic() - startedAt));
    }
  });
}

async function* untilDropped(response: Readable): AsyncGenerator<string> {
  try {
    yield* response.setEncoding('utf8') as AsyncIterable<string>;
  } catch {
    // Like silence, this is an ordinary end. If the server has gone, the next dial says so.
  }
}

/** Field ownership is often half of an object, and no node needs it. */
function slimmed<T extends ApiObject>(item: T): T {
  delete item.metadata.managedFields;
  return item;
}

/** A field selector in which the value stays text. */
export function fieldIs(field: string, value: string): string {
  return `${field}=${value.replace(/[\\,=]/g, '\\$&')}`;
}
