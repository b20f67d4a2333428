import type { ApiObject } from '@caulk/contracts';
import { Wakeup } from '@caulk/scope';
import { HttpError, statusOf } from '../http/errors.js';
import { beginStreaming, JSON_TYPE, writeChunk } from '../http/respond.js';
import { isOn, type PlainCall } from '../http/route.js';
import type { Catalog } from './catalog.js';
import type { Resource } from './resource.js';
import type { Selector } from './selectors.js';

const DEFAULT_TIMEOUT_SECONDS = 4 * 3600;

/** Streams the changes to the selected objects. A slow reader skips states, and queues none. */
export async function watch(
  {
    resource,
    catalog,
    stallTimeoutMs,
  }: { resource: Resource; catalog: Catalog; stallTimeoutMs: number },
  { scope, query, response }: PlainCall,
  selects: Selector,
  present: (object: ApiObject) => object,
): Promise<void> {
  if (isOn(query, 'sendInitialEvents')) {
    throw new HttpError(422, 'sendInitialEvents is not supported: list, then watch');
  }
  if (!resource.follow)
    throw new HttpError(405, `${resource.plural} of ${resource.apiVersion} cannot be watched`);
  const from = wholeNumber(query, 'resourceVersion');
  const seconds = wholeNumber(query, 'timeoutSeconds') || DEFAULT_TIMEOUT_SECONDS;
  const deadline = performance.now() + seconds * 1000;
  const changed = new Wakeup();
  resource.follow(scope, changed.notify);
  const emit = (type: string, object: object): Promise<unknown> =>
    writeChunk(scope, response, `${JSON.stringify({ type, object })}\n`, stallTimeoutMs);

  const { entries } = catalog.update(await resource.list(scope));
  let changes = from === 0 ? entries : catalog.since(from);
  const listed = [...entries, ...(changes ?? [])].filter(({ addedAt }) => addedAt <= from);
  const shown = new Set(
    listed.filter(({ object }) => selects(object)).map(({ addedAt }) => addedAt),
  );
  beginStreaming(response, JSON_TYPE);
  while (changes) {
    const { version } = catalog;
    for (const { object, addedAt, removed } of changes) {
      if (!removed && selects(object)) {
        await emit(shown.has(addedAt) ? 'MODIFIED' : 'ADDED', present(object));
        shown.add(addedAt);
      } else if (shown.delete(addedAt)) {
        await emit('DELETED', present(object));
      }
    }
    const leftMs = deadline - performance.now();
    if (leftMs <= 0 || !(await changed.wait(scope, leftMs))) return void response.end();
    changes = catalog.update(await resource.list(scope)).since(version);
  }
  await emit('ERROR', statusOf(new HttpError(410, 'too old resource version: list again')));
  response.end();
}

function wholeNumber(query: URLSearchParams, name: string): number {
  const text = query.get(name) ?? '';
  if (/^\d*$/.test(text)) return Number(text);
  throw new HttpError(400, `${name} must be a whole number`);
}
