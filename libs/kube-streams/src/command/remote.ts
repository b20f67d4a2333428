import type { Scope } from '@caulk/scope';
import { ProtocolError } from '../ending.js';
import { DEFAULT_LIMITS, type Limits } from '../limits.js';
import { type Dialled, dialSpdy } from '../spdy/dial.js';
import type { SpdyStream } from '../spdy/session.js';
import { NOTHING } from '../wire/wire.js';
import {
  type CommandResult,
  type CommandStreams,
  decodeResult,
  encodeResize,
  type Output,
  type TerminalSize,
} from './messages.js';
import { streamTypes } from './transports.js';

const MAX_STATUS_BYTES = 1024 * 1024;

export interface CommandOutput {
  /** `bytes` is lent for the length of the call. False pauses the output until `resume`. */
  output(output: Output, bytes: Buffer): boolean;
  /** `write` or `resize` returned false, and there is room again. */
  drain?(): void;
}

/** A command that runs behind a runtime's streaming URL. */
export interface RemoteCommand {
  /** Resolves after all output. Undefined if the connection ended with no Status. */
  readonly result: Promise<CommandResult | undefined>;
  /** Copies `bytes`. False asks the caller to wait for `drain`. */
  write(bytes: Uint8Array): boolean;
  resize(size: TerminalSize): boolean;
  endInput(): void;
  resume(): void;
  /** Flushes the input, ends it and closes. It gives up after `timeoutMs` with no progress. */
  close(timeoutMs: number): Promise<void>;
}

/** Connects to the URL from a CRI Exec or Attach call. `streams` must be as in that call. */
export function dialCommand(
  scope: Scope,
  url: string,
  streams: CommandStreams,
  listener: CommandOutput,
  limits: Partial<Limits> = {},
): Promise<RemoteCommand> {
  const all = { ...DEFAULT_LIMITS, ...limits };
  return dialSpdy(scope, url, 'v4.channel.k8s.io', all, (dialled) => {
    return attach(dialled, streams, listener);
  });
}

function attach(
  { wire, open }: Dialled,
  streams: CommandStreams,
  listener: CommandOutput,
): RemoteCommand {
  const inputs = new Map<string, SpdyStream>();
  const unfinished = new Set<SpdyStream>();
  let status: Buffer = NOTHING;
  let conclude = (): void => undefined;
  const result = new Promise<CommandResult | undefined>((resolve) => {
    conclude = () => resolve(decodeResult(status.toString()));
  });
  void wire.closed.then(conclude);
  for (const type of streamTypes(streams, 4)) {
    const stream = open({ streamtype: type });
    if (type === 'stdin' || type === 'resize') {
      inputs.set(type, stream);
      continue;
    }
    unfinished.add(stream);
    stream.onEnd = () => {
      if (!unfinished.delete(stream) || unfinished.size > 0) return;
      wire.destroy();
      // The client need not wait for this connection's teardown.
      conclude();
    };
    stream.onData = (bytes) => {
      if (type === 'stdout' || type === 'stderr') {
        if (!listener.output(type, bytes)) wire.pause();
      } else if ((status = Buffer.concat([status, bytes])).length > MAX_STATUS_BYTES) {
        throw new ProtocolError('the Status is too long');
      }
    };
  }
  const endInput = (): void => inputs.get('stdin')?.end();
  const send = (type: string, bytes: Uint8Array): boolean => {
    inputs.get(type)?.write(bytes);
    return !wire.congested;
  };
  wire.onDrain = () => listener.drain?.();
  wire.onEnd = ({ reason }) => (reason === 'shutdown' ? endInput() : wire.destroy());
  return {
    result,
    write: (bytes) => send('stdin', bytes),
    resize: (size) => send('resize', encodeResize(size)),
    endInput,
    resume: () => wire.resume(),
    close(timeoutMs) {
      endInput();
      return wire.close(timeoutMs);
    },
  };
}
