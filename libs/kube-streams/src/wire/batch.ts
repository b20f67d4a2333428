import { borrowBuffer, returnBuffer } from './buffers.js';

/** The frames of one write, back to back. TLS would copy separate buffers into one again. */
export class Batch {
  buffer: Buffer;
  /** How much of `buffer` is filled. */
  length = 0;
  readonly onWritten: (() => void)[] = [];

  constructor(size: number) {
    this.buffer = borrowBuffer(size);
  }

  /** Makes room for `size` more bytes, and returns by how much the buffer grew. */
  reserve(size: number): number {
    const old = this.buffer;
    if (this.length + size <= old.length) return 0;
    this.buffer = borrowBuffer(this.length + size);
    old.copy(this.buffer, 0, 0, this.length);
    returnBuffer(old);
    return this.buffer.length - old.length;
  }

  written(): void {
    returnBuffer(this.buffer);
    for (const listener of this.onWritten) listener();
  }
}
