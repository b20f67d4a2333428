import { ProtocolError } from '../ending.js';
import { pieces } from '../wire/buffers.js';
import { NOTHING, type Wire } from '../wire/wire.js';
import { controlFrame, dataHeader, FIN, FRAME, FrameParser } from './frames.js';
import { HeaderReader, type Headers, HeaderWriter } from './headers.js';

const REFUSED = 3;
const CANCEL = 5;
const STREAM_ID_MASK = 0x7fffffff;
const PRIORITY_AND_SLOT = Buffer.alloc(2);
const MAX_UNSENT_CONTROL_FRAMES = 4_096;

/** One stream of a session. It leaves the session once it is reset or released. */
export interface SpdyStream {
  onData: (bytes: Buffer) => void;
  /** The peer will send no more. A reset is an end too, and is told first. */
  onEnd: () => void;
  onReset: () => void;
  onReply: () => void;
  write(bytes: Uint8Array): void;
  /** Sends FIN, once. */
  end(): void;
  reset(): void;
  /** Sends FIN, and drops whatever the peer still sends. */
  release(): void;
}

interface Entry {
  stream: SpdyStream;
  peerEnded: boolean;
}

/** Decides on a stream that the client opens: it calls `accept`, or the stream is refused. */
export type StreamAcceptor = (headers: Headers, accept: () => SpdyStream) => void;

/** SPDY/3.1 as Kubernetes speaks it: no flow control, and only the client opens streams. */
export class SpdySession {
  readonly #wire: Wire;
  readonly #acceptor: StreamAcceptor | undefined;
  readonly #streams = new Map<number, Entry>();
  readonly #headersOut = new HeaderWriter();
  readonly #headersIn = new HeaderReader();
  /** Odd for a client. */
  readonly #pingId: number;
  #lastStreamId = -1;
  #unsentControlFrames = 0;

  /** With an `acceptor` it is the server. */
  constructor(wire: Wire, acceptor?: StreamAcceptor) {
    this.#wire = wire;
    this.#acceptor = acceptor;
    this.#pingId = acceptor ? 2 : 1;
    const parser = new FrameParser({
      control: (type, flags, payload) => this.#onControl(type, flags, payload),
      data: (id, piece, fin) => this.#onData(id, piece, fin),
    });
    wire.onData = (bytes) => parser.push(bytes);
    wire.probes ??= {
      ping: () => this.#sendControl(FRAME.ping, [this.#pingId]),
      // An echo that nobody asked for. A real ping could deadlock a Go client that is blocked in
      // a write, as it answers from the goroutine that also delivers its output.
      nudge: () => this.#sendControl(FRAME.ping, [STREAM_ID_MASK]),
    };
  }

  open(headers: Record<string, string>): SpdyStream {
    const id = (this.#lastStreamId += 2);
    this.#sendControl(FRAME.synStream, [id, 0], PRIORITY_AND_SLOT, this.#headersOut.write(headers));
    return this.#add(id);
  }

  #add(id: number): SpdyStream {
    const ignore = (): void => undefined;
    let ended = false;
    const writable = (): boolean => !ended && this.#streams.has(id);
    const stream: SpdyStream = {
      onData: ignore,
      onEnd: ignore,
      onReset: ignore,
      onReply: ignore,
      write: (bytes) => {
        if (!writable()) return;
        for (const piece of pieces(bytes)) this.#wire.send(dataHeader(id, 0, piece.length), piece);
      },
      end: () => {
        if (writable()) this.#sendCounted(dataHeader(id, FIN, 0));
        ended = true;
      },
      reset: () => {
        if (this.#streams.delete(id)) this.#sendControl(FRAME.reset, [id, CANCEL]);
      },
      release: () => {
        stream.end();
        this.#streams.delete(id);
      },
    };
    this.#streams.set(id, { stream, peerEnded: false });
    return stream;
  }

  #onData(id: number, piece: Buffer, fin: boolean): void {
    if (id === 0) throw new ProtocolError('a data frame has stream id 0');
    const entry = this.#streams.get(id);
    if (!entry || entry.peerEnded) return;
    if (piece.length > 0) entry.stream.onData(piece);
    if (!fin) return;
    entry.peerEnded = true;
    entry.stream.onEnd();
  }

  #onControl(type: number, flags: number, payload: Buffer): void {
    const firstWord = (leastBytes: number): number => {
      if (payload.length >= leastBytes) return payload.readUInt32BE(0);
      throw new ProtocolError(`a control frame of type ${type} is cut short`);
    };
    if (type === FRAME.ping) {
      const id = firstWord(4);
      if (id % 2 !== this.#pingId % 2) this.#sendControl(FRAME.ping, [id]);
    } else if (type === FRAME.goAway) {
      this.#wire.end({ reason: 'client-closed', message: 'the client closed the stream' });
    } else if (type === FRAME.reset) {
      this.#onReset(firstWord(8) & STREAM_ID_MASK);
    } else if (type === FRAME.synStream || type === FRAME.synReply || type === FRAME.headers) {
      const id = firstWord(type === FRAME.synStream ? 10 : 4) & STREAM_ID_MASK;
      if (type === FRAME.synStream) this.#onOpen(id, payload.subarray(10));
      // A server must keep its window in step. A client never needs a header.
      else if (this.#acceptor) this.#headersIn.read(payload.subarray(4));
      else if (type === FRAME.synReply) this.#streams.get(id)?.stream.onReply();
      if (flags & FIN) this.#onData(id, NOTHING, true);
    }
  }

  #onOpen(id: number, block: Buffer): void {
    if (!this.#acceptor || id % 2 === 0 || id <= this.#lastStreamId) {
      throw new ProtocolError('only the client opens streams, with rising odd ids');
    }
    this.#lastStreamId = id;
    const decision = { accepted: false };
    this.#acceptor(this.#headersIn.read(block), () => {
      decision.accepted = true;
      this.#sendControl(FRAME.synReply, [id], this.#headersOut.write({}));
      return this.#add(id);
    });
    if (!decision.accepted) this.#sendControl(FRAME.reset, [id, REFUSED]);
  }

  #onReset(id: number): void {
    const entry = this.#streams.get(id);
    if (!entry) return;
    this.#streams.delete(id);
    entry.stream.onReset();
    if (!entry.peerEnded) entry.stream.onEnd();
  }

  #sendControl(type: number, words: number[], ...rest: Uint8Array[]): void {
    this.#sendCounted(controlFrame(type, words, ...rest));
  }

  /** These frames answer the peer, so no pause of a source holds them back. */
  #sendCounted(frame: Buffer): void {
    if (this.#wire.closing) return;
    if (++this.#unsentControlFrames > MAX_UNSENT_CONTROL_FRAMES) {
      this.#wire.destroy();
      const message = `${MAX_UNSENT_CONTROL_FRAMES} answers to the peer's frames are unread`;
      this.#wire.end({ reason: 'protocol-error', message });
      return;
    }
    this.#wire.send(frame, NOTHING, () => this.#unsentControlFrames--);
  }
}
