import { messageOf, NO_DEADLINE, type Scope, ScopedMap } from '@caulk/scope';
import type { Definition } from './definitions.js';
import { BusError } from './errors.js';
import { errorFrame, FRAME, frame } from './frames.js';
import type { Link } from './link.js';
import { checkSize, MAX_BODY_BYTES, pageBytes, Pages, sendPages } from './pages.js';

const MAX_IN_FLIGHT = 4_096;
/** Of all the requests of one handler whose pages are still arriving. */
const MAX_ARRIVING_BYTES = 2 * MAX_BODY_BYTES;
const DEFAULT_TIMEOUT_MS = 10_000;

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
  const paged = new PagedRequests();
  let inFlight = 0;
  link.subscribe(owner, link.subjects.of(kind, definition), ({ data, reply, timeoutMs = 0 }) => {
    if (!reply) throw new BusError('invalid', `a ${name} request has no reply subject`);
    const isPage = data[0] === FRAME.page;
    if (isPage && paged.add(reply, data)) return;
    if (inFlight >= MAX_IN_FLIGHT) {
      const busy = `${link.name} is busy with ${MAX_IN_FLIGHT} ${name} requests`;
      link.publish(reply, errorFrame('unavailable', busy, link.maxPayload));
      return;
    }
    owner.task('bus-handler', name, async (scope) => {
      inFlight++;
      const accept = (): void => void link.publish(reply, frame(FRAME.accepted, link.epoch));
      // A snapshot is read in this turn, so unless it takes pages its answer is word enough.
      if (kind === 'request') accept();
      scope.after(timeoutMs > 0 ? timeoutMs : DEFAULT_TIMEOUT_MS, () => {
        scope.end(new BusError('timeout', `${link.name} ran out of time for ${name}`));
      });
      try {
        const request = isPage ? await paged.read(scope, reply, data) : data;
        const body = await answer(request, scope);
        // A closing scope empties its maps, so "nothing is left" could be a wrong answer.
        owner.throwIfAborted();
        checkSize(`the answer to ${name}`, body.length);
        if (body.length <= pageBytes(link)) {
          link.publish(reply, frame(FRAME.whole, body));
          return;
        }
        if (kind === 'snapshot') accept();
        await sendPages(link, scope, reply, body);
      } catch (error) {
        link.publish(reply, failureFrame(link, owner, error));
      } finally {
        inFlight--;
      }
    });
  });
}

/** One handler's requests that come in pages, by their reply subjects. */
class PagedRequests {
  readonly #readers = new ScopedMap<string, (page: Uint8Array) => void>();
  #bytes = 0;

  /** False if the page is the first of its request to arrive. */
  add(reply: string, page: Uint8Array): boolean {
    const reader = this.#readers.get(reply);
    reader?.(page);
    return reader !== undefined;
  }

  /** `scope` has the request's deadline. */
  async read(scope: Scope, reply: string, first: Uint8Array): Promise<Buffer> {
    const pages = new Pages();
    let held = 0;
    let settled = false;
    const body = new Promise<Buffer>((resolve, reject: (error: Error) => void) => {
      this.#readers.set(scope, reply, (page) => {
        if (settled) return;
        try {
          const whole = pages.add(page);
          this.#bytes += pages.bytes - held;
          held = pages.bytes;
          if (this.#bytes > MAX_ARRIVING_BYTES) {
            throw new BusError('unavailable', 'too many large requests are arriving at once');
          }
          if (!whole) return;
          resolve(whole);
        } catch (error) {
          reject(error as Error);
        }
        settled = true;
      });
    });
    this.add(reply, first);
    try {
      return await scope.wait(body, NO_DEADLINE);
    } finally {
      this.#bytes -= held;
    }
  }
}

function failureFrame(link: Link, owner: Scope, error: unknown): Buffer {
  const { maxPayload } = link;
  if (owner.aborted) return errorFrame('unavailable', `${link.name} is stopping`, maxPayload);
  if (!(error instanceof BusError)) return errorFrame('failed', messageOf(error), maxPayload);
  if (error.code === 'invalid') link.notice({ kind: 'invalid', message: error.message });
  return errorFrame(error.code, error.message, maxPayload);
}
