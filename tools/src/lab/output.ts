const KEPT_BYTES = 32 * 1024 * 1024;
const SHOWN_LINES = 40;
const SHOWN_PROCESSES = 8;

/** The newest 32 MiB of a stream. */
export class OutputTail {
  readonly #chunks: Buffer[] = [];
  #bytes = 0;

  add(chunk: Buffer | string): void {
    const bytes = typeof chunk === 'string' ? Buffer.from(chunk) : chunk;
    this.#chunks.push(bytes);
    this.#bytes += bytes.length;
    while (this.#bytes > KEPT_BYTES) this.#bytes -= this.#chunks.shift()?.length ?? 0;
  }

  text(): string {
    return Buffer.concat(this.#chunks).toString();
  }

  lastLines(): string {
    return this.text().trimEnd().split('\n').slice(-SHOWN_LINES).join('\n');
  }
}

/** Kept past the end of each process, as a test's scope closes before its failure is known. */
let shown: { label: string; output: OutputTail; isRunning: () => boolean }[] = [];

export function showOnFailure(label: string, output: OutputTail, isRunning: () => boolean): void {
  shown.push({ label, output, isRunning });
}

export function forgetEndedProcesses(): void {
  shown = shown.filter(({ isRunning }) => isRunning());
}

/** The last lines of each labelled process, from its newest start. */
export function lastOutputs(): string[] {
  const newest = new Map(shown.map(({ label, output }) => [label, output]));
  return [...newest]
    .slice(-SHOWN_PROCESSES)
    .map(([label, output]) => `--- last lines of ${label} ---\n${output.lastLines()}`);
}
