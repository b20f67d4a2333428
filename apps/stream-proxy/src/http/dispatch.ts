import { type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import type { Upgrade } from '@caulk/kube-streams';
import { ownSocket, type Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { User } from '../access/gate.js';
import { HttpError, toHttpError } from './errors.js';
import { noRoute } from './no-route.js';
import { errorBody, send } from './respond.js';
import { type Call, matchPath, requestPath, type Route, styleOf, verbOf } from './route.js';

const REFUSAL_TIMEOUT_MS = 2_000;
/** Responses go out in order, so a client that pipelines could otherwise queue any number. */
const MAX_PIPELINED = 16;

/** Who may use a port. Both throw an `HttpError` to refuse. */
export interface Guard {
  authenticate(scope: Scope, request: IncomingMessage): Promise<User>;
  authorize(scope: Scope, user: User, verb: string, subresources: readonly string[]): Promise<void>;
}

/** Takes plain requests and upgrades through the same checks, and then to their route. */
export class Dispatcher {
  readonly #service: Service;
  readonly #scope: Scope;
  readonly #routes: readonly Route[];
  readonly #guard: Guard;
  readonly #inFlight = new WeakMap<object, Set<Scope>>();

  constructor(service: Service, scope: Scope, routes: readonly Route[], guard: Guard) {
    this.#service = service;
    this.#scope = scope;
    this.#routes = routes;
    this.#guard = guard;
  }

  request(request: IncomingMessage, response: ServerResponse): void {
    const { socket } = request;
    const siblings = this.#requestsOn(request);
    if (siblings.size >= MAX_PIPELINED || this.#scope.aborted) return void socket.destroy();
    this.#scope.task('http-request', '', async (scope) => {
      siblings.add(scope);
      scope.onAbort(() => siblings.delete(scope));
      response.setHeader('X-Content-Type-Options', 'nosniff');
      response.setTimeout(this.#service.config.streamStallTimeoutMs);
      try {
        const { route, call } = await this.#admit(scope, request);
        if (!('answer' in route)) {
          throw new HttpError(400, 'Upgrade request required: use WebSocket or SPDY/3.1');
        }
        await route.answer({ ...call, response });
      } catch (error) {
        // Too late for a status. An aborted body is the one error that a client cannot miss.
        if (response.headersSent || scope.aborted) return void socket.destroy();
        const refusal = this.#refusal(request, error);
        response.statusCode = refusal.status;
        response.setHeaders(new Map(Object.entries(refusal.headers)));
        send(response, ...errorBody(styleOf(requestPath(request)), refusal));
      }
    });
  }

  upgrade(upgrade: Upgrade): void {
    const { request, socket } = upgrade;
    this.#scope.task('http-upgrade', '', async (scope) => {
      ownSocket(scope, socket);
      request.socket.setTimeout(0);
      try {
        const { route, call } = await this.#admit(scope, request);
        if (!('stream' in route)) throw new HttpError(400, 'this route takes no upgrade');
        await route.stream({ ...call, upgrade });
      } catch (error) {
        if (socket.destroyed || scope.aborted) return;
        const closed = new Promise((resolve) => socket.once('close', resolve));
        socket.resume().end(rawRefusal(request, this.#refusal(request, error)));
        await scope.wait(closed, REFUSAL_TIMEOUT_MS).catch(() => undefined);
      }
    });
  }

  async #admit(scope: Scope, request: IncomingMessage): Promise<{ route: Route; call: Call }> {
    const { method = '', url = '' } = request;
    const path = requestPath(request);
    const style = styleOf(path);
    const user = await this.#guard.authenticate(scope, request);
    const matches = matchPath(this.#routes, path);
    const match = matches.find(({ route }) => route.methods.includes(method));
    const subresources = match?.route.subresources ?? ['proxy'];
    await this.#guard.authorize(scope, user, verbOf(method, match?.route), subresources);
    if (!match) throw noRoute(request, this.#service.config, matches.length > 0);
    const { route, parameters } = match;
    if (route.debugging && !this.#service.config.enableDebuggingHandlers) {
      throw new HttpError(405, 'Debug endpoints are disabled.');
    }
    const query = new URLSearchParams(url.slice(path.length));
    return { route, call: { scope, style, request, user, parameters, query } };
  }

  /** The scopes of a connection's unanswered requests. They end when it closes. */
  #requestsOn({ socket }: IncomingMessage): Set<Scope> {
    const known = this.#inFlight.get(socket);
    if (known) return known;
    const scopes = new Set<Scope>();
    this.#inFlight.set(socket, scopes);
    socket.once('close', () => scopes.forEach((scope) => scope.end()));
    return scopes;
  }

  #refusal(request: IncomingMessage, error: unknown): HttpError {
    const refusal = toHttpError(error);
    const { status, message } = refusal;
    const from = request.socket.remoteAddress;
    // The query is left out: a command line may hold a secret.
    this.#service.log[status >= 500 ? 'warn' : 'debug'](
      { path: requestPath(request), status, from },
      message,
    );
    return refusal;
  }
}

function rawRefusal(request: IncomingMessage, refusal: HttpError): string {
  const [type, body] = errorBody(styleOf(requestPath(request)), refusal);
  const headers = {
    ...refusal.headers,
    'Content-Type': type,
    'Content-Length': Buffer.byteLength(body),
    Connection: 'close',
  };
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  return `HTTP/1.1 ${refusal.status} ${STATUS_CODES[refusal.status] ?? ''}\r\n${lines.join('')}\r\n${body}`;
}
