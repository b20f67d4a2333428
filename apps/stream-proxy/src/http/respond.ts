import type { ServerResponse } from 'node:http';
import type { Scope } from '@caulk/scope';
import { type HttpError, statusOf } from './errors.js';
import type { Style } from './route.js';

export const TEXT = 'text/plain; charset=utf-8';
export const JSON_TYPE = 'application/json';

export function send(response: ServerResponse, type: string, body: string | Uint8Array): void {
  response.setHeader('Content-Type', type).end(body);
}

export function sendJson(response: ServerResponse, value: unknown): void {
  send(response, JSON_TYPE, JSON.stringify(value));
}

export function errorBody(style: Style, error: HttpError): [type: string, body: string] {
  return style === 'api' ? [JSON_TYPE, JSON.stringify(statusOf(error))] : [TEXT, error.message];
}

/** Starts a response that may last. Its writes have their own deadline, so the socket needs none. */
export function beginStreaming(response: ServerResponse, type: string): void {
  response.setTimeout(0).writeHead(200, { 'Content-Type': type }).flushHeaders();
}

/** Resolves once the kernel has the bytes. Rejects with a `TimeoutError` if the reader stalls. */
export function writeChunk(
  scope: Scope,
  response: ServerResponse,
  bytes: string | Uint8Array,
  stallTimeoutMs: number,
): Promise<unknown> {
  const written = new Promise((resolve) => response.write(bytes, resolve));
  return scope.wait(written, stallTimeoutMs, 'the client to read');
}
