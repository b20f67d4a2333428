// Health endpoints are often written by hand, against the kubelet. Node's parser refuses replies
// that Go's takes, and with its lenient setting takes others, so these are Go's rules.
import type { Socket } from 'node:net';
import { NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import { MAX_OUTPUT_BYTES } from './target.js';

const MAX_RESPONSE_BYTES = 1024 * 1024;
const STATUS_LINE = /^HTTP\/(\d\.\d) +(\d{3})(?: |$)/;
const HEADER_LINE = /^([\w!#$%&'*+.^`|~ -]+):([\t -~\x80-\xff]*)$/;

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

/** What a server has sent. All of it can be read, even if the connection is then reset. */
class Input {
  readonly #scope: Scope;
  readonly #socket: Socket;
  readonly #changed = new Wakeup();
  #text = '';
  #failure: Error | undefined;

  constructor(scope: Scope, socket: Socket) {
    this.#scope = scope;
    this.#socket = socket;
    scope.on(socket, 'data', (chunk: Buffer) => {
      this.#text += chunk.toString('latin1');
      if (socket.bytesRead > MAX_RESPONSE_BYTES) socket.destroy(new Error('the reply is too long'));
      this.#changed.notify();
    });
    scope.on(socket, 'error', (error: Error) => (this.#failure = error));
    scope.on(socket, 'close', this.#changed.notify);
  }

  async line(): Promise<string> {
    await this.#until(() => this.#text.includes('\n'));
    return (await this.exactly(this.#text.indexOf('\n') + 1 || Infinity)).replace(/\r?\n$/, '');
  }

  async exactly(length: number): Promise<string> {
    const text = await this.upTo(length);
    if (text.length < length) throw this.#failure ?? new Error('the reply ends too early');
    return text;
  }

  async upTo(length: number): Promise<string> {
    await this.#until(() => this.#text.length >= length);
    const text = this.#text.slice(0, length);
    this.#text = this.#text.slice(text.length);
    return text;
  }

  async #until(condition: () => boolean): Promise<void> {
    while (!condition() && !this.#socket.closed) await this.#changed.wait(this.#scope, NO_DEADLINE);
  }
}

function malformed(what: string, text: string): Error {
  return new Error(`the reply has a malformed ${what}: ${JSON.stringify(text.slice(0, 80))}`);
}

async function readHeaders(input: Input): Promise<(name: string) => string[]> {
  const lines: string[] = [];
  for (let line = await input.line(); line !== ''; line = await input.line()) {
    const continues = /^[ \t]/.test(line);
    if (continues ? lines.length === 0 : !line.includes(':')) throw malformed('header', line);
    lines.push(continues ? `${lines.pop() ?? ''} ${line.trim()}` : line);
  }
  const headers = lines.map((line) => {
    const [, name, value = ''] = HEADER_LINE.exec(line) ?? [];
    if (name === undefined) throw malformed('header', line);
    return [name.toLowerCase(), value.trim()] as const;
  });
  return (wanted) => headers.filter(([name]) => name === wanted).map(([, value]) => value);
}

async function readChunks(input: Input): Promise<string> {
  let body = '';
  for (;;) {
    const line = await input.line();
    const size = parseInt(/^([\da-f]{1,16})(;.*|\s*)$/i.exec(line)?.[1] ?? '', 16);
    if (Number.isNaN(size)) throw malformed('chunk', line);
    if (size === 0) return readHeaders(input).then(() => body);
    body += await input.exactly(Math.min(size, MAX_OUTPUT_BYTES - body.length));
    if (body.length === MAX_OUTPUT_BYTES) return body;
    if ((await input.exactly(2)) !== '\r\n') throw malformed('chunk', line);
  }
}

async function readResponse(input: Input): Promise<HttpResponse> {
  const line = await input.line();
  const [, version, code] = STATUS_LINE.exec(line) ?? [];
  if (version === undefined) throw malformed('status line', line);
  const status = Number(code);
  const valuesOf = await readHeaders(input);
  const encodings = version > '1.0' ? valuesOf('transfer-encoding') : [];
  const chunked = encodings.join().toLowerCase() === 'chunked';
  if (encodings.length > 0 && !chunked) throw malformed('Transfer-Encoding', encodings.join());
  const lengths = [...new Set(valuesOf('content-length'))];
  if (lengths.length > 0 && !/^\d{1,18}$/.test(lengths.join())) {
    throw malformed('Content-Length', lengths.join());
  }
  const read = async (): Promise<string> => {
    if (status < 200 || status === 204 || status === 304) return '';
    if (chunked) return readChunks(input);
    if (lengths.length === 0) return input.upTo(MAX_OUTPUT_BYTES);
    return input.exactly(Math.min(Number(lengths[0]), MAX_OUTPUT_BYTES));
  };
  const [location] = valuesOf('location');
  return { status, location, readBody: async () => Buffer.from(await read(), 'latin1') };
}

/** Sends one GET on a new connection, and resolves at the head of the final response. */
export async function getOverHttp1(
  scope: Scope,
  socket: Socket,
  { target, headers }: HttpRequest,
): Promise<HttpResponse> {
  const input = new Input(scope, socket);
  const closes = headers.some(([name, value]) => name === 'Connection' && /\bclose\b/i.test(value));
  const lines = [
    ...headers.map((header) => header.join(': ')),
    ...(closes ? [] : ['Connection: close']),
  ];
  socket.write(`GET ${target} HTTP/1.1\r\n${lines.join('\r\n')}\r\n\r\n`, 'latin1');
  for (;;) {
    const response = await readResponse(input);
    if (response.status < 100 || response.status === 101 || response.status > 199) return response;
  }
}
