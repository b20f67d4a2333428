import type { Socket } from 'node:net';
import { NO_DEADLINE, type Scope } from '@caulk/scope';

const MAX_RESPONSE_BYTES = 1024 * 1024;

/** A parser that yields when it needs more. Most replies come whole, and then it never waits. */
export type Reading<Result> = Generator<undefined, Result, undefined>;

/** What a server has sent. All of it can be read, even if the connection is then reset. */
export class Input {
  readonly #scope: Scope;
  #text = '';
  #ended = false;
  #failure: Error | undefined;
  #wake: (() => void) | undefined;

  /** `scope` must own the socket, whose listeners then end with it. */
  constructor(scope: Scope, socket: Socket) {
    this.#scope = scope;
    let bytes = 0;
    socket.on('data', (chunk: Buffer) => {
      this.#text += chunk.toString('latin1');
      bytes += chunk.length;
      if (bytes > MAX_RESPONSE_BYTES) socket.destroy(new Error('the reply is too long'));
      this.#wake?.();
    });
    socket.on('error', (error: Error) => (this.#failure = error));
    socket.on('close', () => {
      this.#ended = true;
      this.#wake?.();
    });
    this.#ended = socket.closed;
  }

  /** Runs one reading at a time, for as long as the scope lasts. */
  async read<Result>(reading: Reading<Result>): Promise<Result> {
    for (let step = reading.next(); ; step = reading.next()) {
      if (step.done) return step.value;
      await this.#scope.wait(new Promise<void>((wake) => (this.#wake = wake)), NO_DEADLINE);
    }
  }

  *line(): Reading<string> {
    let end: number;
    while ((end = this.#text.indexOf('\n')) < 0) {
      if (this.#ended) throw this.#tooEarly();
      yield;
    }
    const line = this.#text.slice(0, this.#text[end - 1] === '\r' ? end - 1 : end);
    this.#text = this.#text.slice(end + 1);
    return line;
  }

  *exactly(length: number): Reading<string> {
    const text = yield* this.upTo(length);
    if (text.length < length) throw this.#tooEarly();
    return text;
  }

  *upTo(length: number): Reading<string> {
    while (this.#text.length < length && !this.#ended) yield;
    const text = this.#text.slice(0, length);
    this.#text = this.#text.slice(text.length);
    return text;
  }

  #tooEarly(): Error {
    return this.#failure ?? new Error('the reply ends too early');
  }
}
