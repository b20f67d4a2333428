import { EventEmitter } from 'node:events';
import { type BoundClaim, type ObjectContent, objectKey, type ObjectName } from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';
import { NO_DEADLINE, type Scope, Wakeup } from '@caulk/scope';
import type { Objects } from '../../pod/objects.js';

/** As long as a new sandbox waits for the manifests. */
const PATIENCE_MS = 30_000;

/** What the directory's objects give to pods. */
export interface Inputs {
  /** By `objectKey`. */
  contents: ReadonlyMap<string, ObjectContent>;
  claim(scope: Scope, pod: Pod, name: string): Promise<BoundClaim>;
  variables(pod: Pod): Map<string, string>;
  names(pod: Pod): string;
}

const needsCluster = (): Promise<never> =>
  Promise.reject(new Error('only a cluster can give that'));

/** The objects of the manifest directory. */
export class DirectoryObjects implements Objects {
  readonly token = needsCluster;
  readonly serviceAccountAnnotations = needsCluster;
  readonly certificate = needsCluster;
  /** Until then, an object's absence means nothing. */
  isRead = false;
  readonly #changes = new EventEmitter().setMaxListeners(0);
  readonly #updated = new Wakeup();
  #inputs: Inputs | undefined;
  #awaitsInputs: boolean;

  /** With `expectsInputs`, a container that starts at once would lack the Services' variables. */
  constructor(scope: Scope, expectsInputs: boolean) {
    this.#awaitsInputs = expectsInputs;
    if (expectsInputs) scope.after(PATIENCE_MS, () => this.#stopWaiting());
  }

  update(inputs: Inputs | undefined, isRead: boolean): void {
    if (inputs === this.#inputs && isRead === this.isRead) return;
    this.#inputs = inputs;
    this.isRead = isRead;
    this.#stopWaiting();
    this.#changes.emit('change', true);
  }

  async read(scope: Scope, name: ObjectName): Promise<ObjectContent | undefined> {
    const content = (await this.#settled(scope))?.contents.get(objectKey(name));
    if (!content && !this.isRead) throw new Error('the manifests have not been read');
    return content;
  }

  versionOf(key: string): string | undefined {
    return this.#inputs?.contents.get(key)?.version;
  }

  onChange(scope: Scope, listener: (returned: boolean) => void): void {
    scope.on(this.#changes, 'change', listener);
  }

  async volumeClaim(scope: Scope, pod: Pod, volume: string): Promise<BoundClaim> {
    const name =
      pod.spec.volumes?.find((each) => each.name === volume)?.persistentVolumeClaim?.claimName ??
      '';
    const inputs = await this.#settled(scope);
    if (!inputs) throw missingClaim(name);
    return inputs.claim(scope, pod, name);
  }

  async serviceVariables(scope: Scope, pod: Pod): Promise<Map<string, string>> {
    return (await this.#settled(scope))?.variables(pod) ?? new Map();
  }

  serviceNames(pod: Pod): string | undefined {
    return this.#inputs?.names(pod) ?? (this.isRead ? '' : undefined);
  }

  /** With no RuntimeClass to read, its name is taken for the handler's. */
  runtimeHandler(_scope: Scope, { spec }: Pod): Promise<string> {
    return Promise.resolve(spec.runtimeClassName ?? '');
  }

  async #settled(scope: Scope): Promise<Inputs | undefined> {
    while (this.#awaitsInputs) await this.#updated.wait(scope, NO_DEADLINE);
    return this.#inputs;
  }

  #stopWaiting(): void {
    this.#awaitsInputs = false;
    this.#updated.notify();
  }
}

export function missingClaim(name: string): Error {
  return new Error(`persistentvolumeclaim ${JSON.stringify(name)} not found: create it`);
}
