import * as z from 'zod';
import {
  connectBus,
  defineEvent,
  defineKeyedSnapshot,
  defineRequest,
  defineSnapshot,
} from '../src/index.js';

export const sold = defineEvent({
  owner: 'shop',
  name: 'sold',
  payload: z.object({ n: z.number() }),
});
export const stock = defineSnapshot({ owner: 'shop', name: 'stock', state: z.array(z.string()) });
export const order = defineRequest({
  owner: 'shop',
  name: 'order',
  request: z.object({ item: z.string() }),
  reply: z.string(),
});

export async function join(scope, nats, name, options = {}) {
  const notices = [];
  const bus = await connectBus(scope, {
    url: `nats://${nats.user}:${nats.password}@127.0.0.1:${nats.port}`,
    name,
    namespace: ['test', 'node.example'],
    history: { maxBytes: 1_000_000, maxAgeMs: 3_600_000 },
    onNotice: (notice) => notices.push(notice),
    ...options,
  });
  return Object.assign(bus, { notices });
}

export const shelves = defineKeyedSnapshot({
  owner: 'shop',
  name: 'shelves',
  list: 'items',
  entry: z.object({ name: z.string(), label: z.string() }),
  rest: z.object({ edition: z.number() }),
});

/** Shares `store`, which has an `edition` and a list of `items`. Their names are the keys. */
export function shareShelves(scope, bus, store, options) {
  return bus.shareKeyed(
    scope,
    shelves,
    {
      rest: () => (store.edition === undefined ? undefined : { edition: store.edition }),
      keys: () => store.items.map(({ name }) => name),
      entry: (key) => store.items.find(({ name }) => name === key),
    },
    options,
  );
}
