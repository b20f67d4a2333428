import { type FileHandle, open } from 'node:fs/promises';
import type { Scope } from '@caulk/scope';

const CHUNK_BYTES = 64 * 1024;
const NEWLINE = 0x0a;

/** One open log file. It stays readable when it is renamed, compressed or removed. */
export class LogFile {
  readonly scope: Scope;
  readonly inode: bigint;
  readonly sizeAtOpen: number;
  position = 0;
  readonly #handle: FileHandle;

  private constructor(scope: Scope, handle: FileHandle, inode: bigint, size: number) {
    this.scope = scope;
    this.#handle = handle;
    this.inode = inode;
    this.sizeAtOpen = size;
  }

  /** Undefined if there is no such file. */
  static async open(owner: Scope, path: string): Promise<LogFile | undefined> {
    let handle: FileHandle;
    try {
      handle = await open(path, 'r');
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
      throw error;
    }
    const scope = owner.child('log-file');
    scope.defer(
      () => handle.close(),
      'file',
      () => handle.fd,
    );
    scope.throwIfAborted();
    const stats = await handle.stat({ bigint: true });
    if (!stats.isFile()) throw new Error(`the log ${path} is not a file`);
    return new LogFile(scope, handle, stats.ino, Number(stats.size));
  }

  /** The next bytes, up to the offset `end`. Empty when there are none. */
  async read(end = Infinity): Promise<Buffer> {
    const { size } = await this.#handle.stat();
    // Truncated, as by logrotate's copytruncate.
    if (size < this.position) this.position = 0;
    const bytes = await this.#readAt(this.position, Math.min(size, end) - this.position);
    this.position += bytes.length;
    return bytes;
  }

  /** Moves to the last `count` finished records, by scanning backwards. */
  async seekToLast(count: number): Promise<void> {
    let newlines = 0;
    for (let end = this.sizeAtOpen; end > 0; end -= CHUNK_BYTES) {
      this.scope.throwIfAborted();
      const start = Math.max(0, end - CHUNK_BYTES);
      const bytes = await this.#readAt(start, end - start);
      for (let at = bytes.length - 1; at >= 0; at--) {
        if (bytes[at] !== NEWLINE || newlines++ < count) continue;
        this.position = start + at + 1;
        return;
      }
    }
  }

  async #readAt(position: number, most: number): Promise<Buffer> {
    const buffer = Buffer.allocUnsafe(Math.max(0, Math.min(most, CHUNK_BYTES)));
    if (buffer.length === 0) return buffer;
    const { bytesRead } = await this.#handle.read(buffer, 0, buffer.length, position);
    return buffer.subarray(0, bytesRead);
  }
}
