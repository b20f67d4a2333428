import type { Readable } from 'node:stream';
import type { Scope } from '@caulk/scope';

export interface HttpRequest {
  /** A call ends by a deadline. A stream, such as a watch, may last for minutes. */
  kind: 'call' | 'stream';
  method: string;
  path: string;
  headers: Record<string, string | number>;
  body?: string | undefined;
}

export interface HttpResponse {
  status: number;
  retryAfter: string | undefined;
  body: Readable;
  /** Whether a body that has ended was cut short. */
  wasCut: () => boolean;
}

/** The server has not acted on the request, so it is safe to send again. */
export class Unprocessed extends Error {}

/** What takes requests to the server, in one version of HTTP. */
export interface Carrier {
  hasRoomFor(kind: HttpRequest['kind']): boolean;
  /** Resolves at the head of the response. What is unread when `scope` aborts is dropped. */
  send(scope: Scope, request: HttpRequest): Promise<HttpResponse>;
}
