/** The same numbers, from 0 up to 1, for the same seed. */
export function seeded(seed) {
  let state = seed;
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), 1 | state);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
}

/** A clock that moves only in `advance`. */
export function virtualClock() {
  const timers = new Set();
  let now = 0;
  return {
    now: () => now,
    monotonic: () => now,
    startTimer(delayMs, fire) {
      const timer = { at: now + delayMs, fire };
      timers.add(timer);
      return () => timers.delete(timer);
    },
    async advance(ms) {
      for (const end = now + ms; ;) {
        await new Promise(setImmediate);
        let next = { at: end };
        for (const timer of timers) if (timer.at < next.at) next = timer;
        now = next.at;
        if (!timers.delete(next)) return;
        next.fire();
      }
    },
  };
}

/** Loses and repeats messages, each at the rate `faults`, and delivers them in any order. */
export function memoryTransport(clock, random, maxPayload = 512) {
  const subscriptions = new Set();
  let ids = 0;
  const deliver = (subscription, message) => {
    const copies = random() < transport.faults ? 0 : random() < transport.faults ? 2 : 1;
    for (let copy = 0; copy < copies; copy++) {
      clock.startTimer(random() * 50, () => {
        if (subscriptions.has(subscription)) subscription.onMessage(message);
      });
    }
  };
  const connection = {
    maxPayload,
    publish(subject, data, request) {
      const listeners = [...subscriptions].filter(({ pattern }) => pattern.test(subject));
      for (const listener of listeners) deliver(listener, { subject, data, ...request });
      if (!request || listeners.length > 0) return;
      for (const asker of subscriptions) {
        const refusal = { subject: request.reply, data: Buffer.of(), noResponders: true };
        if (asker.pattern.test(request.reply)) deliver(asker, refusal);
      }
    },
    subscribe(subject, onMessage) {
      const source = subject.replaceAll('.', '\\.').replaceAll('*', '[^.]+').replace('>', '.+');
      const subscription = { pattern: new RegExp(`^${source}$`), onMessage };
      subscriptions.add(subscription);
      return () => subscriptions.delete(subscription);
    },
    flush: async () => undefined,
  };
  const transport = { faults: 0, connect: async () => connection, uniqueId: () => `id-${++ids}` };
  return transport;
}
