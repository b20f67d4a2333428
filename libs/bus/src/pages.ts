import type { Scope } from '@caulk/scope';
import { BusError } from './errors.js';
import { bodyOf, FRAME, frame } from './frames.js';
import type { Link } from './link.js';
import type { TransportRequest } from './transport.js';

/** Of a request, a reply or a snapshot. */
export const MAX_BODY_BYTES = 256 * 1024 * 1024;
const PAGE_BYTES = 256 * 1024;
/** For a page's label and the transport's headers. */
const ROOM_BYTES = 160;
/** The broker drops a client that falls far behind, so a sender must not run ahead. */
const BYTES_PER_FLUSH = 2 * 1024 * 1024;
const LABEL = /^(\S+) (\d+) (\d+)\n/;

/** A body of up to this size travels as one message. */
export function pageBytes(link: Link): number {
  return Math.min(PAGE_BYTES, link.maxPayload - ROOM_BYTES);
}

export function checkSize(what: string, bytes: number): void {
  if (bytes <= MAX_BODY_BYTES) return;
  throw new BusError('invalid', `${what} has ${bytes} bytes, and the limit is ${MAX_BODY_BYTES}`);
}

/** Each page is labelled with an ID of the body, the page's number and the number of pages. */
export async function sendPages(
  link: Link,
  scope: Scope,
  subject: string,
  body: Buffer,
  request?: TransportRequest,
): Promise<void> {
  const { epoch } = link;
  const id = link.uniqueId();
  const size = pageBytes(link);
  const count = Math.ceil(body.length / size);
  const pagesPerFlush = Math.ceil(BYTES_PER_FLUSH / size);
  for (let index = 0; index < count; index++) {
    if (index > 0 && index % pagesPerFlush === 0) await link.flush(scope);
    const content = body.subarray(index * size, (index + 1) * size);
    const page = frame(FRAME.page, `${id} ${index} ${count}\n`, content);
    if (link.epoch !== epoch || !link.publish(subject, page, request)) {
      throw new BusError('unavailable', `${link.name} lost the broker`);
    }
  }
}

/**
 * Puts a body together from pages that come in any order, or twice. A request that arrives twice
 * has two answers, which may differ, so pages of different bodies are kept apart.
 */
export class Pages {
  readonly #bodies = new Map<string, Map<number, Buffer>>();
  bytes = 0;

  /** Returns the body that this page completes, if any. */
  add(framed: Uint8Array): Buffer | undefined {
    const page = bodyOf(framed);
    const [label, id, ...numbers] = LABEL.exec(page.toString('latin1', 0, ROOM_BYTES)) ?? [];
    const [index = 0, count = 0] = numbers.map(Number);
    if (!label || index >= count) throw new BusError('invalid', 'a page has no valid label');
    const key = `${String(id)} ${count}`;
    const pages = this.#bodies.get(key) ?? new Map<number, Buffer>();
    if (pages.has(index)) return undefined;
    checkSize('a message', (this.bytes += page.length - label.length));
    // Copied, or it would keep the transport's whole buffer alive.
    this.#bodies.set(key, pages.set(index, Buffer.from(page.subarray(label.length))));
    if (pages.size < count) return undefined;
    this.#bodies.clear();
    return Buffer.concat([...pages].sort(([a], [b]) => a - b).map(([, content]) => content));
  }
}
