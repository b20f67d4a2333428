import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { constants, createGzip } from 'node:zlib';
import { METRICS_CONTENT_TYPE } from '@caulk/service';
import type { PlainCall } from '../http/route.js';

/** Writes a page as fast as the client reads it. Prometheus asks for gzip, which saves nine tenths. */
export async function sendMetrics(
  { scope: { signal }, request, response }: PlainCall,
  parts: Iterable<string>,
): Promise<void> {
  const accepted = String(request.headers['accept-encoding']).split(',');
  const source = Readable.from(parts, { objectMode: false });
  response.setHeader('Content-Type', METRICS_CONTENT_TYPE).setHeader('Vary', 'Accept-Encoding');
  if (!accepted.some((each) => /^\s*gzip\s*(;\s*q=(?![0.]+\s*$).*)?$/i.test(each))) {
    return pipeline(source, response, { signal });
  }
  response.setHeader('Content-Encoding', 'gzip');
  await pipeline(source, createGzip({ level: constants.Z_BEST_SPEED }), response, { signal });
}
