import { type BoundClaim, type ObjectContent, objectKey, type ObjectName } from '@caulk/contracts';
import type { Pod } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';

export type Kind = ObjectName['kind'];

export interface TokenWish {
  audience?: string;
  expirationSeconds?: number;
}

/** In PEM. */
export interface Certificate {
  key: string;
  chain: string;
}

/** The objects that pods refer to. Nothing below `sources/` knows where they come from. */
export interface Objects {
  /** Undefined only if the source has said that there is none. No answer is an error. */
  read(scope: Scope, name: ObjectName): Promise<ObjectContent | undefined>;
  /** By `objectKey`. Undefined for one that is missing, or that no pod has read. */
  versionOf(key: string): string | undefined;
  /** `returned` is set when the source answers again, and a read that failed may now work. */
  onChange(scope: Scope, listener: (returned: boolean) => void): void;
  token(scope: Scope, pod: Pod, wish: TokenWish): Promise<{ token: string; renewAt: number }>;
  /** Those of the keys that the pod's service account has. */
  serviceAccountAnnotations(
    scope: Scope,
    pod: Pod,
    keys: string[],
  ): Promise<Record<string, string>>;
  /** The key and chain of the projection that is `source` in the list of a volume. */
  certificate(
    scope: Scope,
    pod: Pod,
    volume: string,
    source: number,
  ): Promise<Certificate & { renewAt: number }>;
  /** The claim behind one of a pod's volumes, and its volume. It fails until the pod may use them. */
  volumeClaim(scope: Scope, pod: Pod, volume: string): Promise<BoundClaim>;
  serviceVariables(scope: Scope, pod: Pod): Promise<Map<string, string>>;
  /** Lines for its hosts file, where no name server knows the Services. Undefined until they are known. */
  serviceNames(pod: Pod): string | undefined;
  runtimeHandler(scope: Scope, pod: Pod): Promise<string>;
}

/**
 * Reads what one step of one pod needs. It lasts no longer than the step, so pod-runner keeps no
 * Secret, and within the step an object is always the same version.
 */
export class Reader {
  /** What has been read, by `objectKey`. An object that does not exist has no version. */
  readonly versions = new Map<string, string | undefined>();
  /** When the first of the tokens and certificates that have been read is due, in milliseconds since 1970. */
  renewAt = Infinity;
  readonly #source: Objects;
  readonly #scope: Scope;
  readonly #pod: Pod;
  readonly #objects = new Map<string, ObjectContent | undefined>();

  constructor(source: Objects, scope: Scope, pod: Pod) {
    this.#source = source;
    this.#scope = scope;
    this.#pod = pod;
  }

  async object(kind: Kind, name: string): Promise<ObjectContent | undefined> {
    const wanted = { kind, namespace: this.#pod.metadata.namespace, name };
    const key = objectKey(wanted);
    if (name === '' || this.#objects.has(key)) return this.#objects.get(key);
    const object = await this.#source.read(this.#scope, wanted);
    this.#objects.set(key, object);
    this.versions.set(key, object?.version);
    return object;
  }

  async token(wish: TokenWish): Promise<string> {
    const { token, renewAt } = await this.#source.token(this.#scope, this.#pod, wish);
    this.renewAt = Math.min(this.renewAt, renewAt);
    return token;
  }

  async certificate(volume: string, source: number): Promise<Certificate> {
    const issued = await this.#source.certificate(this.#scope, this.#pod, volume, source);
    this.renewAt = Math.min(this.renewAt, issued.renewAt);
    return issued;
  }

  serviceVariables(): Promise<Map<string, string>> {
    return this.#source.serviceVariables(this.#scope, this.#pod);
  }
}
