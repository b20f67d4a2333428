import type { Scope } from '@caulk/scope';
import { EarlyInput } from '../early-input.js';
import { type Ending, StreamEndedError } from '../ending.js';
import { DEFAULT_LIMITS, type Limits } from '../limits.js';
import { acceptUpgrade, type Agreement, negotiate, type Upgrade } from '../wire/upgrade.js';
import type { Wire } from '../wire/wire.js';
import {
  type CommandResult,
  type CommandStreams,
  type Output,
  ResizeParser,
  type TerminalSize,
} from './messages.js';
import {
  closeIsEndOfInput,
  COMMAND_PROTOCOLS,
  overChannels,
  overSpdy,
  type Transport,
  type TransportListener,
  versionOf,
} from './transports.js';

export interface CommandInput {
  /** `bytes` is lent for the length of the call. */
  stdin?(bytes: Buffer): void;
  stdinEnd?(): void;
  resize?(size: TerminalSize): void;
  /** `write` returned false, and there is room again. */
  drain?(): void;
}

/** A client of exec or attach, whichever protocol it speaks. */
export interface CommandClient {
  /** Resolves, with the reason, once output is of no more use. */
  readonly ended: Promise<Ending>;
  /** Input that came earlier is delivered first. */
  listen(input: CommandInput): void;
  /** Copies `bytes`. False asks the caller to wait for `drain`. */
  write(output: Output, bytes: Uint8Array): boolean;
  pause(): void;
  resume(): void;
  /** Sends the one result after all output. Resolves when the connection has closed. */
  finish(result: CommandResult): Promise<void>;
}

/**
 * Answers an exec or attach upgrade, and resolves once the client has opened its streams.
 * However `scope` ends before `finish`, the client gets a failure.
 */
export async function acceptCommand(
  scope: Scope,
  upgrade: Upgrade,
  streams: CommandStreams,
  limits: Partial<Limits> = {},
): Promise<CommandClient> {
  const agreement = negotiate(upgrade.request, COMMAND_PROTOCOLS);
  const all = { ...DEFAULT_LIMITS, ...limits };
  const client = await acceptUpgrade(scope, upgrade, agreement, all, (wire) => {
    return new ClientSession(scope, wire, agreement, streams, all);
  });
  const ending = await Promise.race([client.opened, client.ended]);
  if (ending) throw new StreamEndedError(ending);
  return client;
}

export class ClientSession implements CommandClient {
  readonly ended: Promise<Ending>;
  readonly opened: Promise<undefined>;
  readonly #wire: Wire;
  readonly #limits: Limits;
  readonly #transport: Transport;
  readonly #input = new EarlyInput<CommandInput>();
  #finished = false;

  constructor(
    scope: Scope,
    wire: Wire,
    { transport, protocol }: Agreement,
    streams: CommandStreams,
    limits: Limits,
  ) {
    this.#wire = wire;
    this.#limits = limits;
    wire.mayCloseEarly = closeIsEndOfInput({ transport, protocol }, streams);
    this.ended = new Promise((resolve) => {
      wire.onEnd = (ending) => {
        if (!this.#finished) void this.#close({ failure: ending.message }, limits.lingerMs);
        resolve(ending);
      };
    });
    const stopTimer = scope.after(limits.openTimeoutMs, () => {
      const message = `the client did not open its streams in ${limits.openTimeoutMs / 1000} s`;
      wire.end({ reason: 'open-timeout', message });
    });
    let open = (): void => undefined;
    this.opened = new Promise((resolve) => (open = () => resolve(undefined)));
    const sizes = new ResizeParser();
    const listener: TransportListener = {
      open() {
        stopTimer();
        open();
      },
      stdin: (lent) => this.#pass((input, bytes) => input.stdin?.(bytes), lent),
      stdinEnd: () => this.#pass((input) => input.stdinEnd?.()),
      resize: (bytes) => {
        const size = sizes.push(bytes).at(-1);
        if (size) this.#pass((input) => input.resize?.(size));
      },
    };
    wire.onDrain = () => this.#pass((input) => input.drain?.());
    this.#transport =
      transport === 'spdy'
        ? overSpdy(wire, versionOf(protocol), streams, listener)
        : overChannels(wire, protocol, streams, listener);
  }

  get closed(): Promise<void> {
    return this.#wire.closed;
  }

  listen(input: CommandInput): void {
    if (this.#input.full) this.#wire.resume();
    this.#input.listen(input);
  }

  write(output: Output, bytes: Uint8Array): boolean {
    if (this.#finished) return true;
    this.#transport.write(output, bytes);
    return !this.#wire.congested;
  }

  pause(): void {
    this.#wire.pause();
  }

  resume(): void {
    this.#wire.resume();
  }

  finish(result: CommandResult): Promise<void> {
    return this.#finished ? this.closed : this.#close(result, this.#limits.stallTimeoutMs);
  }

  /** Ends the stream with a failure, or hurries a close that is under way. */
  cut(ending: Ending): void {
    this.#wire.end(ending);
    void this.#wire.close(this.#limits.lingerMs);
  }

  #close(result: CommandResult, timeoutMs: number): Promise<void> {
    this.#finished = true;
    this.#transport.finish(result);
    return this.#wire.close(timeoutMs);
  }

  #pass(deliver: (input: CommandInput, bytes: Buffer) => void, lent?: Buffer): void {
    if (this.#finished) return;
    this.#input.pass(deliver, lent);
    if (this.#input.full) this.#wire.pause();
  }
}
