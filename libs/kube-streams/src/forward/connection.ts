import { messageOf, NO_DEADLINE, type Scope } from '@caulk/scope';
import { EarlyInput } from '../early-input.js';
import type { Limits } from '../limits.js';
import { type Dialled, dialSpdy } from '../spdy/dial.js';
import type { SpdyStream } from '../spdy/session.js';
import { Watchdog } from '../watchdog.js';
import type { Wire } from '../wire/wire.js';
import { FORWARD_PROTOCOL, type Forwarded, type ForwardedInput } from './transports.js';

const MAX_ERROR_LENGTH = 2_000;
/** How many times `lingerMs` a dial may go on without its client. */
const DIAL_LINGERS = 4;
/** A stall is cut after one of these parts if others are open, and else after all. */
const STALL_PARTS = 3;

/** What the connections of one port-forward share. */
export interface ForwardContext {
  limits: Limits;
  client: Wire;
  connections: Set<ForwardedConnection>;
  locate(scope: Scope, port: number): Promise<string>;
  /** The client is read only while no connection holds it. */
  hold(connection: ForwardedConnection, held: boolean): void;
  count(direction: 'bytesIn' | 'bytesOut', bytes: number): void;
  onFailure(port: number, message: string): void;
}

/** One forwarded TCP connection. It has its own runtime connection, so it fails alone. */
export class ForwardedConnection implements ForwardedInput {
  readonly done: Promise<void>;
  readonly #scope: Scope;
  readonly #forwarded: Forwarded;
  readonly #context: ForwardContext;
  readonly #input = new EarlyInput<SpdyStream>();
  readonly #stall: Watchdog;
  #runtime: Wire | undefined;
  #dialling = false;
  #stalledParts = 0;
  #held = false;
  #closed = false;
  #flushing = false;
  #errorText = '';
  #dataEnded = false;

  constructor(owner: Scope, forwarded: Forwarded, context: ForwardContext) {
    this.#scope = owner.child('forwarded-connection', String(forwarded.port));
    this.#forwarded = forwarded;
    this.#context = context;
    const partMs = context.limits.blockingStallTimeoutMs / STALL_PARTS;
    this.#stall = new Watchdog(this.#scope, partMs, () => {
      const others = context.connections.size > 1 && this.#runtime;
      if (++this.#stalledParts < STALL_PARTS && !others) {
        this.#stall.touch();
        return;
      }
      this.#fail(`the pod read nothing for ${(this.#stalledParts * partMs) / 1000} s`);
      this.#drop();
    });
    context.connections.add(this);
    this.done = this.#run();
  }

  data(lent: Buffer): void {
    if (this.#closed) return;
    this.#context.count('bytesIn', lent.length);
    this.#input.pass((stream, bytes) => stream.write(bytes), lent);
    this.#updateHold();
  }

  end(): void {
    this.#input.pass((stream) => stream.end());
  }

  reset(): void {
    this.close();
  }

  resume(): void {
    this.#runtime?.resume();
  }

  /** Ends the client's side now. With `flush`, what it sent is delivered even if that needs a dial. */
  close(failure?: string, flush = false): void {
    if (this.#closed) return;
    this.#closeClientSide(failure);
    this.#flushing = flush;
    this.end();
    if (this.#runtime) void this.#runtime.close(this.#lingerMs);
    else if (!flush) this.#abandonSetUp();
  }

  get #lingerMs(): number {
    const { blockingStallTimeoutMs, lingerMs } = this.#context.limits;
    return this.#flushing ? blockingStallTimeoutMs : lingerMs;
  }

  async #run(): Promise<void> {
    const scope = this.#scope;
    const context = this.#context;
    try {
      const url = await scope.wait(context.locate(scope, this.#forwarded.port), NO_DEADLINE);
      this.#dialling = true;
      const [wire, data] = await dialSpdy(scope, url, FORWARD_PROTOCOL, context.limits, (dialled) =>
        this.#attach(dialled),
      );
      this.#runtime = wire;
      this.#input.listen(data);
      this.#updateHold();
      if (this.#closed) void wire.close(this.#lingerMs);
      else if (!context.client.congested) wire.resume();
      await wire.closed;
      if (this.#errorText) this.#fail(this.#errorText);
      else if (!this.#dataEnded) this.#fail('the container runtime closed the connection');
    } catch (error) {
      this.#fail(messageOf(error));
    }
    this.#closeClientSide();
    await scope.close();
    context.connections.delete(this);
  }

  #attach({ wire, open }: Dialled): [Wire, SpdyStream] {
    const context = this.#context;
    const headers = { port: String(this.#forwarded.port), requestid: '0' };
    const error = open({ streamtype: 'error', ...headers });
    const data = open({ streamtype: 'data', ...headers });
    let errorEnded = false;
    error.onData = (bytes) => {
      this.#errorText = (this.#errorText + bytes.toString()).slice(0, MAX_ERROR_LENGTH);
    };
    error.onEnd = () => {
      errorEnded = true;
      if (this.#dataEnded || this.#errorText) wire.destroy();
    };
    data.onData = (bytes) => {
      if (this.#closed) return;
      context.count('bytesOut', bytes.length);
      this.#forwarded.write(bytes);
      if (context.client.congested) wire.pause();
    };
    data.onEnd = () => {
      this.#dataEnded = true;
      // The error text, if there is any, may still be on its way.
      if (errorEnded) wire.destroy();
      else void wire.close(context.limits.lingerMs);
    };
    wire.onProgress = () => {
      this.#stalledParts = 0;
      if (this.#held) this.#stall.touch();
    };
    wire.onDrain = () => this.#updateHold();
    wire.onEnd = () => wire.destroy();
    return [wire, data];
  }

  #updateHold(): void {
    const held = !this.#closed && (this.#runtime?.congested ?? this.#input.full);
    if (held === this.#held) return;
    this.#held = held;
    this.#stalledParts = 0;
    if (held) this.#stall.touch();
    else this.#stall.rest();
    this.#context.hold(this, held);
  }

  #fail(message: string): void {
    if (this.#closed) return;
    this.#context.onFailure(this.#forwarded.port, message);
    this.#closeClientSide(message);
  }

  #closeClientSide(failure?: string): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#updateHold();
    this.#forwarded.close(failure);
  }

  #drop(): void {
    if (this.#runtime) this.#runtime.destroy();
    else this.#abandonSetUp();
  }

  /** containerd keeps, for good, a connection that closes before it has taken both its streams. */
  #abandonSetUp(): void {
    const end = (): void => this.#scope.end();
    if (this.#dialling) this.#scope.after(DIAL_LINGERS * this.#context.limits.lingerMs, end);
    else end();
  }
}
