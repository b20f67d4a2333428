import { messageOf, type Scope } from '@caulk/scope';
import type { Msg } from 'nats';
import type { Definition } from './definitions.js';
import { BusError } from './errors.js';
import { errorFrame, FRAME, frame, PAGE_BYTES, TIMEOUT_HEADER } from './frames.js';
import type { Link } from './link.js';

const MAX_IN_FLIGHT = 4_096;
const DEFAULT_TIMEOUT_MS = 10_000;
const PAGES_PER_FLUSH = 8;

type Answer = (body: Uint8Array, scope: Scope) => Buffer | Promise<Buffer>;

/** Answers each request in a task of its own, which aborts at the requester's deadline. */
export function respond(
  link: Link,
  owner: Scope,
  kind: 'request' | 'snapshot',
  definition: Definition,
  answer: Answer,
): void {
  const { name } = definition;
  let inFlight = 0;
  link.subscribe(owner, link.subjects.of(kind, definition), (message) => {
    const { reply } = message;
    if (!reply) throw new BusError('invalid', `a ${name} request has no reply subject`);
    if (inFlight >= MAX_IN_FLIGHT) {
      const busy = `${link.name} is busy with ${MAX_IN_FLIGHT} ${name} requests`;
      link.publish(reply, errorFrame('unavailable', busy));
      return;
    }
    owner.task('bus-handler', name, async (scope) => {
      const { epoch } = link;
      inFlight++;
      link.publish(reply, frame(FRAME.accepted, epoch));
      scope.after(timeoutOf(message), () => {
        scope.end(new BusError('timeout', `${link.name} ran out of time for ${name}`));
      });
      try {
        await sendPages(link, scope, reply, epoch, await answer(message.data, scope));
      } catch (error) {
        link.publish(reply, failureFrame(link, owner, error));
      } finally {
        inFlight--;
      }
    });
  });
}

function timeoutOf(message: Msg): number {
  const timeoutMs = Number(message.headers?.get(TIMEOUT_HEADER));
  return timeoutMs > 0 ? timeoutMs : DEFAULT_TIMEOUT_MS;
}

function failureFrame(link: Link, owner: Scope, error: unknown): Buffer {
  if (owner.aborted) return errorFrame('unavailable', `${link.name} is stopping`);
  if (!(error instanceof BusError)) return errorFrame('failed', messageOf(error));
  if (error.code === 'invalid') link.notice({ kind: 'invalid', message: error.message });
  return errorFrame(error.code, error.message);
}

async function sendPages(
  link: Link,
  scope: Scope,
  reply: string,
  epoch: string,
  body: Buffer,
): Promise<void> {
  const pageBytes = Math.min(PAGE_BYTES, (link.maxPayload || PAGE_BYTES) - 1);
  for (let page = 1, start = 0; ; page++, start += pageBytes) {
    // Pages sent before a reconnect may be lost, and the rest alone would be a wrong answer.
    if (link.epoch !== epoch) throw new BusError('unavailable', `${link.name} lost the broker`);
    const last = start + pageBytes >= body.length;
    const kind = last ? FRAME.lastPage : FRAME.page;
    link.publish(reply, frame(kind, body.subarray(start, start + pageBytes)));
    if (last) return;
    if (page % PAGES_PER_FLUSH === 0) await link.flush(scope);
  }
}
