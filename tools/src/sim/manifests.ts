import type { Sandbox } from './actors/runtime/state.js';
import type { Kernel } from './env/kernel.js';
import { manifestOf, type PodSpec, SPEC_LABEL } from './pod-specs.js';

/** Something that the operator did, which ends one run of a pod. */
export interface Interruption {
  at: number;
  /** A drain's time limit. Absent where the manifest was removed or edited. */
  drainMs?: number;
  /** Where it leaves the pod less than its grace period, as a deletion by force does. */
  cutToMs?: number;
}

/** What the operator wants, and what was wanted before. A static pod has a file in the manifest directory. */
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
    this.want(spec);
    const text = JSON.stringify(manifestOf(spec));
    trace.note('operator', `writes ${spec.id}: ${text}`);
    files.put(this.#fileOf(spec.name), `${text}\n`);
  }

  remove(name: string): void {
    const { files, trace } = this.#kernel;
    this.withdraw(name);
    trace.note('operator', `removes ${name}`);
    files.remove(this.#fileOf(name));
    files.journal.sync();
  }

  /** With no file, as for a scheduled pod. */
  want(spec: PodSpec): void {
    this.withdraw(spec.name);
    this.wanted.set(spec.name, spec);
    this.all.set(spec.id, spec);
  }

  withdraw(name: string): Interruption | undefined {
    const spec = this.wanted.get(name);
    if (!spec) return undefined;
    const interruption = { at: this.#kernel.scheduler.now };
    this.interrupt(spec, interruption);
    this.wanted.delete(name);
    return interruption;
  }

  #fileOf(name: string): string {
    return `${this.#directory}/${name}.json`;
  }
}
