import type { Inode } from './inode.js';
import type { Kernel } from './kernel.js';

/** ext4's defaults. */
const COMMIT_MS = 5_000;
const WRITE_BACK_MS = 30_000;

/**
 * What a power cut can take, as on ext4. Changes to names reach the disk in order, and any sync
 * commits them all. A file's content is on its own: it may stay as it was, or be empty.
 */
export class Journal {
  readonly #kernel: Kernel;
  readonly #dirty = new Map<Inode, { since: number; stored: Buffer }>();
  #changes: { at: number; undo: () => void }[] = [];

  constructor(kernel: Kernel) {
    this.#kernel = kernel;
  }

  noteChange(undo: () => void): void {
    this.#changes.push({ at: this.#kernel.scheduler.now, undo });
  }

  /** Call before the content changes. */
  noteWrite(inode: Inode): void {
    const { now } = this.#kernel.scheduler;
    const dirty = this.#dirty.get(inode);
    if (dirty && now - dirty.since < WRITE_BACK_MS) return;
    this.#dirty.set(inode, { since: now, stored: inode.content });
  }

  sync(inode?: Inode): void {
    this.#changes = [];
    if (inode) this.#dirty.delete(inode);
  }

  loseUnsynced(): void {
    const { random, scheduler } = this.#kernel;
    const open = this.#changes.filter(({ at }) => scheduler.now - at < COMMIT_MS);
    // What one step did is one transaction.
    const lostFrom = open[random.integer(open.length + 1)]?.at ?? Infinity;
    for (const { undo } of open.filter(({ at }) => at >= lostFrom).reverse()) undo();
    for (const [inode, { since, stored }] of this.#dirty) {
      if (scheduler.now - since >= WRITE_BACK_MS) continue;
      inode.content = random.pick([inode.content, stored, Buffer.alloc(0)]);
    }
    this.#changes = [];
    this.#dirty.clear();
  }
}
