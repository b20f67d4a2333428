import type { Sandbox } from './actors/runtime/state.js';
import type { Kernel } from './env/kernel.js';
import { manifestOf, type PodSpec, SPEC_LABEL } from './pod-specs.js';

/** Something that the operator did, which ends one run of a pod. */
export interface Interruption {
  at: number;
  /** A drain's time limit. Absent where the manifest was removed or edited. */
  drainMs?: number;
}

/** What the operator wants, as files in the manifest directory, and what was wanted before. */
export class Manifests {
  /** By pod name. */
  readonly wanted = new Map<string, PodSpec>();
  /** By ID. */
  readonly all = new Map<string, PodSpec>();
  /** From the request until its cancelling is confirmed. */
  drain: Interruption | undefined;
  readonly #interruptions = new Map<PodSpec, Interruption[]>();
  readonly #kernel: Kernel;
  readonly #directory: string;

  constructor(kernel: Kernel, directory: string) {
    this.#kernel = kernel;
    this.#directory = directory;
    kernel.files.makeDirectory(directory);
  }

  specOf({ config }: Sandbox): PodSpec {
    const spec = this.all.get(config.labels[SPEC_LABEL] ?? '');
    if (!spec)
      throw new Error(`the sandbox of ${config.metadata?.name ?? ''} lacks its pod's labels`);
    return spec;
  }

  isWanted(spec: PodSpec): boolean {
    return this.wanted.get(spec.name) === spec;
  }

  /** Since the node last settled, oldest first. */
  interruptionsOf(spec: PodSpec): readonly Interruption[] {
    return this.#interruptions.get(spec) ?? [];
  }

  interrupt(spec: PodSpec, interruption: Interruption): void {
    this.#interruptions.set(spec, [...this.interruptionsOf(spec), interruption]);
  }

  forgetInterruptions(): void {
    this.#interruptions.clear();
  }

  write(spec: PodSpec): void {
    const { files, trace } = this.#kernel;
    if (this.isWanted(spec)) return;
    this.#withdraw(spec.name);
    this.wanted.set(spec.name, spec);
    this.all.set(spec.id, spec);
    const text = JSON.stringify(manifestOf(spec));
    trace.note('operator', `writes ${spec.id}: ${text}`);
    files.put(this.#fileOf(spec.name), `${text}\n`);
  }

  remove(name: string): void {
    const { files, trace } = this.#kernel;
    this.#withdraw(name);
    trace.note('operator', `removes ${name}`);
    files.remove(this.#fileOf(name));
    files.journal.sync();
  }

  #withdraw(name: string): void {
    const spec = this.wanted.get(name);
    if (spec) this.interrupt(spec, { at: this.#kernel.scheduler.now });
    this.wanted.delete(name);
  }

  #fileOf(name: string): string {
    return `${this.#directory}/${name}.json`;
  }
}
