import { buffer } from 'node:stream/consumers';
import { HttpError } from './errors.js';
import type { Call } from './route.js';

const MAX_BYTES = 1024 * 1024;
const TIMEOUT_MS = 30_000;

/** `parse` throws on a body that it cannot read. */
export async function readBody<T>(
  { scope, request }: Call,
  parse: (body: Buffer) => T,
): Promise<T> {
  // Node ends a body at its stated length.
  if (!(Number(request.headers['content-length']) <= MAX_BYTES))
    throw new HttpError(
      413,
      `the body must state its length, which may be at most ${MAX_BYTES} bytes`,
    );
  const body = await scope.wait(buffer(request), TIMEOUT_MS, "the request's body");
  try {
    return parse(body);
  } catch {
    throw new HttpError(400, 'the body is not what kubectl would send');
  }
}
