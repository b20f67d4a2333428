// Health endpoints are often written by hand, against the kubelet. Node's parser refuses replies
// that Go's takes, and with its lenient setting takes others, so these are Go's rules.
import type { Socket } from 'node:net';
import type { Scope } from '@caulk/scope';
import { Input, type Reading } from './input.js';
import { MAX_OUTPUT_BYTES } from './target.js';

const STATUS_LINE = /^HTTP\/(\d\.\d) +(\d{3})(?: |$)/;
const HEADER_LINE = /^[\w!#$%&'*+.^`|~ -]+:[\t -~\x80-\xff]*$/;
const HEEDED = new Set(['content-length', 'location', 'transfer-encoding']);

/** Text has one character for each byte. */
export interface HttpRequest {
  target: string;
  /** Host comes first. */
  headers: [name: string, value: string][];
}

export interface HttpResponse {
  status: number;
  location: string | undefined;
  /** At most `MAX_OUTPUT_BYTES`. */
  readBody: () => Promise<Buffer>;
}

function malformed(what: string, text: string): Error {
  return new Error(`the reply has a malformed ${what}: ${JSON.stringify(text.slice(0, 80))}`);
}

function* readHeaders(input: Input): Reading<Map<string, string[]>> {
  const lines: string[] = [];
  for (let line = yield* input.line(); line !== ''; line = yield* input.line()) {
    const continues = line.startsWith(' ') || line.startsWith('\t');
    if (continues ? lines.length === 0 : !line.includes(':')) throw malformed('header', line);
    lines.push(continues ? `${lines.pop() ?? ''} ${line.trim()}` : line);
  }
  const headers = new Map<string, string[]>();
  for (const line of lines) {
    if (!HEADER_LINE.test(line)) throw malformed('header', line);
    const colon = line.indexOf(':');
    const name = line.slice(0, colon).toLowerCase();
    if (!HEEDED.has(name)) continue;
    const values = headers.get(name) ?? [];
    values.push(line.slice(colon + 1).trim());
    headers.set(name, values);
  }
  return headers;
}

function* readChunks(input: Input): Reading<string> {
  let body = '';
  for (;;) {
    const line = yield* input.line();
    const size = parseInt(/^([\da-f]{1,16})(;.*|\s*)$/i.exec(line)?.[1] ?? '', 16);
    if (Number.isNaN(size)) throw malformed('chunk', line);
    if (size === 0) {
      yield* readHeaders(input);
      return body;
    }
    body += yield* input.exactly(Math.min(size, MAX_OUTPUT_BYTES - body.length));
    if (body.length === MAX_OUTPUT_BYTES) return body;
    if ((yield* input.exactly(2)) !== '\r\n') throw malformed('chunk', line);
  }
}

function* readBody(
  input: Input,
  status: number,
  length: number | 'chunked' | 'all',
): Reading<Buffer> {
  if (status < 200 || status === 204 || status === 304) return Buffer.of();
  if (length === 'chunked') return Buffer.from(yield* readChunks(input), 'latin1');
  const text = yield* length === 'all'
    ? input.upTo(MAX_OUTPUT_BYTES)
    : input.exactly(Math.min(length, MAX_OUTPUT_BYTES));
  return Buffer.from(text, 'latin1');
}

function* readResponse(input: Input): Reading<HttpResponse> {
  const line = yield* input.line();
  const [, version, code] = STATUS_LINE.exec(line) ?? [];
  if (version === undefined) throw malformed('status line', line);
  const status = Number(code);
  const headers = yield* readHeaders(input);
  const encoding = version > '1.0' ? headers.get('transfer-encoding')?.join() : undefined;
  if (encoding !== undefined && encoding.toLowerCase() !== 'chunked') {
    throw malformed('Transfer-Encoding', encoding);
  }
  const lengths = headers.get('content-length');
  const length = lengths && [...new Set(lengths)].join();
  if (length !== undefined && !/^\d{1,18}$/.test(length)) throw malformed('Content-Length', length);
  const extent = encoding ? 'chunked' : length ? Number(length) : 'all';
  const location = headers.get('location')?.[0];
  return { status, location, readBody: () => input.read(readBody(input, status, extent)) };
}

function* readFinalResponse(input: Input): Reading<HttpResponse> {
  for (;;) {
    const response = yield* readResponse(input);
    if (response.status < 100 || response.status === 101 || response.status > 199) return response;
  }
}

/** Sends one GET on a new connection of `scope`'s, and resolves at the head of the final response. */
export function getOverHttp1(
  scope: Scope,
  socket: Socket,
  { target, headers }: HttpRequest,
): Promise<HttpResponse> {
  const input = new Input(scope, socket);
  const closes = headers.some(
    (header) => header[0] === 'Connection' && /\bclose\b/i.test(header[1]),
  );
  const lines = headers.map((header) => header.join(': '));
  if (!closes) lines.push('Connection: close');
  socket.write(`GET ${target} HTTP/1.1\r\n${lines.join('\r\n')}\r\n\r\n`, 'latin1');
  return input.read(readFinalResponse(input));
}
