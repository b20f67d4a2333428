declare module 'hpack.js' {
  export interface Decompressor {
    write(block: Buffer): void;
    /** Emits `error` on a bad block. */
    execute(): void;
    read(): { name: string; value: string } | null;
    on(event: 'error', listener: (error: Error) => void): void;
  }
  const hpack: { decompressor: { create(options: { table: { maxSize: number } }): Decompressor } };
  export default hpack;
}
